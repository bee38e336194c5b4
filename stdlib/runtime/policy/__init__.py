"""The policies that results carry."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..errors import SpecError
from ..model import Values, evaluate
from ..queries import GRID_ROUNDING, Query
from ..run import Run
from ..storage.archive import File, write_whole


class Inexportable:
    """A policy that is no single formula."""

    why_not: str

    def export_numpy(self, path: File) -> None:
        self.to_torch()

    def to_torch(self) -> Any:
        raise SpecError(f"this policy cannot be exported, since {self.why_not}; save the result and load that")


def repeated(policy: Callable[[float, Any], Any], run: Run, t: float, x: Any, n: int, seed: int | None) -> Any:
    """What `sample` gives for a policy that has one action at each time and state."""
    query = Query.of(run, t, x)
    count = query.draws(n, seed)[0].shape[1]
    return replace(query, single=False).answer(np.repeat(policy(t, query.states.T).T, count, axis=1))


@dataclass(frozen=True, eq=False, repr=False)
class Formula:
    """The generated function "policy", with all that it reads beside the params, the step and the states."""

    run: Run
    buffers: Values = field(default_factory=dict)
    sizes: Mapping[str, int] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<policy of {self.run.model.name}>"

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in dataclasses.fields(self)}

    def __call__(self, t: float, x: Any) -> Any:
        """The action at time t. `x` is all states in the order declared, (d,) or (n, d); the answer (p,) or (n, p)."""
        shape, dt, last, end, has_kernel = self._layout
        if has_kernel:
            try:
                state, position = np.array(x, np.float64, copy=None, ndmin=1), float(t) / dt + GRID_ROUNDING
                usual = state.shape == shape and 0 <= position <= end and math.isfinite(sum(state.tolist()))
            except (TypeError, ValueError):
                usual = False
            if usual:
                return self._decide(min(int(position), last), state)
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

    def actions(self, step: int, states: np.ndarray) -> np.ndarray:
        """(p, n) from (d, n)."""
        sizes = self.integers() | {"step": step, "paths": states.shape[1]}
        return self.run.call("policy", {**self.buffers, "all states": states}, sizes)["actions"]

    def drawn(self, step: int, states: np.ndarray, seed: int) -> np.ndarray:
        return self.actions(step, states)

    def integers(self) -> dict[str, int]:
        steps = {"steps": self.run.steps} if "step count" in self.run.values else {}
        return {"baseline": 0, "mirror": 1, **steps, **self.sizes}

    @property
    def size(self) -> int:
        return sum(math.prod(shape) for _, shape, _ in self.run.facts["states"])

    @property
    def grid(self) -> tuple[float, int] | None:
        """The time step and the number of steps, or None if the policy is the same at all times."""
        return (self.run.dt, self.run.steps) if "step count" in self.run.values else None

    @property
    def function(self) -> Callable[..., Any]:
        return self.run.model.algorithms[self.run.algorithm].functions["policy"]

    def constants(self) -> Values:
        """The params and buffers that the function reads. It has no branches, so one call finds them all."""
        given = _Watched({**self.run.values, **self.buffers, "all states": np.ones((self.size, 1))})
        evaluate(self.function, given, self.integers() | {"step": 0, "paths": 1})
        return {name: np.asarray(given.get(name), float) for name in sorted(given.read - {"all states"})}

    @functools.cached_property
    def _layout(self) -> tuple[tuple[int], float, int, float, bool]:
        dt, steps = self.grid or (math.inf, 1)
        return (self.size,), dt, steps - 1, steps + 1e-3, hasattr(self.run.device, "one_path")

    @functools.cached_property
    def _decide(self) -> Callable[[int, np.ndarray], np.ndarray]:
        run: Any = self.run
        inputs = run.fixed_inputs("decide", "float64") | run.upload(self.buffers, "float64")
        return run.device.one_path("decide", inputs, self.integers(), self.size)


class _Watched(dict):
    def __init__(self, values: Values) -> None:
        super().__init__(values)
        self.read = set[str]()

    def __getitem__(self, name: str) -> Any:
        self.read.add(name)
        return super().__getitem__(name)
