"""The Gaussian feedback that riccati returns, and paths under it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..device import Paths
from ..errors import SpecError
from ..finite.rollouts import Rollouts
from ..model import Values
from ..options import whole
from ..policy import Formula
from ..queries import Query
from ..result import Trajectories
from ..run import Run
from .matrices import Matrices
from .recursions import Feedback


def square_root(covariance: np.ndarray) -> np.ndarray:
    """A factor F with F F' = covariance, which may be singular."""
    unit = np.sqrt(np.diagonal(covariance, axis1=-2, axis2=-1).clip(1e-300))[..., None]
    correlation, identity = covariance / unit / unit.mT, np.eye(covariance.shape[-1])
    if not np.count_nonzero(correlation - identity):
        return unit * identity
    variances, axes = np.linalg.eigh(correlation)
    return unit * axes * np.sqrt(variances.clip(0))[..., None, :] * covariance.any(axis=-1, keepdims=True)


class Policy(Formula):
    """Called, it gives the mean action."""

    @classmethod
    def of(cls, matrices: Matrices, feedback: Feedback) -> Policy:
        """`feedback` has a leading dimension for the steps."""
        gains, covariances = feedback.gain, feedback.covariance
        tables = {
            "offset": gains[..., 0],
            "gain": gains[..., 1:],
            "centre": matrices.centre[None].repeat(len(gains), 0),
        }
        tables["spread"] = square_root(covariances) if np.count_nonzero(covariances) else covariances
        return cls(matrices.run, {f"feedback {name}": each for name, each in tables.items()}, {"knots": len(gains)})

    def drawn(self, step: int, states: np.ndarray, seed: int) -> np.ndarray:
        offset, gain, centre, spread = (
            self.buffers[f"feedback {name}"][step] for name in ("offset", "gain", "centre", "spread")
        )
        normals = np.random.default_rng(seed).standard_normal((len(offset), states.shape[1]))
        free = offset[:, None] + gain @ (states - centre[:, None]) + spread @ normals
        point = {"states and actions": np.concatenate([states, free])}
        return self.run.call("actions", point, {"step": step, "paths": states.shape[1]})["value"]

    def rollouts(self, run: Run) -> Rollouts:
        return _Rollouts(run, self.buffers, self.sizes)


@dataclass(frozen=True)
class Quadratic:
    """A value function: the quadratic `form` of (1, x - centre)."""

    run: Run
    centre: np.ndarray
    form: np.ndarray

    def values(self, x: Any) -> Any:
        query, points = self._lifted(x)
        return query.answer((self.form @ points * points).sum(axis=0))

    def gradients(self, x: Any) -> Any:
        query, points = self._lifted(x)
        return query.answer(2 * self.form[1:] @ points)

    def _lifted(self, x: Any) -> tuple[Query, np.ndarray]:
        query = Query.of(self.run, 0, x)
        return query, np.insert(query.states - self.centre[:, None], 0, 1, axis=0)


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
            count = whole(1, 10**8)(self.steps if steps is None else steps)
        except ValueError as wanted:
            raise SpecError(f"steps must be {wanted}") from None
        return self.rollouts(count).simulate(paths, params, seed)
