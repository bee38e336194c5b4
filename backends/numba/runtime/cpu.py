"""Launches kernels on all cores.

Paths are cut into chunks whose sizes do not depend on the number of threads. Each chunk has sums of its own, and
these are added in order, so one seed gives the same bits on any number of threads. Threads claim chunks inside the
kernel, where they need not wait for the interpreter.
"""

from __future__ import annotations

import functools
import math
import operator
import struct
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from ....stdlib.runtime import numpy_ops
from ....stdlib.runtime.device import Paths, Signature, sized
from ....stdlib.runtime.errors import SpecError
from ....stdlib.runtime.memory import require_room
from ....stdlib.runtime.storage.machine_code import Definition, Native, native
from .machine import THREADS, lane_count, native_count
from .team import share

_ALIGNMENT = 64  # bytes, and also the most paths in a tile
_SMALLEST_CHUNK = 128  # unless that would be the only one
_MOST_CHUNKS = 64
_MOST_PARTIAL_SUMS = 1 << 21  # numbers, over all chunks: large models get fewer chunks
_FEWEST_CHUNKS = 8
_BRIEF = 2e-5  # seconds: a shorter launch is not worth keeping another thread awake for
_SHORTEST_CLAIM = 4e-6  # seconds of work: threads that claim less contend for the counter
_LONGEST_CALL = 0.02  # seconds, after which the interpreter may handle a signal
_FIXED_ARRAYS, _FIXED_INTEGERS = 3, 7  # that every kernel takes beside its own
QUEUE = 16  # numbers ahead of the sums: a cache line for the counter of chunks

# Once glibc has seen a block this large freed, it keeps smaller ones, and arrays cost no more page faults.
np.empty(31 << 20, np.uint8)


@dataclass(frozen=True, eq=False)
class CpuKernel:
    define: Definition  # of a function that takes up to a quota of chunks, and returns whether more may be left
    memory: Callable[..., tuple[int, int]]
    signature: Signature


@functools.cache
def _compiled(kernel: CpuKernel, precision: str, arrays: int, integers: int) -> Native:
    return native(kernel.define, [precision] * arrays, integers, Path(__file__).parent)


class _Layout:
    """What launches of a kernel share if their precision and integers are the same."""

    def __init__(self, kernel: CpuKernel, precision: str, integers: tuple[int, ...]) -> None:
        sizes, (tiles, vectors) = dict(zip(kernel.signature.integers, integers, strict=True)), kernel.memory(*integers)
        self.dtype, self._tile = np.dtype(precision), lane_count(precision)
        self.scratch = tiles * self._tile
        self.partial = _round_up(vectors * native_count(precision), _ALIGNMENT)
        self.outputs = {name: sized(shape, sizes) for name, shape in kernel.signature.outputs.items()}
        self.sums, self.size = dict[str, tuple[slice, tuple[int, ...]]](), 0
        for name, shape in kernel.signature.sums.items():
            start, self.size = self.size, self.size + math.prod(sized(shape, sizes))
            self.sums[name] = slice(start, self.size), sized(shape, sizes)
        self._width = sum(map(math.prod, self.outputs.values()))
        self.pace = math.inf  # seconds a path, as last seen
        arrays = len(kernel.signature.inputs) + len(kernel.signature.path_inputs) + len(self.outputs) + _FIXED_ARRAYS
        count = _FIXED_INTEGERS + len(integers)
        self.function = _compiled(kernel, precision, arrays, count)
        self.packed = struct.Struct(f"{arrays}Q{count}q").pack
        # What each thread adds to the arguments of the one before: it has scratch and partial sums of its own.
        own = [self.dtype.itemsize * size for size in (self.scratch, self.partial)]
        self.moves = self.packed(*[0] * (arrays - 2), *own, *[0] * count)

    def numbers(self, paths: int) -> int:
        """The most that a launch allocates."""
        threads = min(THREADS, -(-paths // self._tile))
        return paths * self._width + threads * (self.scratch + self.partial) + _FEWEST_CHUNKS * self.size

    def chunk(self, count: int) -> int:
        most_chunks = min(_MOST_CHUNKS, max(_FEWEST_CHUNKS, _MOST_PARTIAL_SUMS // max(self.size, 1)))
        smallest = _SMALLEST_CHUNK if count > _SMALLEST_CHUNK else _ALIGNMENT
        return _round_up(max(smallest, -(-count // most_chunks)), _ALIGNMENT) if self.sums else self._tile


_layout = functools.lru_cache(maxsize=512)(_Layout)


class _Batch(NamedTuple):
    """What launches with one layout share if they also have as many paths."""

    layout: _Layout
    stride: int
    chunk: int
    chunks: int
    numbers: int  # the most that a launch allocates
    shapes: list[tuple[str, tuple[int, ...]]]  # of the outputs


@functools.lru_cache(maxsize=1024)
def _batch(kernel: CpuKernel, precision: str, integers: tuple[int, ...], count: int) -> _Batch:
    layout, stride = _layout(kernel, precision, integers), _round_up(count, _ALIGNMENT)
    shapes = [(name, (*shape, stride)) for name, shape in layout.outputs.items()]
    return _Batch(layout, stride, chunk := layout.chunk(count), -(-count // chunk), layout.numbers(stride), shapes)


def _aligned(size: int, dtype: np.dtype) -> np.ndarray:
    spare = np.zeros(size + _ALIGNMENT, dtype)
    return spare[-spare.ctypes.data % _ALIGNMENT // spare.itemsize :][:size]


class _Workspace(threading.local):
    """The scratch memory and the partial sums of one thread's launches. Kernels leave the latter at zero."""

    def __init__(self) -> None:
        self._arrays: dict[np.dtype, tuple[np.ndarray, np.ndarray]] = {}

    def get(self, dtype: np.dtype, scratch: int, partial: int) -> tuple[np.ndarray, np.ndarray]:
        held = self._arrays.get(dtype) or (_aligned(scratch, dtype), _aligned(partial, dtype))
        if held[0].size < scratch or held[1].size < partial:
            held = _aligned(max(scratch, held[0].size), dtype), _aligned(max(partial, held[1].size), dtype)
        self._arrays[dtype] = held
        return held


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
        compiled, count = self._kernels[kernel], paths.count
        signature = compiled.signature
        integers = tuple([sizes[name] for name in signature.integers])
        layout, stride, chunk, chunks, numbers, shapes = _batch(compiled, precision, integers, count)
        require_room(numbers, precision)
        dtype, pace = layout.dtype, layout.pace
        outputs = {name: np.empty(shape, dtype) for name, shape in shapes}
        arrays = [np.ascontiguousarray(inputs[name], dtype) for name in signature.inputs]
        arrays += [_padded(inputs[name], stride, dtype) for name in signature.path_inputs]
        sums = np.empty(QUEUE + chunks * layout.size, dtype)  # each chunk clears its own row
        sums[:QUEUE] = 0
        seats = min(THREADS, chunks) if pace * stride > _BRIEF else 1
        if not layout.sums:  # then no result depends on the chunks
            chunk *= 1 + int(_SHORTEST_CLAIM / (pace * chunk))
        arrays += [*outputs.values(), sums, *self._workspace.get(dtype, seats * layout.scratch, seats * layout.partial)]
        quota = 1 + int(_LONGEST_CALL / (pace * chunk))
        keys = (quota, chunk, count, stride, paths.first, paths.seed, paths.sweep, *integers)
        arguments = layout.packed(*map(id, arrays), *keys) + layout.moves
        began = time.perf_counter()
        share(layout.function, arguments, seats)
        layout.pace = max(time.perf_counter() - began, 1e-7) * seats / max(stride, 1)
        if stride > count:
            outputs = {name: values[..., :count] for name, values in outputs.items()}
        if not layout.sums:
            return outputs
        added = _added(sums[QUEUE:].reshape(chunks, layout.size))
        return outputs | {name: added[span].reshape(shape) for name, (span, shape) in layout.sums.items()}


def _added(rows: np.ndarray) -> np.ndarray:
    """A few rows are added into the first, which spares a copy."""
    return functools.reduce(operator.iadd, rows) if 0 < len(rows) <= 4 else np.add.reduce(rows)


def _padded(values: np.ndarray, stride: int, dtype: np.dtype) -> np.ndarray:
    """Contiguous rows of `stride` paths, filled up with the last path."""
    if values.shape[-1] == stride:
        return np.ascontiguousarray(values, dtype)
    padded, count = np.empty((*values.shape[:-1], stride), dtype), min(values.shape[-1], stride)
    padded[..., :count], padded[..., count:] = values[..., :count], values[..., -1:]
    return padded


def _round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
