"""The posterior's moments over time, with standard errors from independent replicas of a filter."""

from __future__ import annotations

import numpy as np

from ..numerics.replicas import replica_mean
from .clouds import Cloud
from .world import World

_MOST_WAITING_STEPS, _MOST_WAITING_NUMBERS = 64, 1 << 16


class Track:
    """One run of a filter. `cloud` holds its last particles, of equal weight."""

    cloud: np.ndarray

    def __init__(self, world: World) -> None:
        self._steps, self._size = steps, size = world.steps, world.size
        self.mean, self.mean_stderr = np.zeros((2, steps + 1, size))
        self.covariance, self.covariance_stderr = np.zeros((2, steps + 1, size, size))
        self.effective = np.full(steps + 1, np.inf)  # the fewest effective particles of a replica
        self._surprise = np.zeros(steps + 1)  # the squared innovation over its predicted variance; about 1 on average
        self._waiting: list[tuple[np.ndarray, np.ndarray]] = []

    def record(self, cloud: Cloud) -> slice | None:
        """Takes the cloud of each time in turn. Rows are filled many at once; it returns those that it has filled."""
        self._waiting.append((cloud.mean, cloud.spread))
        count, d = len(self._waiting), self._size
        if cloud.step < self._steps and count < min(_MOST_WAITING_STEPS, _MOST_WAITING_NUMBERS / cloud.spread.size):
            return None
        rows = slice(cloud.step + 1 - count, cloud.step + 1)
        means, spreads = map(np.array, zip(*self._waiting, strict=True))
        self._waiting = []
        variances = spreads.diagonal(0, -2, -1)[:, 0, d:]
        self._surprise[rows] = np.mean(np.square(means[:, 0, d:]) / (1 + variances), axis=-1)
        origin = means[:, 0, :d]  # keeps a state on which all particles agree exact
        offsets = means[..., :d] - origin[:, None]
        mean = replica_mean(offsets.mT)
        offsets -= mean.mean[:, None]
        covariance = replica_mean(np.moveaxis(spreads[..., :d, :d] + offsets[..., None] * offsets[:, :, None], 1, -1))
        self.mean[rows], self.mean_stderr[rows] = origin + mean.mean, mean.stderr
        self.covariance[rows], self.covariance_stderr[rows] = (
            (covariance.mean + covariance.mean.mT) / 2,
            covariance.stderr,
        )
        return rows

    def _in_deviations(self, rows: slice, mean: np.ndarray, covariance: np.ndarray) -> np.ndarray:
        """The largest of some differences in both moments at each time, as a share of this track's deviations."""
        deviations = np.sqrt(self.covariance[rows].diagonal(0, 1, 2))
        inverse = np.where(deviations > 1e-12 * np.abs(self.mean[rows]), 1 / deviations, 0)
        second = np.abs(covariance * inverse[:, None] * inverse[..., None]).max(axis=(1, 2))
        return np.maximum(np.abs(mean * inverse).max(axis=1), second / 2)  # a variance changes twice as its root

    def noise(self) -> np.ndarray:
        """The largest standard error at each time, in standard deviations."""
        return self._in_deviations(slice(None), self.mean_stderr, self.covariance_stderr)

    def distance(self, other: Track, rows: slice) -> np.ndarray:
        mean, covariance = other.mean[rows] - self.mean[rows], other.covariance[rows] - self.covariance[rows]
        return self._in_deviations(rows, mean, covariance)

    def misfit(self) -> str | None:
        """A warning, if the model cannot have made the observations."""
        surprise = self._surprise[:-1].mean()
        if not surprise > 2 + 10 / np.sqrt(self._steps):
            return None
        return (
            f"the observations stray {np.sqrt(surprise):.3g} times further from their prediction than the "
            "model allows; check the size of their noise, and that they are the increments dZ and not Z or dZ / dt"
        )
