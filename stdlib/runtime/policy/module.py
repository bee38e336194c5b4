"""A policy as a torch module. Only `to_torch` imports this file."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .. import numpy_kernels
from ..errors import SpecError
from ..numpy_ops import Tensor
from ..queries import step_at
from . import Deployable
from .decision import Coefficients


class PolicyModule(torch.nn.Module):
    """The coefficients are buffers in float64, which `to` moves and converts. The action has the type of x."""

    def __init__(self, policy: Deployable) -> None:
        super().__init__()
        self._policy, self._attempts = policy, list[tuple[Coefficients, dict[str, str]]]()  # with its buffers' names
        self.register_buffer("model", torch.zeros((), dtype=torch.float64), persistent=False)
        for attempt in reversed(policy.attempts()):
            self._attempts.insert(0, (attempt, names := {}))
            for key, values in attempt.arrays.items():
                names[key] = "value_" + key.replace(" ", "_")
                while hasattr(self, names[key]):
                    names[key] += "_"
                self.register_buffer(names[key], torch.from_numpy(values.copy()))

    def forward(self, t: Any, x: Tensor) -> Tensor:
        """The action at one time t: (..., p) for x of shape (..., d)."""
        policy, states = self._policy, torch.as_tensor(x, dtype=self.model.dtype, device=self.model.device)
        if states.shape[-1:] != (policy.size,):
            raise SpecError(f"the policy takes states of shape (..., {policy.size}), not {tuple(states.shape)}")
        columns = states.reshape(-1, policy.size).T
        found = self._decided(self._attempts, step_at(policy.run, t), columns)
        _drop_unused_branches(found.grad_fn, columns.grad_fn)
        actions = found.T.reshape(*states.shape[:-1], len(found))
        return actions.to(x.dtype) if torch.is_tensor(x) and x.is_floating_point() else actions

    def _decided(self, attempts: list[tuple[Coefficients, dict[str, str]]], step: int, columns: Tensor) -> Tensor:
        (attempt, names), *others = attempts
        arrays = {key: getattr(self, name) for key, name in names.items()}
        found = attempt.on_arrays(_Operations(self.model), arrays, step, columns)
        if others and (left := ~found.isfinite().all(dim=0)).any():
            found = found.new_zeros(found.shape)  # the graph of a failure would give no finite slopes
            for part, tried in ((left, others), (~left, attempts[:1])):
                if part.any():
                    found[:, part] = self._decided(tried, step, columns[:, part])
        return found


def _drop_unused_branches(last: Any, first: Any) -> None:
    """Where a branch that is not taken has no finite slope, autograd finds 0 times it, NaN. That should be 0."""

    def mended(gradients: Sequence[Tensor], _: Any) -> tuple[Tensor, ...]:
        return tuple(each if each is None else torch.where(each.isnan(), 0, each) for each in gradients)

    seen, pending = {None, first}, [last]
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            pending += [earlier for earlier, _ in node.next_functions]
            if node.name().startswith(("Div", "Exp", "Log", "Mul", "Pow", "Reciprocal", "Sqrt")):
                node.register_hook(mended)


class _Operations:
    """Those of `numpy_kernels`, by differentiable operations on tensors like `model`."""

    einsum, permute = staticmethod(torch.einsum), staticmethod(torch.permute)
    total, greatest, least = staticmethod(torch.sum), staticmethod(torch.amax), staticmethod(torch.amin)
    shaped, copy = staticmethod(numpy_kernels.shaped), staticmethod(torch.clone)
    add_product, sub_product = staticmethod(numpy_kernels.add_product), staticmethod(numpy_kernels.sub_product)

    def __init__(self, model: Tensor) -> None:
        self.zeros = self.empty = model.new_zeros
        self.arange = functools.partial(torch.arange, device=model.device)
        self.real = functools.partial(torch.as_tensor, dtype=model.dtype, device=model.device)
        self._device = model.device

    def __getattr__(self, name: str) -> Callable[..., Tensor]:
        """The elementwise functions, which torch has under the same names but for tensors only."""
        function = getattr(torch, "pow" if name == "power" else name)
        return lambda *operands: function(*map(self._tensor, operands))

    def softplus(self, x: Any) -> Tensor:
        return torch.logaddexp(self.real(x), self.real(0))

    def index(self, x: Any) -> Tensor:
        return torch.nan_to_num(self.real(x)).long()

    def where(self, test: Any, a: Any, b: Any) -> Tensor:
        return torch.where(torch.as_tensor(test, device=self._device), self._tensor(a), self._tensor(b))

    def broadcast(self, x: Any, shape: Sequence[int]) -> Tensor:
        return (torch.as_tensor(x, device=self._device) if isinstance(x, int) else self._tensor(x)).expand(shape)

    def add_at(self, target: Tensor, index: Sequence[Tensor], values: Tensor) -> None:
        target.index_put_(tuple(index), values, accumulate=True)

    def _tensor(self, x: Any) -> Tensor:
        return x if torch.is_tensor(x) else self.real(x)
