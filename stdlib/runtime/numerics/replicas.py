"""Means of a few independent runs, with error bars that allow for how few they are."""

from __future__ import annotations

import numpy as np

from ..result import Estimate, sample_mean

_STUDENT = (0.811, 1.304, 1.440, 1.210, 1.0)  # the 97.5% quantile of Student's t over the normal's, in 1 / freedom


def replica_mean(values: np.ndarray) -> Estimate:
    """The mean over the last dimension. Its standard error is widened so that 1.96 of them cover 95% of the time."""
    found = sample_mean(values)
    return Estimate(found.mean, found.stderr * float(np.polyval(_STUDENT, 1 / max(values.shape[-1] - 1, 1))))
