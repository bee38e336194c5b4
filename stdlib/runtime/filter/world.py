"""The hidden states and their observations, as the filter sees them.

A cloud of particles has the shape (replicas, d, n). Observations are whitened: over one step the reading is
`sensor(states)` plus standard normal noise.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..device import Paths
from ..errors import Place, SolveError, SpecError, located
from ..run import Run

# Each use of random numbers has sweeps of its own, so that none changes with another's number of particles.
TRUTH, FEEDBACK, WEIGHTED = range(3)
_USES = 3
_LEAST_PIVOT = 1e-7
_UNDEFINED = "look for a log or root of a negative number; if the equation is stiff, use more steps"


class World:
    def __init__(self, run: Run) -> None:
        self.run, self.steps = run, run.steps
        self.place: Place = run.facts["observations"][0][2]
        self.size = run.facts["size"]
        self._whiteners = np.array([self._whitener(step) for step in range(self.steps)])
        self.truth: np.ndarray | None = None
        given = run.options.get("observations")
        self.increments = self._simulated() if given is None else self._checked(given)
        self.readings = np.einsum("kij,kj->ki", self._whiteners, self.increments) / math.sqrt(run.dt)

    def start(self, replicas: int, count: int, use: int) -> np.ndarray:
        return self._launch("start", replicas, count, use, 0, {})

    def advance(self, cloud: np.ndarray, step: int, use: int) -> np.ndarray:
        states = {"all states": self.run.device.array(columns(cloud), "float64")}
        return self._launch("advance", len(cloud), cloud.shape[-1], use, step + 1, states)

    def sensor(self, cloud: np.ndarray, step: int) -> np.ndarray:
        whitener = self._whiteners[min(step, self.steps - 1)] * math.sqrt(self.run.dt)
        drift = self.call("sensor", cloud, step)["sensor"]
        return whitener * drift if whitener.size == 1 else whitener @ drift

    def log_likelihood(self, sensed: np.ndarray, step: int) -> np.ndarray:
        return -0.5 * np.square(sensed - self.readings[step][:, None]).sum(axis=1)

    def per_increment(self, gain: np.ndarray) -> np.ndarray:
        """A gain on the last whitened reading, as one on dZ. Its last dimension is the observation's."""
        return gain @ self._whiteners[-1] / math.sqrt(self.run.dt)

    def call(self, name: str, cloud: np.ndarray, step: int) -> dict[str, np.ndarray]:
        """A function of the states, with each result shaped as (replicas, ..., n)."""
        sizes = self._sizes(step) | {"paths": len(cloud) * cloud.shape[-1]}
        found = self.run.call(name, {"all states": columns(cloud)}, sizes)
        return {key: _by_replica(values, len(cloud)) for key, values in found.items()}

    def require_sensed(self, sensed: np.ndarray, step: int) -> np.ndarray:
        if not np.isfinite(sensed).all():
            for name, place, values in pieces(self.run.facts["observations"], sensed):
                if not np.isfinite(values).all():
                    message = f"the observation {name} is not finite at t = {step * self.run.dt:g}"
                    raise SolveError(located(place, message, _UNDEFINED))
        return sensed

    def _sizes(self, step: int) -> dict[str, int]:
        return {"step": step, "steps": self.steps, "mirror": 1}

    def _launch(self, kernel: str, replicas: int, count: int, use: int, time: int, inputs: Any) -> np.ndarray:
        run, paths = self.run, Paths(replicas * count, self.run.seed, _USES * time + use)
        found = run.launch(kernel, "float64", paths, inputs, self._sizes(max(time - 1, 0)))["new states"]
        cloud = _by_replica(run.device.to_numpy(found), replicas)
        if not np.abs(cloud).max() < 1e150:
            for name, place, values in pieces(run.facts["states"], cloud):
                if not np.abs(values).max() < 1e150:
                    what = "is undefined" if np.isnan(values).any() else "blew up"
                    raise SolveError(located(place, f"the state {name} {what} at t = {time * run.dt:g}", _UNDEFINED))
        return cloud

    def _whitener(self, step: int) -> np.ndarray:
        """The inverse of the Cholesky factor of the observations' noise covariance per unit of time."""
        count = self.run.facts["sensor draws"]
        noise = self.run.call("shock", {"all draws": np.eye(count)}, self._sizes(step) | {"paths": count})["shock"]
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
        wanted = self._whiteners.shape[:2]
        rows = given.reshape(-1, 1) if given.ndim == 1 else given
        if rows.shape != wanted:
            shape = list(wanted if wanted[1] > 1 else wanted[:1])
            message = f"the observations must have shape {shape}, a row for each step, not {list(given.shape)}"
            hint = "they are the increments dZ; if you have Z at every time, take its differences"
            raise SpecError(located(self.place, message, hint))
        return rows

    def _simulated(self) -> np.ndarray:
        path, drifts, dt = [self.start(1, 1, TRUTH)], [], self.run.dt
        for step in range(self.steps):
            drifts.append(self.require_sensed(self.call("sensor", path[-1], step)["sensor"], step).ravel())
            path.append(self.advance(path[-1], step, TRUTH))
        self.truth = np.array(path)[:, 0, :, 0]
        draws = np.random.default_rng([self.run.seed, TRUTH]).standard_normal((*self._whiteners.shape[:2], 1))
        return np.array(drifts) * dt + np.linalg.solve(self._whiteners, draws)[..., 0] * math.sqrt(dt)


def columns(cloud: np.ndarray) -> np.ndarray:
    """The particles of all replicas, as (d, replicas * n)."""
    return cloud.transpose(1, 0, 2).reshape(cloud.shape[1], -1)


def pieces(declared: Any, cloud: np.ndarray) -> Iterator[tuple[str, Place, np.ndarray]]:
    """The name and place of each declared value, with its part of a cloud as (particles, ...)."""
    start = 0
    for name, shape, place in declared:
        yield name, place, columns(cloud[:, start : start + math.prod(shape)]).T.reshape(-1, *shape)
        start += math.prod(shape)


def _by_replica(values: np.ndarray, replicas: int) -> np.ndarray:
    return np.moveaxis(values.reshape(*values.shape[:-1], replicas, -1), -2, 0)
