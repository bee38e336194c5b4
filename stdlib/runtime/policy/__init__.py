"""The policies that results carry."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..errors import SpecError
from ..memory import require_room
from ..model import Values
from ..queries import GRID_ROUNDING, Query
from ..run import Run
from ..storage.archive import File, write_whole
from .decision import STATES, Arguments, Coefficients, on_many_states, on_one_state

_ON_THE_HOST = {np.ndarray, list, tuple, float, int, np.float64}


class Deployable:
    """What every policy can do, given its `actions` at many states and the `arguments` of its generated decision."""

    run: Run
    decision_name = "decide"

    def actions(self, step: int, states: np.ndarray) -> np.ndarray:
        """(p, n) from (d, n)."""
        raise NotImplementedError

    def arguments(self) -> list[Arguments]:
        """What the decision reads beside the params, the step and the states: once, or for each step."""
        raise NotImplementedError

    def shortcuts(self) -> list[Coefficients]:
        """Quicker decisions, which are tried first and in this order. Each gives NaN where it is not sure."""
        return []

    def drawn(self, step: int, states: np.ndarray, seed: int) -> np.ndarray:
        return self.actions(step, states)

    def __repr__(self) -> str:
        return f"<policy of {self.run.model.name}>"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_layout", "_decide", "_shortcuts")}

    def __call__(self, t: float, x: Any) -> Any:
        """The (mean) action at time t. `x` is all states as declared, (d,) or (n, d); the answer (p,) or (n, p)."""
        shape, dt, last, end = self._layout
        try:
            position, plain = float(t) / dt + GRID_ROUNDING, type(x) in _ON_THE_HOST
            state = np.array(x if plain else self.run.device.to_numpy(x), np.float64, copy=None, ndmin=1)
            usual = state.shape == shape and 0 <= position <= end
        except (TypeError, ValueError):
            usual = False
        if usual and (actions := self._decide(min(int(position), last), state)) is not None:
            return actions if plain else self.run.device.like(actions, x)
        query = Query.of(self.run, t, x)
        return query.answer(self.actions(query.step, query.states))

    def sample(self, t: float, x: Any, n: int, seed: int | None = None) -> Any:
        """n draws of the action at one state, (n, p)."""
        query = Query.of(self.run, t, x)
        return replace(query, single=False).answer(self.drawn(query.step, *query.draws(n, seed)))

    def export_numpy(self, path: File) -> None:
        """Writes a Python file that needs only numpy, and whose `policy(t, x)` is this one."""
        from .numpy_file import policy_source

        write_whole(path, policy_source(self).encode(), "the policy")

    def to_torch(self) -> Any:
        """This policy as a `torch.nn.Module`, called as `module(t, x)` and differentiable in x."""
        try:
            from .module import PolicyModule
        except ImportError:
            raise SpecError("to_torch needs torch; run pip install torch") from None
        return PolicyModule(self)

    @property
    def size(self) -> int:
        return sum(math.prod(shape) for _, shape, _ in self.run.facts["states"])

    @property
    def grid(self) -> tuple[float, int] | None:
        """The time step and the number of steps, or None if the policy is the same at all times."""
        return (self.run.dt, self.run.steps) if "step count" in self.run.values else None

    def attempts(self) -> list[Coefficients]:
        """The first that finds finite actions has the answer."""
        return [*self.shortcuts(), self.coefficients(self.decision_name, self.arguments())]

    def coefficients(self, name: str, arguments: list[Arguments]) -> Coefficients:
        return Coefficients(self.run, name, arguments, self._layout[2])

    @functools.cached_property
    def _layout(self) -> tuple[tuple[int], float, int, float]:
        dt, steps = self.grid or (math.inf, 1)
        return (self.size,), dt, steps - 1, steps + 1e-3

    @functools.cached_property
    def _decide(self) -> Callable[[int, np.ndarray], np.ndarray | None]:
        return on_one_state(self.attempts(), self.size)

    @functools.cached_property
    def _shortcuts(self) -> Callable[[int, np.ndarray], np.ndarray]:
        return on_many_states(self.shortcuts(), self.size)


@dataclass(frozen=True, eq=False, repr=False)
class Formula(Deployable):
    """The generated function "policy", with all that it reads beside the params, the step and the states."""

    run: Run
    buffers: Values = field(default_factory=dict)
    sizes: Mapping[str, int] = field(default_factory=dict)

    def actions(self, step: int, states: np.ndarray) -> np.ndarray:
        sizes = self.integers() | {"step": step, "paths": states.shape[1]}
        require_room(3 * states.shape[1] * (sizes.get("neurons", 0) + sizes.get("particles", 0)))
        return self.run.call("policy", {**self.buffers, STATES: states}, sizes)["actions"]

    def arguments(self) -> list[Arguments]:
        return [(self.buffers, self.integers())]

    def integers(self) -> dict[str, int]:
        steps = {"steps": self.run.steps} if "step count" in self.run.values else {}
        return {"baseline": 0, "mirror": 1, **steps, **self.sizes}
