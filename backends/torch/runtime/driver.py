"""All calls of the CUDA driver: loading a kernel, and launching it in the context that torch uses."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Iterator, Sequence
from typing import Any

from cuda.bindings import driver

from ....stdlib.runtime.errors import SolveError

THREADS = 128  # as in numbers.cuh


class Function:
    """A kernel on one device. It stays loaded for as long as the process lives."""

    def __init__(self, code: bytes, name: str, device: int) -> None:
        _checked(driver.cuInit(0))
        self._context = _checked(driver.cuDevicePrimaryCtxRetain(_checked(driver.cuDeviceGet(device))))
        with self._current():
            self._handle = _checked(driver.cuModuleGetFunction(_checked(driver.cuModuleLoadData(code)), name.encode()))

    def launch(self, blocks: int, stream: int, arguments: Sequence[int]) -> None:
        """Queues the kernel and returns at once. Every argument, an address or a number, has 64 bits."""
        values = (ctypes.c_uint64 * len(arguments))(*arguments)
        first = ctypes.addressof(values)
        addresses = (ctypes.c_void_p * len(arguments))(*range(first, first + ctypes.sizeof(values), 8))
        shape = (blocks, 1, 1, THREADS, 1, 1)
        with self._current():
            _checked(
                driver.cuLaunchKernel(self._handle, *shape, 0, driver.CUstream(stream), ctypes.addressof(addresses), 0)
            )

    @contextlib.contextmanager
    def _current(self) -> Iterator[None]:
        """A new thread has no context, and an old one may have another device's."""
        _checked(driver.cuCtxPushCurrent(self._context))
        try:
            yield
        finally:
            driver.cuCtxPopCurrent()


def _checked(returned: tuple[Any, ...]) -> Any:
    status = returned[0]
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError
    if status != driver.CUresult.CUDA_SUCCESS:
        raise SolveError(f"the CUDA driver failed with {status.name}; check it with nvidia-smi, or use the device cpu")
    return returned[-1]
