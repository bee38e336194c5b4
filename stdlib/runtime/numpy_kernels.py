"""All that the code of `compiler/tensor_code.py` needs to run on numpy: `numpy_ops`, a few more, and random numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from .numpy_ops import *  # noqa: F403
from .numpy_ops import Tensor

empty, copy = np.zeros, np.copy


def shaped(x: Tensor, shape: Sequence[int]) -> Tensor:
    """An input as fused kernels see it, which is by its elements alone. A placeholder may have too few."""
    size = math.prod(shape)
    return x if x.shape == shape or math.prod(x.shape) < size else x.ravel()[:size].reshape(shape)


def add_product(term: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return term + a * b


def sub_product(term: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return term - a * b


def philox(law: str, seed: int, sweep: int, stream: int, paths: np.ndarray, first: int, count: int) -> np.ndarray:
    """Numbers `first` to `first + count` of a stream, with a column for each path, as every back end draws them."""
    low, blocks = 0xFFFFFFFF, np.arange(first // 4, -(-(first + count) // 4))[:, None]
    counter: Tensor = np.array(np.broadcast_arrays(paths & low, blocks & low, stream & low, sweep & low), np.uint64)
    c0, c1, c2, c3 = counter
    for n in range(10):
        k0, k1 = (seed + n * 0x9E3779B9) & low, ((seed >> 32) + n * 0xBB67AE85) & low
        p0, p1 = c0 * 0xD2511F53, c2 * 0xCD9E8D57
        c0, c1, c2, c3 = (p1 >> 32) ^ c1 ^ k0, p1 & low, (p0 >> 32) ^ c3 ^ k1, p0 & low
    numbers = (np.stack([c0, c1, c2, c3], axis=1) + 0.5) / 2**32
    if law == "normal":
        radius, angle = np.sqrt(-2 * np.log(numbers[:, ::2])), 2 * np.pi * numbers[:, 1::2]
        numbers = np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=2)
    return numbers.reshape(-1, len(paths))[first % 4 :][:count]


class Chunk:
    """The paths that a kernel runs together, by their numbers. `convert` makes its arrays from numpy's."""

    def __init__(self, numbers: np.ndarray, seed: int, sweep: int, convert: Tensor = np.asarray) -> None:
        self.count, self.numbers, self.key, self.convert = len(numbers), numbers, (int(seed), int(sweep)), convert

    def stream(self, law: str, stream: int, shape: tuple[int, ...], stride: int, stepped: bool) -> Stream:
        return Stream(self, law, stream, shape, stride, max(1, 4096 // (self.count * stride + 1)) if stepped else 1)


class Stream:
    """One draw at each step, made several steps at a time. Element j at a step is number step * stride + j."""

    def __init__(self, chunk: Chunk, law: str, stream: int, shape: tuple[int, ...], stride: int, steps: int) -> None:
        self._chunk, self._name, self._shape = chunk, (law, *chunk.key, stream), shape
        self._stride, self._steps, self._batch = stride, steps, -1

    def at(self, step: int) -> Tensor:
        chunk, size, (batch, within) = self._chunk, self._steps * self._stride, divmod(int(step), self._steps)
        if batch != self._batch:
            self._batch, self._numbers = batch, philox(*self._name, chunk.numbers, batch * size, size)
        numbers = self._numbers[within * self._stride :][: math.prod(self._shape)]
        return chunk.convert(numbers.reshape(*self._shape, chunk.count))
