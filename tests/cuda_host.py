"""A stand-in for a CUDA device: the real launch code and the real CUDA text, with g++ for NVRTC and a mock driver."""

import ctypes
import inspect
import math
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

STREAM = 0x5712EA0
GUARD, GUARD_SIZE = -3.5e33, 4096


def compiled_for_host(file, precision, capability):
    library = file.with_name(f"{file.stem}.{precision}.so")
    if not library.exists():
        real = {"float32": "float", "float64": "double"}[precision]
        defines = [f"-DREAL={real}", f'-DSOURCE="{file}"', f"-DKERNEL={file.stem}_kernel"]
        draft = library.with_suffix(f".{id(library)}.draft")
        shim = ["-x", "c++", Path(__file__).with_name("cuda_host.h")]
        flags = ["-std=c++17", "-shared", "-fPIC", "-fvisibility-inlines-hidden", "-fno-gnu-unique"]
        subprocess.run(["g++", *flags, *defines, *shim, "-o", draft], check=True)
        draft.replace(library)
    return bytes(library)


class MockDriver:
    """The calls that ctlc makes, with the driver's own rule that most need a current context."""

    def __init__(self, real):
        self.CUresult, self.CUstream = real.CUresult, real.CUstream
        self.contexts, self.launches, self.failure = [], [], None

    def _returning(self, *values):
        return (self.CUresult.CUDA_SUCCESS if self.contexts else self.CUresult.CUDA_ERROR_INVALID_CONTEXT, *values)

    def cuInit(self, flags):
        return (self.CUresult.CUDA_SUCCESS,)

    def cuDeviceGet(self, ordinal):
        return self.CUresult.CUDA_SUCCESS, "device"

    def cuDevicePrimaryCtxRetain(self, device):
        return self.CUresult.CUDA_SUCCESS, "context"

    def cuCtxPushCurrent(self, context):
        self.contexts.append(context)
        return self._returning()

    def cuCtxPopCurrent(self):
        return self._returning(self.contexts[-1])[0], self.contexts.pop()

    def cuModuleLoadData(self, image):
        return self._returning(ctypes.CDLL(image.decode()))

    def cuModuleGetFunction(self, module, name):
        assert getattr(module, name.decode())
        module.launch.restype = ctypes.c_bool
        return self._returning(module.launch)

    def cuLaunchKernel(self, function, gx, gy, gz, bx, by, bz, shared, stream, arguments, extra):
        assert (gy, gz, by, bz, shared, int(stream), extra) == (1, 1, 1, 1, 0, STREAM, 0)
        if self.failure:
            return (self.failure,)
        self.launches.append(gx)
        assert function(gx, bx, ctypes.c_void_p(arguments)), "the threads of a block waited at different barriers"
        return self._returning()


def host_device(module, monkeypatch, total_memory=80 << 30):
    """The CUDA device of a generated `kernels.py`, on the host. It checks that nothing writes beside its tensors."""
    torch, real = pytest.importorskip("torch"), pytest.importorskip("cuda.bindings.driver")
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    from ctlc.backends.torch.runtime import cuda, driver

    card, guards = SimpleNamespace(major=9, minor=0, total_memory=total_memory), []

    class Host(cuda.Cuda):
        mock = MockDriver(real)

        def launch(self, *arguments):
            results = super().launch(*arguments)
            assert all((guard == guard.new_tensor(GUARD)).all() for guard in guards) and not self.mock.contexts
            guards.clear()
            return results

    def guarded(allocate):
        def allocate_with_guards(shape):
            inner = allocate(shape)
            whole = inner.new_full((inner.numel() + 2 * GUARD_SIZE,), GUARD)
            guards.extend([whole[:GUARD_SIZE], whole[-GUARD_SIZE:]])
            return whole[GUARD_SIZE : GUARD_SIZE + math.prod(inner.shape)].view(inner.shape).copy_(inner)

        return allocate_with_guards

    monkeypatch.setattr(driver, "driver", Host.mock)
    monkeypatch.setattr(cuda, "compiled", compiled_for_host)
    monkeypatch.setattr(cuda, "_function", inspect.unwrap(cuda._function))
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: card)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: SimpleNamespace(cuda_stream=STREAM))
    device = Host(module.KERNELS, Path(module.__file__).parent, torch.device("cpu"))
    for xp in map(device.ops, ("float32", "float64")):
        xp.empty, xp.zeros = guarded(xp.empty), guarded(xp.zeros)
    return device
