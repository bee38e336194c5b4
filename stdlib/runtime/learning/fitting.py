"""The result for a real system, of which only the posterior is known."""

from __future__ import annotations

import numpy as np

from ..result import Result, replaced
from ..run import Run
from .greedy import greedy_result, planner_of
from .posterior import Posterior, believing


def fitted(run: Run, posterior: Posterior, mean: np.ndarray) -> Result:
    """The value, the reports and simulated paths are those of the system at the posterior's `mean`."""
    run = believing(run, mean)
    result = greedy_result(run, planner_of(run) if run.facts["planner"] else None, mean)
    warnings = posterior.unidentified("the logs") + result.warnings
    return replaced(result, posterior={"mean": mean, "covariance": posterior.covariance()[0]}, warnings=warnings)
