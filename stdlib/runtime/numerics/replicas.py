"""Means of a few independent runs, with error bars that allow for how few they are."""

from __future__ import annotations

import numpy as np

from ..result import Estimate, sample_mean

_STUDENT = (0.811, 1.304, 1.440, 1.210, 1.0)  # the 97.5% quantile of Student's t over the normal's, in 1 / freedom
_SKEW = 2.5  # Edgeworth's expansion gives 1.08 for the true skewness, which a small sample understates


def replica_mean(values: np.ndarray) -> Estimate:
    """The mean over the last dimension. Its standard error is widened so that 1.96 of them cover 95% of the time."""
    found = sample_mean(values)
    return Estimate(found.mean, found.stderr * float(np.polyval(_STUDENT, 1 / max(values.shape[-1] - 1, 1))))


def skewed_mean(values: np.ndarray) -> Estimate:
    """As `replica_mean`, for values with a long tail. A sample that misses the tail has a low mean and a low spread."""
    found, count = replica_mean(values), values.shape[-1]
    stderr = found.stderr * (1 + _SKEW * np.square(skewness(values)) / count)
    return Estimate(found.mean, stderr if np.ndim(stderr) else float(stderr))


def skewness(values: np.ndarray) -> np.ndarray:
    offsets = values - values.mean(axis=-1, keepdims=True)
    offsets /= np.sqrt(np.vecdot(offsets, offsets) / values.shape[-1])[..., None] + 1e-300
    return np.vecdot(offsets * offsets, offsets) / values.shape[-1]
