"""simulate: the cost and reports of a problem with nothing left to choose."""

from __future__ import annotations

import numpy as np

from ctlc.compiler.problem import Problem
from ctlc.compiler.program import Plan
from ctlc.compiler.target import Target
from ctlc.stdlib.finite import closed_loop
from ctlc.stdlib.finite.closed_loop import ClosedLoop
from ctlc.stdlib.finite.rollout import finite_horizon_objection, forward_kernel, rollout_facts, rollout_functions
from ctlc.stdlib.finite.steadying import with_steadying
from ctlc.stdlib.runtime.finite.estimates import final_estimates
from ctlc.stdlib.runtime.finite.law import rollouts_of
from ctlc.stdlib.runtime.finite.sensitivities import entries_of, missing_slope_warnings, param_names, sensitivities
from ctlc.stdlib.runtime.finite.step_bias import coarse_step_warnings, step_bias
from ctlc.stdlib.runtime.options import Rule
from ctlc.stdlib.runtime.result import Result
from ctlc.stdlib.runtime.run import Run

FEATURES = closed_loop.FEATURES
OPTIONS: dict[str, Rule] = {"sensitivities": param_names}
_RELATIVE_ERROR = 1e-3
_BUDGET = 2e10  # arithmetic operations: about a second


def objection(problem: Problem) -> str | None:
    if open_choices := problem.open_choices():
        return open_choices[0].span.describe(
            f"simulate has no value for {open_choices[0].buffer.name}, which is still to be chosen",
            "use solve langevin, or fix it with a policy line or a param",
        )
    if problem.entropy_span:
        return problem.entropy_span.describe("there is no law here for entropy to apply to", "remove this line")
    return finite_horizon_objection(problem, "simulate")


def plan(problem: Problem, target: Target) -> Plan:
    loop = ClosedLoop(problem)
    return with_steadying(
        loop, Plan([forward_kernel(loop, halving=True)], rollout_functions(loop), rollout_facts(loop))
    )


def solve(run: Run) -> Result:
    entries_of(run)
    rollouts, facts = rollouts_of(run), run.facts
    found = final_estimates(
        rollouts,
        run.options.get("paths"),
        run.options.get("precision", "float64"),
        _BUDGET,
        lambda _, estimate: _RELATIVE_ERROR * np.abs(estimate.mean),
    )
    value, bias, slopes = (
        found.value,
        step_bias(rollouts, found.plain_paths),
        sensitivities(rollouts, found.plain_paths),
    )
    return Result(
        "simulate",
        run.seed,
        maximise=facts["sign"] < 0,
        paths=found.paths,
        value=value if facts["costs"] else None,
        objective=value if facts["costs"] else None,
        step_bias=bias,
        sensitivities=slopes,
        warnings=found.warnings + coarse_step_warnings(bias, value, run.steps) + missing_slope_warnings(slopes),
        reports=found.reports or None,
        policy=rollouts.in_large_crowd().policy if facts["controls"] else None,
        simulate=rollouts.simulate,
    )
