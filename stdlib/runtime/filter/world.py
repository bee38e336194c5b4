"""The hidden states and their observations, as the filter sees them.

An innovation is how far the drift of the observations lies from their increment, in deviations of one step's noise.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..device import Paths
from ..errors import Place, SolveError, SpecError, located
from ..model import Values
from ..numpy_ops import Tensor
from ..run import Run

# Each use of random numbers has sweeps of its own, so that none changes with another's number of particles.
TRUTH, FEEDBACK, WEIGHTED = range(3)
_USES = 3
_LEAST_PIVOT = 1e-7
_LARGEST = {"float32": 1e15, "float64": 1e150}  # of a number whose square is summed
_UNDEFINED = "look for a log or root of a negative number; if the equation is stiff, use more steps"


class World:
    def __init__(self, run: Run) -> None:
        self.run, self.steps, self.precision = run, run.steps, run.options.get("precision", "float64")
        self.place: Place = run.facts["observations"][0][2]
        self.size = run.facts["size"]
        # From the drift less dZ / dt to the innovations: one for each step, or one for all.
        times = range(self.steps if run.facts["sensor noise varies"] else 1)
        self.whiteners = np.array([self._whitener(step) for step in times]) * math.sqrt(run.dt)
        self.truth: np.ndarray | None = None
        given = run.options.get("observations")
        self.increments = self._simulated() if given is None else self._checked(given)

    def call(self, name: str, states: np.ndarray, step: int, shared: Values | None = None) -> Values:
        """A function of states that come one to a column."""
        buffers = {"all states": states, **(shared or {})}
        return self.run.call(name, buffers, self.sizes(step) | {"paths": states.shape[1]})

    def sizes(self, step: int) -> dict[str, int]:
        return {"step": step, "steps": self.steps, "mirror": 1}

    def paths(self, count: int, use: int, time: int) -> Paths:
        return Paths(count, self.run.seed, _USES * time + use)

    def upload(self, values: np.ndarray) -> Tensor:
        return self.run.device.array(values, self.precision)

    def tell(self, phase: str, done: int) -> None:
        self.run.tell(phase, done / self.steps)
        self.run.watch.require_time("filtering")

    def failure(self, states: np.ndarray, step: int) -> SolveError:
        """Says why the moments of some states or of their innovations are not finite."""
        when = f"at t = {step * self.run.dt:g}"
        for name, place, values in pieces(self.run.facts["states"], states):
            if not np.abs(values).max() < _LARGEST[self.precision]:
                what = "is undefined" if np.isnan(values).any() else "blew up"
                return SolveError(located(place, f"the state {name} {what} {when}", _UNDEFINED))
        sensed = pieces(self.run.facts["observations"], self.call("sensor", states, step)["sensor"])
        name, place, _ = max(sensed, key=lambda each: np.nan_to_num(np.abs(each[2]), nan=np.inf).max())
        return SolveError(located(place, f"the observation {name} is not finite {when}", _UNDEFINED))

    def _whitener(self, step: int) -> np.ndarray:
        """The inverse of the Cholesky factor of the observations' noise covariance per unit of time."""
        count = self.run.facts["sensor draws"]
        noise = self.run.call("shock", {"all draws": np.eye(count)}, self.sizes(step) | {"paths": count})["shock"]
        covariance = noise @ noise.T
        try:
            lower = np.linalg.cholesky(covariance)
            if (np.diag(lower) > _LEAST_PIVOT * np.sqrt(np.diag(covariance))).all():
                return np.linalg.inv(lower)
        except np.linalg.LinAlgError:
            pass
        message = f"some observation, or a combination of them, has no noise at t = {step * self.run.dt:g}"
        hint = "give each entry a noise of its own with a finite size above zero, as in `noise V[2]` and 0.1 dV"
        raise SpecError(located(self.place, message, hint))

    def _checked(self, given: np.ndarray) -> np.ndarray:
        wanted = (self.steps, self.whiteners.shape[1])
        rows = given.reshape(-1, 1) if given.ndim == 1 else given
        if rows.shape != wanted:
            shape = list(wanted if wanted[1] > 1 else wanted[:1])
            message = f"the observations must have shape {shape}, a row for each step, not {list(given.shape)}"
            hint = "they are the increments dZ; if you have Z at every time, take its differences"
            raise SpecError(located(self.place, message, hint))
        return rows

    def _simulated(self) -> np.ndarray:
        run, sizes = self.run, self.sizes(0) | {"points": self.steps + 1}
        found = run.launch("truth", "float64", self.paths(1, TRUTH, 0), {}, sizes)
        truth, drifts = (run.device.to_numpy(found[name])[..., 0].copy() for name in ("true states", "true drifts"))
        sound = (np.abs(truth) < _LARGEST[self.precision]).all(axis=1) & np.append(
            np.isfinite(drifts).all(axis=1), True
        )
        if not sound.all():
            raise self.failure(truth[sound.argmin()][:, None], int(sound.argmin()))
        self.truth, draws = truth, np.random.default_rng([run.seed, TRUTH]).standard_normal((*drifts.shape, 1))
        return (drifts + (np.linalg.inv(self.whiteners) @ draws)[..., 0]) * run.dt


def columns(cloud: np.ndarray) -> np.ndarray:
    """The particles of all replicas, from (replicas, d, n) to (d, replicas * n)."""
    return cloud.transpose(1, 0, 2).reshape(cloud.shape[1], -1)


def pieces(declared: Any, values: np.ndarray) -> Iterator[tuple[str, Place, np.ndarray]]:
    """The name and place of each declared value, with its part of some columns as (columns, ...)."""
    start = 0
    for name, shape, place in declared:
        yield name, place, values[start : start + math.prod(shape)].T.reshape(-1, *shape)
        start += math.prod(shape)
