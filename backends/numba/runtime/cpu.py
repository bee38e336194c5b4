"""Launches kernels on all cores.

Paths are cut into chunks whose sizes do not depend on the number of threads. Each chunk has sums of its own, and
these are added in order, so one seed gives the same bits on any number of threads. Threads claim chunks inside the
kernel, where they need not wait for the interpreter.
"""

from __future__ import annotations

import functools
import math
import os
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from ....stdlib.runtime import numpy_ops
from ....stdlib.runtime.device import Paths, Signature, sized
from ....stdlib.runtime.errors import SpecError
from ....stdlib.runtime.memory import require_room
from ....stdlib.runtime.storage.machine_code import Definition, address, native
from .machine import THREADS, lane_count, native_count

_ALIGNMENT = 64  # bytes, and also the most paths in a tile
_SMALLEST_CHUNK = 128
_MOST_CHUNKS = 64
_MOST_PARTIAL_SUMS = 1 << 21  # numbers, over all chunks: large models get fewer chunks
_FEWEST_CHUNKS = 8
_BRIEF = 1e-4  # seconds: a shorter launch is over before another thread has woken
_LONGEST_CALL = 0.02  # seconds, after which the interpreter may handle a signal
_FIXED_ARRAYS, _FIXED_INTEGERS = 3, 7  # that every kernel takes beside its own
QUEUE = 16  # numbers ahead of the sums: a cache line for the counter of chunks


@dataclass(frozen=True, eq=False)
class CpuKernel:
    define: Definition  # of a function that takes up to a quota of chunks, and returns whether more may be left
    memory: Callable[..., tuple[int, int]]
    signature: Signature


@functools.cache
def _compiled(kernel: CpuKernel, precision: str) -> Callable[..., bool]:
    signature = kernel.signature
    arrays = len(signature.inputs) + len(signature.path_inputs) + len(signature.outputs) + _FIXED_ARRAYS
    return native(kernel.define, [precision] * arrays, _FIXED_INTEGERS + len(signature.integers), Path(__file__).parent)


class _Layout:
    """What launches of a kernel share if their precision and integers are the same."""

    def __init__(self, kernel: CpuKernel, precision: str, integers: tuple[int, ...]) -> None:
        sizes, (tiles, vectors) = dict(zip(kernel.signature.integers, integers, strict=True)), kernel.memory(*integers)
        self.scratch, self.partial = tiles * lane_count(precision), vectors * native_count(precision)
        self.outputs = {name: sized(shape, sizes) for name, shape in kernel.signature.outputs.items()}
        self.sums, self.size = dict[str, tuple[slice, tuple[int, ...]]](), 0
        for name, shape in kernel.signature.sums.items():
            start, self.size = self.size, self.size + math.prod(sized(shape, sizes))
            self.sums[name] = slice(start, self.size), sized(shape, sizes)
        self._width = sum(map(math.prod, self.outputs.values()))
        self.pace = math.inf  # seconds a path, as last seen

    def numbers(self, paths: int) -> int:
        """The most that a launch allocates."""
        threads = min(THREADS, -(-paths // _SMALLEST_CHUNK))
        return paths * self._width + threads * (self.scratch + self.partial) + _FEWEST_CHUNKS * self.size

    def chunk(self, count: int) -> int:
        most_chunks = min(_MOST_CHUNKS, max(_FEWEST_CHUNKS, _MOST_PARTIAL_SUMS // max(self.size, 1)))
        return _round_up(max(_SMALLEST_CHUNK, -(-count // most_chunks)), _ALIGNMENT) if self.sums else _ALIGNMENT


_layout = functools.lru_cache(maxsize=512)(_Layout)


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool a process, because threads do not survive a fork."""
    return ThreadPoolExecutor(THREADS, thread_name_prefix="ctlc")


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
        array = np.asarray(values, precision, order="C")
        return array if array.flags.writeable else array.copy()

    def to_numpy(self, values: Any) -> np.ndarray:
        return np.asarray(values, dtype=np.float64)

    def like(self, values: np.ndarray, model: Any) -> np.ndarray:
        return values

    def signature(self, kernel: str) -> Signature:
        return self._kernels[kernel].signature

    def launch(
        self, kernel: str, precision: str, paths: Paths, inputs: Mapping[str, Any], sizes: Mapping[str, int]
    ) -> dict[str, np.ndarray]:
        compiled = self._kernels[kernel]
        signature = compiled.signature
        integers = tuple([sizes[name] for name in signature.integers])
        layout, stride = _layout(compiled, precision, integers), _round_up(paths.count, _ALIGNMENT)
        require_room(layout.numbers(stride), precision)
        outputs = {name: np.empty((*shape, stride), precision) for name, shape in layout.outputs.items()}
        arrays = [np.ascontiguousarray(inputs[name], precision) for name in signature.inputs]
        arrays += [_padded(inputs[name], stride, precision) for name in signature.path_inputs]
        chunk = layout.chunk(paths.count)
        chunks = -(-paths.count // chunk)
        sums = np.zeros(QUEUE + chunks * layout.size, precision)
        arrays += [*outputs.values(), sums]
        run, addresses = _compiled(compiled, precision), list(map(address, arrays))
        keys = (chunk, paths.count, stride, paths.first, paths.seed, paths.sweep, *integers)

        def work(held: list[np.ndarray] = arrays) -> None:  # a thread may outlast a launch that is interrupted
            scratch = self._workspace.get("scratch", precision, layout.scratch)
            partial = self._workspace.get("partial", precision, layout.partial)
            while run(*addresses, address(scratch), address(partial), quota, *keys):
                pass

        quota = 1 + int(_LONGEST_CALL / (layout.pace * chunk))
        threads = min(THREADS, chunks) if layout.pace * stride > _BRIEF else 1
        others, began = [_pool(os.getpid()).submit(work) for _ in range(threads - 1)], time.perf_counter()
        work()
        layout.pace = max(time.perf_counter() - began, 1e-7) * threads / max(stride, 1)
        for other in others:
            if not other.cancel():
                other.result()
        if stride > paths.count:
            outputs = {name: values[..., : paths.count] for name, values in outputs.items()}
        if not layout.sums:
            return outputs
        added = sums[QUEUE:] if chunks == 1 else sums[QUEUE:].reshape(chunks, layout.size).sum(axis=0)
        return outputs | {name: added[span].reshape(shape) for name, (span, shape) in layout.sums.items()}


def _padded(values: np.ndarray, stride: int, precision: str) -> np.ndarray:
    """Contiguous rows of `stride` paths, filled up with the last path."""
    if values.shape[-1] == stride:
        return np.ascontiguousarray(values, precision)
    padded, count = np.empty((*values.shape[:-1], stride), precision), min(values.shape[-1], stride)
    padded[..., :count], padded[..., count:] = values[..., :count], values[..., -1:]
    return padded


def _round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
