"""Launches kernels on all cores.

Paths are cut into chunks whose sizes do not depend on the number of threads. Each chunk has sums of its
own, and these are added in order, so one seed gives the same bits on any number of threads.
"""

from __future__ import annotations

import functools
import math
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numba
import numpy as np

from ....stdlib.runtime import numpy_ops
from ....stdlib.runtime.device import Paths, Signature, sized
from ....stdlib.runtime.errors import SpecError
from .machine import lane_count, native_count
from .one_path import OnePath

_ALIGNMENT = 64  # bytes, and also the most paths in a tile
_SMALLEST_CHUNK = 128
_MOST_CHUNKS = 64
_MOST_PARTIAL_SUMS = 1 << 21  # numbers, over all chunks: large models get fewer chunks
_FEWEST_CHUNKS = 8


def kernel(function: Callable[..., None]) -> Any:
    # numba's disk cache is named after the function and imports its module, so a renamed package must miss it.
    function.__qualname__ = f"{function.__module__}.{function.__name__}"
    return numba.njit(nogil=True, cache=True, _nrt=False, no_cfunc_wrapper=True, error_model="numpy")(function)


@dataclass(frozen=True)
class CpuKernel:
    run: Callable[..., None]
    memory: Callable[..., tuple[int, int]]
    signature: Signature


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool a process, because threads do not survive a fork."""
    return ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS, thread_name_prefix="ctlc")


def _aligned(size: int, precision: str = "float64") -> np.ndarray:
    spare = np.zeros(size + _ALIGNMENT, precision)
    return spare[-spare.ctypes.data % _ALIGNMENT // spare.itemsize :][:size]


class _Workspace(threading.local):
    """One thread's scratch memory. Kernels leave the partial sums at zero."""

    def __init__(self) -> None:
        self._arrays: dict[tuple[str, str], np.ndarray] = {}

    def get(self, purpose: str, precision: str, size: int) -> np.ndarray:
        array = self._arrays.get((purpose, precision))
        if array is None or array.size < size:
            array = self._arrays[purpose, precision] = _aligned(size, precision)
        return array


class Cpu:
    def __init__(self, kernels: Mapping[str, CpuKernel], name: str | None) -> None:
        if name not in (None, "cpu"):
            raise SpecError(f"the numba back end runs on the cpu, not on {name!r}; use the torch back end for that")
        self._kernels = kernels
        self._workspace = _Workspace()

    def ops(self, precision: str) -> ModuleType:
        return numpy_ops

    def array(self, values: Any, precision: str) -> np.ndarray:
        return np.require(values, precision, ["C", "W"])

    def to_numpy(self, values: Any) -> np.ndarray:
        return np.asarray(values, dtype=np.float64)

    def like(self, values: np.ndarray, model: Any) -> np.ndarray:
        return values

    def one_path(self, kernel: str, inputs: Mapping[str, Any], sizes: Mapping[str, int], size: int) -> OnePath:
        return OnePath(self._kernels[kernel], inputs, sizes, size, _aligned)

    def signature(self, kernel: str) -> Signature:
        return self._kernels[kernel].signature

    def launch(
        self, kernel: str, precision: str, paths: Paths, inputs: Mapping[str, Any], sizes: Mapping[str, int]
    ) -> dict[str, np.ndarray]:
        compiled = self._kernels[kernel]
        signature = compiled.signature
        stride = _round_up(paths.count, _ALIGNMENT)
        outputs = {name: np.empty((*sized(s, sizes), stride), precision) for name, s in signature.outputs.items()}
        arrays = [inputs[name] for name in signature.inputs]
        arrays += [np.take(inputs[name], np.arange(stride), axis=-1, mode="clip") for name in signature.path_inputs]
        flat = [array.reshape(-1) for array in (*arrays, *outputs.values())]
        integers = [sizes[name] for name in signature.integers]
        shapes = {name: sized(shape, sizes) for name, shape in signature.sums.items()}
        size = sum(map(math.prod, shapes.values()))
        most_chunks = min(_MOST_CHUNKS, max(_FEWEST_CHUNKS, _MOST_PARTIAL_SUMS // max(size, 1)))
        chunk = max(_SMALLEST_CHUNK, _round_up(-(-paths.count // most_chunks), _ALIGNMENT))
        sums = np.zeros((-(-paths.count // chunk), size), precision)
        tiles, vectors = compiled.memory(*integers)
        keys = (stride, paths.first, paths.seed, paths.sweep)

        def work(queue: Iterator[int]) -> None:
            scratch = self._workspace.get("scratch", precision, tiles * lane_count(precision))
            partial = self._workspace.get("partial", precision, vectors * native_count(precision))
            for n in queue:
                end = min((n + 1) * chunk, paths.count)
                compiled.run(*flat, sums[n], scratch, partial, n * chunk, end, *keys, *integers)

        queue = iter(range(len(sums)))
        threads = min(numba.config.NUMBA_NUM_THREADS, len(sums))
        others = [_pool(os.getpid()).submit(work, queue) for _ in range(threads - 1)]
        work(queue)
        for other in others:
            if not other.cancel():
                other.result()
        results = {name: values[..., : paths.count] for name, values in outputs.items()}
        added, start = sums[0] if len(sums) == 1 else sums.sum(axis=0), 0
        for name, shape in shapes.items():
            results[name] = added[start : start + math.prod(shape)].reshape(shape)
            start += math.prod(shape)
        return results


def _round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
