"""The Gaussian feedback that riccati returns, and paths under it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..device import Paths
from ..errors import SpecError
from ..model import Values
from ..options import whole
from ..queries import Query
from ..result import Trajectories
from ..rollouts import Rollouts
from ..run import Run
from .matrices import Matrices
from .recursions import Feedback


def square_root(covariance: np.ndarray) -> np.ndarray:
    """A factor F with F F' = covariance, which may be singular."""
    unit = np.sqrt(np.diagonal(covariance, axis1=-2, axis2=-1).clip(1e-300))[..., None]
    variances, axes = np.linalg.eigh(covariance / unit / unit.mT)
    return unit * axes * np.sqrt(variances.clip(0))[..., None, :] * covariance.any(axis=-1, keepdims=True)


class Policy:
    def __init__(self, matrices: Matrices, feedbacks: list[Feedback]) -> None:
        self._matrices, self._run = matrices, matrices.run
        self.gains = np.array([each.gain for each in feedbacks])
        self.spreads = square_root(np.array([each.covariance for each in feedbacks]))

    def __call__(self, t: float, x: Any) -> Any:
        """The mean action at time t. `x` is all states, (d,) or (n, d); the answer is (p,) or (n, p)."""
        query = Query.of(self._run, t, x)
        return query.answer(self._actions(query.step, query.states, 0.0))

    def sample(self, t: float, x: Any, n: int, seed: int | None = None) -> Any:
        """n draws of the action at one state, (n, p)."""
        query = Query.of(self._run, t, x)
        states, seed = query.draws(n, seed)
        normals = np.random.default_rng(seed).standard_normal((self._matrices.actions, states.shape[1]))
        return replace(query, single=False).answer(
            self._actions(query.step, states, self.spreads[query.step] @ normals)
        )

    def _actions(self, step: int, states: np.ndarray, deviations: np.ndarray | float) -> np.ndarray:
        gain = self.gains[step]
        free = gain[:, :1] + gain[:, 1:] @ (states - self._matrices.centre[:, None]) + deviations
        return self._matrices.at("actions", step, np.concatenate([states, free]))["value"]

    def rollouts(self, run: Run) -> Rollouts:
        tables = {"offset": self.gains[..., 0], "gain": self.gains[..., 1:], "spread": self.spreads}
        tables["centre"] = np.tile(self._matrices.centre, (len(self.gains), 1))
        return _Rollouts(run, {f"feedback {name}": each for name, each in tables.items()}, {"knots": len(self.gains)})


class _Rollouts(Rollouts):
    def outputs(self, paths: Paths, precision: str = "float64", **changed: int) -> Values:
        """What the action's spread costs follows this run's params, which need not be those of the solve."""
        run, spreads = self.run, self.buffers["feedback spread"]
        if run.facts["finite"] and run.steps != len(spreads):
            raise SpecError(f"this policy is for {len(spreads)} steps, so it cannot be simulated with {run.steps}")
        charges = np.zeros(len(spreads))
        if run.facts["continuous"] and spreads.any():
            world = Matrices(run)
            size, unit = 1 + world.states, run.facts["sign"] / (run.dt if run.facts["stepped"] else 1)
            for step, spread in enumerate(spreads):
                charges[step] = unit * np.sum(world.stage(step).cost[size:, size:] * (spread @ spread.T))
        plain = Rollouts(run, self.buffers | {"feedback charge": charges}, self.sizes)
        return plain.outputs(paths, precision, **changed)


@dataclass
class _Cut(Run):
    """A run on an infinite horizon that stops after some steps."""

    timing: Any = None

    def with_params(self, params: Mapping[str, Any] | None) -> Run:
        world = super().with_params(params)
        world.values = {**self.timing, **world.values}
        return world


@dataclass(frozen=True)
class Endless:
    """Paths on an infinite horizon. `dt` is used where the spec has no step."""

    policy: Policy
    run: Run
    steps: int
    dt: float

    def rollouts(self, steps: int) -> Rollouts:
        timing = {"step count": np.array(float(steps)), "time step": np.array(self.dt)}
        return self.policy.rollouts(_Cut(**vars(self.run), timing=timing).with_params(None))

    def simulate(
        self,
        paths: int = 1000,
        params: Mapping[str, Any] | None = None,
        seed: int | None = None,
        steps: int | None = None,
    ) -> Trajectories:
        """Fresh paths under this policy, by default for as long as its slowest mode takes to settle."""
        try:
            count = self.steps if steps is None else whole(1, 10**8)(steps)
        except ValueError as wanted:
            raise SpecError(f"steps must be {wanted}") from None
        return self.rollouts(count).simulate(paths, params, seed)
