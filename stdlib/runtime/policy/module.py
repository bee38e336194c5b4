"""A policy as a torch module. Only `to_torch` imports this file."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..errors import SpecError
from ..numpy_ops import Tensor
from ..queries import step_at
from . import Formula


class PolicyModule(torch.nn.Module):
    """The coefficients are buffers in float64, which `to` moves and converts. The action has the type of x."""

    def __init__(self, policy: Formula) -> None:
        super().__init__()
        self._policy, self._buffer_names = policy, dict[str, str]()
        self.register_buffer("model", torch.zeros((), dtype=torch.float64), persistent=False)
        for name, values in policy.constants().items():
            own = "value_" + name.replace(" ", "_")
            while hasattr(self, own):
                own += "_"
            self._buffer_names[name] = own
            self.register_buffer(own, torch.from_numpy(values.copy()))

    def forward(self, t: Any, x: Tensor) -> Tensor:
        """The action at one time t: (..., p) for x of shape (..., d)."""
        policy, states = self._policy, torch.as_tensor(x, dtype=self.model.dtype, device=self.model.device)
        if states.shape[-1:] != (policy.size,):
            raise SpecError(f"the policy takes states of shape (..., {policy.size}), not {tuple(states.shape)}")
        columns = states.reshape(-1, policy.size).T
        values = {name: getattr(self, own) for name, own in self._buffer_names.items()} | {"all states": columns}
        sizes = policy.integers() | {"step": step_at(policy.run, t), "paths": columns.shape[1]}
        actions = policy.function(_Operations(self.model), values, sizes)["actions"].T
        actions = actions.reshape(*states.shape[:-1], actions.shape[1])
        return actions.to(x.dtype) if torch.is_tensor(x) and x.is_floating_point() else actions


class _Operations:
    """Those of `numpy_ops`, by differentiable operations on tensors like `model`."""

    einsum, permute = staticmethod(torch.einsum), staticmethod(torch.permute)
    total, greatest, least = staticmethod(torch.sum), staticmethod(torch.amax), staticmethod(torch.amin)

    def __init__(self, model: Tensor) -> None:
        self.zeros, self.arange = model.new_zeros, functools.partial(torch.arange, device=model.device)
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
