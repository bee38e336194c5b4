"""The posterior's moments over time, with standard errors from independent replicas of a filter."""

from __future__ import annotations

import numpy as np

from ..result import sample_mean


class Track:
    """One run of a filter. `cloud` holds its last particles, of equal weight."""

    cloud: np.ndarray

    def __init__(self, steps: int, size: int) -> None:
        self.mean, self.mean_stderr = np.zeros((2, steps + 1, size))
        self.covariance, self.covariance_stderr = np.zeros((2, steps + 1, size, size))
        self.effective = np.full(steps + 1, np.inf)  # the fewest effective particles of a replica
        self.surprise = np.zeros(steps)  # the squared innovation over its predicted variance; about 1 on average

    def record(self, step: int, cloud: np.ndarray, weights: np.ndarray | None = None) -> None:
        origin = cloud[:1, :, :1]  # keeps a state on which all particles agree exact
        offsets = cloud - origin
        means = offsets.mean(axis=-1, keepdims=True) if weights is None else offsets @ weights[..., None]
        offsets -= means.mean(axis=0)
        weighted = offsets / cloud.shape[-1] if weights is None else offsets * weights[:, None]
        mean, covariance = sample_mean(means[..., 0].T), sample_mean((weighted @ offsets.mT).T)
        self.mean[step], self.mean_stderr[step] = origin[0, :, 0] + mean.mean, mean.stderr
        self.covariance[step], self.covariance_stderr[step] = covariance.mean, covariance.stderr

    def note_innovation(self, step: int, sensed: np.ndarray, reading: np.ndarray) -> None:
        self.surprise[step] = np.mean(np.square(reading - sensed[0].mean(axis=-1)) / (1 + sensed[0].var(axis=-1)))

    def in_deviations(self, step: int, mean: np.ndarray, covariance: np.ndarray) -> float:
        """The largest of some differences in both moments, as a share of this track's standard deviations."""
        deviations = np.sqrt(np.diag(self.covariance[step]))
        inverse = np.where(deviations > 1e-12 * np.abs(self.mean[step]), 1 / deviations, 0)
        # A variance changes by twice the share of its root.
        return max(np.abs(mean * inverse).max(), np.abs(covariance * np.outer(inverse, inverse)).max() / 2)

    def noise(self) -> np.ndarray:
        """The largest standard error at each time, in standard deviations."""
        errors = zip(self.mean_stderr, self.covariance_stderr, strict=True)
        return np.array([self.in_deviations(step, *each) for step, each in enumerate(errors)])

    def distance(self, other: Track, step: int) -> float:
        mean, covariance = other.mean[step] - self.mean[step], other.covariance[step] - self.covariance[step]
        return self.in_deviations(step, mean, covariance)

    def misfit(self) -> str | None:
        """A warning, if the model cannot have made the observations."""
        if not self.surprise.mean() > 2 + 10 / np.sqrt(len(self.surprise)):
            return None
        return (
            f"the observations stray {np.sqrt(self.surprise.mean()):.3g} times further from their prediction than the "
            "model allows; check the size of their noise, and that they are the increments dZ and not Z or dZ / dt"
        )
