"""The result for a real system, of which only the posterior is known."""

from __future__ import annotations

from dataclasses import replace

from ..errors import SolveError
from ..result import Result
from ..run import Run
from .greedy import greedy_result, planner_of
from .posterior import Posterior, believing


def fitted(run: Run, posterior: Posterior) -> Result:
    """The value, the reports and simulated paths are those of the system at the posterior mean."""
    mean, refusal = posterior.mean()[0], run.facts.get("no planner")
    run = believing(run, mean)
    try:
        result = greedy_result(run, planner_of(run) if run.facts["planner"] else None, mean)
    except SolveError as error:
        result, refusal = greedy_result(run, None, mean), str(error)
    warnings = posterior.unidentified("the logs") + [f"there is no policy, only the posterior: {refusal}"] * bool(
        refusal
    )
    return replace(result, posterior={"mean": mean, "covariance": posterior.covariance()[0]}, warnings=warnings)
