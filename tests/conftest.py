"""What all tests share: a cache of their own, the `backend` and `call` fixtures, and the `gpu` marker."""

import functools
import importlib.util
import os
import sys
import tempfile

import pytest

# Before numpy loads. The matrices here are small, and idle BLAS threads would spin on the cores that kernels need.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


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


@pytest.fixture
def call(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder of its own, and gives the exit status, the output and the errors."""
    from ctlc import cli

    def call(line):
        monkeypatch.setattr(sys, "argv", ["ctlc", *(line.split() if isinstance(line, str) else line)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        return ended.value.code, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    return call
