"""What all tests share: a cache of their own, the `backend` fixture, and the `gpu` marker."""

import functools
import importlib.util
import os
import tempfile

import pytest


def pytest_addoption(parser):
    parser.addoption("--keep-cache", action="store_true", help="use the ordinary cache of compiled code")


def pytest_configure(config):
    # Workers and subprocesses inherit the variable, so that each kernel is compiled once a run.
    if not config.getoption("--keep-cache") and not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory(prefix="ctlc-tests-", ignore_cleanup_errors=True)
        config.add_cleanup(folder.cleanup)
        os.environ["CTLC_CACHE_DIR"] = folder.name
    if hasattr(config, "workerinput"):
        os.environ.setdefault("OMP_NUM_THREADS", "1")  # the workers already fill the cores


@functools.cache
def has_torch():
    return all(importlib.util.find_spec(name) for name in ("torch", "ctlc.backends.torch"))


@functools.cache
def has_gpu():
    return has_torch() and importlib.import_module("torch").cuda.is_available()


def pytest_runtest_setup(item):
    if item.get_closest_marker("torch") and not has_torch():
        pytest.skip("needs torch")
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session", params=["numba", pytest.param("torch", marks=pytest.mark.torch)])
def backend(request):
    """Runs a test once on each back end."""
    return request.param
