"""Philox4x32-10 and Box-Muller in tensor operations, by the formulas that every back end shares.

Block b of a path encrypts the counter (path, b, stream, sweep) with the seed. With u(w) = (w + 1/2) / 2^32, its words
give four uniforms, or four normals: r cos(2 pi u(w1)) and r sin(2 pi u(w1)) with r = sqrt(-2 log u(w0)), and so on.
"""

from __future__ import annotations

import math
import threading
from concurrent.futures import CancelledError
from typing import Any

import torch

from ....stdlib.runtime.device import Paths
from .torch_ops import Tensor

_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_ROUNDS = 10
_NARROW_ROUNDS = 4  # until then some words depend on the path or the block alone, so their tensors are small
_LOW = 0xFFFFFFFF
_BLOCKS_AT_ONCE = 1 << 15  # over all paths: enough to hide torch's cost of a call, and still in the cache
_MOST_STEPS_AT_ONCE = 256


def encrypt(counter: list[Any], seed: int) -> list[Tensor]:
    """The four words of each counter. Words are held in int64, and 1 and 3 carry junk above their 32 bits."""
    c0, c1, c2, c3 = counter
    for n in range(_ROUNDS):
        k0, k1 = ((word + n * step) & _LOW for word, step in zip((seed, seed >> 32), _KEY_STEPS, strict=True))
        if n < _NARROW_ROUNDS:
            p0, p1 = c0 * _MULTIPLIERS[0], c2 * _MULTIPLIERS[1]
            c0, c2 = ((p1 >> 32) ^ (c1 ^ k0)) & _LOW, ((p0 >> 32) ^ (c3 ^ k1)) & _LOW
        else:
            p0, p1 = c0.mul_(_MULTIPLIERS[0]), c2.mul_(_MULTIPLIERS[1])
            c0 = c1.bitwise_xor_(p1 >> 32).bitwise_xor_(k0).bitwise_and_(_LOW)
            c2 = c3.bitwise_xor_(p0 >> 32).bitwise_xor_(k1).bitwise_and_(_LOW)
        c1, c3 = p1, p0
    return [c0, c1.bitwise_and_(_LOW), c2, c3.bitwise_and_(_LOW)]


def _uniform(word: Tensor, scale: float = 1.0) -> Tensor:
    return word.double().add_(0.5).mul_(scale * 2.0**-32)


class Chunk:
    """The paths that a kernel runs together. It stops at its next draw once it is `abandoned`, as by Ctrl-C."""

    def __init__(self, paths: Paths, dtype: torch.dtype, abandoned: threading.Event) -> None:
        self.count, self._paths, self._dtype, self._abandoned = paths.count, paths, dtype, abandoned

    def stream(self, law: str, stream: int, shape: tuple[int, ...], stride: int, stepped: bool) -> Stream:
        return Stream(self, law, stream, shape, stride, stepped)

    def numbers(self, law: str, stream: int, first_block: int, blocks: int) -> Tensor:
        """Four rows for each block, and a column for each path."""
        if self._abandoned.is_set():
            raise CancelledError
        paths = self._paths
        path = torch.arange(paths.first, paths.first + paths.count, device="cpu") & _LOW
        numbers = torch.empty((blocks, 4, self.count), dtype=self._dtype, device="cpu")
        start = first_block
        for piece in numbers.split(max(1, _BLOCKS_AT_ONCE // self.count)):
            block = torch.arange(start, start + len(piece), device="cpu")[:, None] & _LOW
            words = encrypt([path, block, stream & _LOW, paths.sweep & _LOW], paths.seed)
            start += len(piece)
            if law == "uniform":
                for j, word in enumerate(words):
                    piece[:, j] = _uniform(word).clamp_(max=1 - torch.finfo(self._dtype).eps / 2)
                continue
            for j in (0, 2):
                radius = _uniform(words[j]).log_().mul_(-2).to(self._dtype).sqrt_()
                angle = _uniform(words[j + 1], 2 * math.pi).to(self._dtype)
                torch.mul(radius, angle.cos(), out=piece[:, j])
                torch.mul(radius, angle.sin_(), out=piece[:, j + 1])
        return numbers.view(4 * blocks, self.count)


class Stream:
    """One draw at each step, made many steps at a time. Element j at a step is word step * stride + j."""

    def __init__(self, chunk: Chunk, law: str, stream: int, shape: tuple[int, ...], stride: int, stepped: bool) -> None:
        self._chunk, self._law, self._stream, self._shape, self._stride = chunk, law, stream, shape, stride
        whole_blocks = 4 // math.gcd(stride, 4)
        wanted = min(4 * _BLOCKS_AT_ONCE // (chunk.count * max(stride, 1)), _MOST_STEPS_AT_ONCE)
        self._steps = max(1, wanted // whole_blocks) * whole_blocks if stepped else 1
        self._batch, self._draws = -1, ()

    def at(self, step: int) -> Tensor:
        batch, within = divmod(int(step), self._steps)
        if batch != self._batch:
            steps, stride, count = self._steps, self._stride, self._chunk.count
            numbers = self._chunk.numbers(self._law, self._stream, batch * steps * stride // 4, -(-steps * stride // 4))
            by_step = numbers[: steps * stride].view(steps, stride, count)[:, : math.prod(self._shape)]
            self._batch, self._draws = batch, by_step.view(steps, *self._shape, count).unbind()
        return self._draws[within]
