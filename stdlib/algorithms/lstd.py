"""lstd: the value function on a basis, by classical least-squares temporal differences."""

from __future__ import annotations

from ctlc.compiler.problem import Problem
from ctlc.compiler.program import Plan
from ctlc.compiler.target import Target
from ctlc.stdlib.features import Features
from ctlc.stdlib.stationary import Chain
from ctlc.stdlib.value_plan import value_objection, value_plan

FEATURES: tuple[str, ...] = ()


def objection(problem: Problem) -> str | None:
    return value_objection(problem, "lstd")


def plan(problem: Problem, target: Target) -> Plan:
    chain = Chain(problem)
    return value_plan(chain, Features(problem, chain.x), on_gradients=False)
