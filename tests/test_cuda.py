"""Compiling and launching CUDA kernels. What they compute is tested in test_conformance.py."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cuda_host
import numpy as np
import pytest
from kernel_samples import SAMPLES
from launches import GALLERY, sample, spec_kernels
from samples import output_of

import ctlc

torch = pytest.importorskip("torch")
pytest.importorskip("cuda.bindings.nvrtc")
pytestmark = pytest.mark.torch
ELF = b"\x7fELF"


@pytest.fixture
def nvrtc():
    from ctlc.backends.torch.runtime import nvrtc

    return nvrtc


def sources(module):
    return [Path(module.__file__).with_name(f"{name}.cu") for name in module.KERNELS]


@pytest.fixture
def source(tmp_path):
    """A kernel in a folder with nothing compiled."""
    (file,) = sources(sample("moves", "torch")[0])
    return shutil.copytree(file.parent, tmp_path / "copy", ignore=shutil.ignore_patterns("__pycache__")) / file.name


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize("name", SAMPLES)
def test_nvrtc_compiles_every_kind_of_kernel(name, precision, nvrtc):
    code = nvrtc.compiled(*sources(sample(name, "torch")[0]), precision, 90)
    assert code.startswith(ELF) and f"{name}_kernel\0".encode() in code


@pytest.mark.parametrize("spec", GALLERY, ids=lambda spec: spec.stem)
def test_nvrtc_compiles_the_gallery(spec, nvrtc):
    for module in spec_kernels(spec, "torch").values():
        assert all(nvrtc.compiled(file, "float64", 80).startswith(ELF) for file in sources(module))


def test_a_newer_card_gets_ptx_and_an_older_one_a_message(source, nvrtc):
    assert b".entry moves_kernel" in nvrtc.compiled(source, "float32", 999)
    with pytest.raises(ctlc.SolveError, match="too old"):
        nvrtc.compiled(source, "float32", 20)


def test_code_is_cached_until_it_is_damaged_or_a_header_changes(source, nvrtc, monkeypatch):
    calls = []
    monkeypatch.setattr(nvrtc, "_compile", lambda *_: calls.append(1) or b"code %d" % len(calls))
    assert nvrtc.compiled(source, "float32", 90) == nvrtc.compiled(source, "float32", 90) == b"code 1"
    (cached,) = source.with_name("__pycache__").iterdir()
    cached.write_bytes(cached.read_bytes()[:-1])
    assert nvrtc.compiled(source, "float32", 90) == b"code 2"
    source.with_name("numbers.cuh").write_text("// changed")
    assert nvrtc.compiled(source, "float32", 90) == b"code 3"
    shutil.rmtree(cached.parent)
    cached.parent.write_text("a file, so that nothing can be stored")
    assert nvrtc.compiled(source, "float32", 90) == b"code 4"


def test_a_compiler_error_shows_the_log(source, nvrtc):
    source.write_text("no_such_type x;")
    with pytest.raises(ctlc.SolveError, match="no_such_type"):
        nvrtc.compiled(source, "float32", 90)


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_the_real_bindings_pass_on_what_the_driver_expects(tmp_path):
    library = tmp_path / "libcuda.so.1"
    mock = Path(__file__).with_name("cuda_driver.c")
    subprocess.run(["gcc", "-shared", "-fPIC", f"-Wl,-soname,{library.name}", mock, "-o", library], check=True)
    script = f"""
import ctypes
ctypes.CDLL({str(library)!r})
from ctlc.backends.torch.runtime.driver import Function
function = Function(b"\\0\\0code", "name", 1)
function.launch(5, 2**40, [2**62, -1])
function.launch(1, 0, [0, 2**64 - 2])
"""
    assert output_of("-c", script).splitlines() == [
        *("push 101", "load code", "get 7 name", "pop"),
        *("push 101", f"launch 8 grid 5 1 1 block 128 1 1 shared 0 stream {2**40} with {2**62} -1 0", "pop"),
        *("push 101", "launch 8 grid 1 1 1 block 128 1 1 shared 0 stream 0 with 0 -2 0", "pop"),
    ]


@pytest.mark.parametrize("name", ["loops", "dense"])
def test_a_small_card_runs_the_same_paths_in_fewer_blocks(name, monkeypatch):
    module, launch = sample(name, "torch")
    device = cuda_host.host_device(module, monkeypatch, total_memory=1)
    found, expected = launch.on(device), launch.on(module.open_device(None))
    assert device.mock.launches == [1]
    for key, values in found.items():
        np.testing.assert_allclose(values, expected[key], rtol=1e-9, atol=1e-10)


def test_a_full_card_is_tried_with_less_and_then_explained(monkeypatch):
    module, launch = sample("loops", "torch")
    device = cuda_host.host_device(module, monkeypatch)
    xp, room = device.ops("float64"), [60_000]

    def empty(shape, allocate=xp.empty):
        if np.prod(shape) > room[0]:
            raise torch.OutOfMemoryError
        return allocate(shape)

    xp.empty = empty
    launch.on(device)
    assert device.mock.launches == [1]
    room[0] = 20_000
    with pytest.raises(ctlc.SolveError, match="too little free memory for this run; free some"):
        launch.on(device)


@pytest.mark.parametrize(("status", "words"), [("OUT_OF_MEMORY", "too little"), ("LAUNCH_FAILED", "LAUNCH_FAILED")])
def test_a_failure_of_the_driver_is_explained(status, words, monkeypatch):
    module, launch = sample("loops", "torch")
    device = cuda_host.host_device(module, monkeypatch)
    device.mock.failure = getattr(device.mock.CUresult, f"CUDA_ERROR_{status}")
    with pytest.raises(ctlc.SolveError, match=words):
        launch.on(device)
    assert not device.mock.contexts


@pytest.mark.gpu
def test_a_launch_waits_for_nothing_and_repeats_its_bits_on_any_stream_and_thread():
    module, launch = sample("dense", "torch")
    device = module.open_device("cuda")
    expected = launch.on(device, "float32")

    def on_a_new_stream():
        with torch.cuda.stream(torch.cuda.Stream()):
            inputs = {name: device.array(values, "float32") for name, values in launch.inputs.items()}
            torch.cuda.set_sync_debug_mode("error")
            try:
                results = device.launch(launch.kernel, "float32", launch.paths, inputs, launch.sizes)
            finally:
                torch.cuda.set_sync_debug_mode("default")
            return {name: device.to_numpy(values) for name, values in results.items()}

    with ThreadPoolExecutor(1) as pool:
        np.testing.assert_equal(pool.submit(on_a_new_stream).result(), expected)
