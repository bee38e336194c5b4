"""The planner that suits a problem, and the part of a result that describes the greedy policy of an estimate."""

from __future__ import annotations

import numpy as np

from ..errors import SolveError
from ..policy.learned import Policy
from ..result import Estimate, Result, replaced
from ..run import Run
from .convex import ConvexPlanner
from .plans import Plans
from .posterior import by_name
from .quadratic import QuadraticPlanner

Planner = QuadraticPlanner | ConvexPlanner
_BUDGET = 3e9  # arithmetic operations


def planner_of(run: Run) -> Planner:
    return QuadraticPlanner(run) if run.facts["planner"] == "quadratic" else ConvexPlanner(run)


def assess(run: Run, plans: Plans) -> tuple[Estimate, dict[str, Estimate], int | None]:
    """The value and the reports of one policy in the run's system, and the paths behind them."""
    exact = None if plans.costs is None else Estimate(run.facts["sign"] * float(plans.costs[0, 0]), 0.0)
    if exact and not run.facts["reports"]:
        return exact, {}, None
    rollouts = plans.rollouts(replaced(run, callback=None))
    value, reports, paths = rollouts.estimates(None, "float64", _BUDGET, lambda _, found: 3e-4 * np.abs(found.mean))
    return exact or value, reports, paths


def greedy_result(run: Run, planner: Planner | None, estimate: np.ndarray) -> Result:
    """What was learned is returned even where it has no policy, and a warning then gives the cause."""
    learned, cause = by_name(run.facts["unknowns"], estimate.copy()), run.facts.get("no planner")
    result = Result(run.algorithm, run.seed, maximise=run.facts["sign"] < 0, learned=learned)
    try:
        if planner:
            plans = planner.plan(estimate[None], strict=True)
            value, reports, paths = assess(run, plans)
            policy = Policy(replaced(run, callback=None), plans)
            result = replaced(result, value=value, objective=value, reports=reports or None, paths=paths)
            return replaced(result, policy=policy, simulate=policy.simulate)
    except SolveError as error:
        cause = str(error)
    return replaced(result, warnings=[f"there is no policy, only the posterior: {cause}"] if cause else [])
