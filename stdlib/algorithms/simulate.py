"""simulate: the cost and reports of a problem with nothing left to choose."""

from __future__ import annotations

from ctlc.compiler.problem import Problem
from ctlc.compiler.program import Plan
from ctlc.compiler.target import Target
from ctlc.stdlib import closed_loop
from ctlc.stdlib.closed_loop import ClosedLoop
from ctlc.stdlib.rollout import finite_horizon_objection, forward_kernel, rollout_facts, rollout_functions

FEATURES = closed_loop.FEATURES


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
    return Plan([forward_kernel(loop, halving=True)], rollout_functions(loop), rollout_facts(loop))
