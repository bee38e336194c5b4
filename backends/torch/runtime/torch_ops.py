"""The operations of `numpy_kernels` on tensors of one precision and device."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from ....stdlib.runtime import numpy_kernels

Tensor = Any


class Ops:
    absolute, sqrt, floor = torch.abs, torch.sqrt, torch.floor
    exp, log, log1p, erf, sigmoid = torch.exp, torch.log, torch.log1p, torch.erf, torch.sigmoid
    sin, cos, tan, atan = torch.sin, torch.cos, torch.tan, torch.atan
    sinh, cosh = torch.sinh, torch.cosh
    permute, concatenate, stack = torch.permute, torch.concatenate, torch.stack
    copy, add_product = torch.clone, torch.addcmul
    shaped = staticmethod(numpy_kernels.shaped)

    def __init__(self, precision: str, device: torch.device) -> None:
        self.dtype, self.device = getattr(torch, precision), device

    def real(self, x: Any) -> Tensor:
        if isinstance(x, torch.Tensor):
            return x.to(self.dtype)
        # Filling waits for no GPU, as a copy from the host would. It refuses numbers that overflow.
        filled = self.dtype if abs(x) < 1e38 else torch.float64
        return torch.full((), float(x), dtype=filled, device=self.device).to(self.dtype)

    def index(self, x: Tensor) -> Tensor:
        """NaN gives 0, so that a path that has diverged still indexes safely."""
        return torch.nan_to_num(x).long()

    def zeros(self, shape: int | Sequence[int]) -> Tensor:
        return torch.zeros(shape, dtype=self.dtype, device=self.device)

    def empty(self, shape: int | Sequence[int]) -> Tensor:
        return torch.empty(shape, dtype=self.dtype, device=self.device)

    def arange(self, count: int) -> Tensor:
        return torch.arange(count, device=self.device)

    def broadcast(self, x: Any, shape: Sequence[int]) -> Tensor:
        return (torch.full((), x, device=self.device) if isinstance(x, int) else self._tensor(x)).expand(shape)

    def minimum(self, a: Any, b: Any) -> Tensor:
        return torch.minimum(self._tensor(a), self._tensor(b))

    def maximum(self, a: Any, b: Any) -> Tensor:
        return torch.maximum(self._tensor(a), self._tensor(b))

    def power(self, a: Any, b: Any) -> Tensor:
        return torch.pow(self._tensor(a), self._tensor(b))

    def atan2(self, a: Any, b: Any) -> Tensor:
        return torch.atan2(self._tensor(a), self._tensor(b))

    def tanh(self, x: Tensor) -> Tensor:
        if not x.is_cpu:
            return torch.tanh(x)
        # Networks spend most of their time here, and torch's own is up to ten times slower on some processors.
        result = torch.empty_like(x)
        np.tanh(x.numpy(), out=result.numpy())
        return result

    def softplus(self, x: Tensor) -> Tensor:
        return torch.logaddexp(x, self.real(0))

    def where(self, test: Any, a: Any, b: Any) -> Tensor:
        test = torch.full((), test, device=self.device) if isinstance(test, bool) else test
        return torch.where(test, self._tensor(a), self._tensor(b))

    def sub_product(self, term: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return torch.addcmul(term, a, b, value=-1)

    def total(self, x: Tensor, axis: int | Sequence[int] | None = 0) -> Tensor:
        return torch.sum(x, axis)

    def greatest(self, x: Tensor, axis: int | Sequence[int] | None = 0) -> Tensor:
        return torch.amax(x, () if axis is None else axis)

    def least(self, x: Tensor, axis: int | Sequence[int] | None = 0) -> Tensor:
        return torch.amin(x, () if axis is None else axis)

    def add_at(self, target: Tensor, index: Sequence[Tensor], values: Tensor) -> None:
        """Adds `values` into a contiguous `target`, at an index of equal tensors for its leading dimensions."""
        flat = index[0]
        for each, size in zip(index[1:], target.shape[1:], strict=False):
            flat = flat * size + each
        rest = target.shape[len(index) :]
        if target.numel():
            target.view(-1, *rest).index_add_(0, flat.reshape(-1), values.reshape(-1, *rest))

    def einsum(self, formula: str, *operands: Tensor) -> Tensor:
        return _contraction(formula)(*operands)

    def _tensor(self, x: Any) -> Tensor:
        return x if isinstance(x, torch.Tensor) else self.real(x)


@functools.cache
def _contraction(formula: str) -> Callable[..., Tensor]:
    """A shorter way than `torch.einsum`, which makes a batch of tiny products when paths are in both operands."""
    *operands, out = formula.replace("->", ",").split(",")
    if "->" not in formula or "." in formula or len(operands) != 2 or any(len(set(x)) < len(x) for x in operands):
        return functools.partial(torch.einsum, formula)
    a, b = operands
    shared = [letter for letter in a if letter in b]
    if len(shared) == 1 and max(len(a), len(b)) <= 2 and set(out) == set(a) ^ set(b):
        swap = out != (a + b).replace(shared[0], "")
        a, b = (b, a) if swap else (a, b)
        turn_a, turn_b = a[-1] != shared[0], b[0] != shared[0]

        def multiply(x: Tensor, y: Tensor) -> Tensor:
            x, y = (y, x) if swap else (x, y)
            return torch.matmul(x.t() if turn_a else x, y.t() if turn_b else y)

        return multiply
    large, small = sorted(operands, key=len, reverse=True)
    in_order = all("".join(letter for letter in large if letter in each) == each for each in (small, out))
    if in_order and set(small) & set(out) and len(out) < len(large):
        spread = tuple(slice(None) if letter in small else None for letter in large)
        summed = [dim for dim, letter in enumerate(large) if letter not in out]
        return lambda x, y: (x * y[spread] if large is a else x[spread] * y).sum(summed)
    return functools.partial(torch.einsum, formula)
