"""lstd: the value function on a basis, by classical least-squares temporal differences."""

from __future__ import annotations

from ctlc.compiler.problem import Problem
from ctlc.compiler.program import Plan
from ctlc.compiler.target import Target
from ctlc.stdlib.endless.features import Features
from ctlc.stdlib.endless.stationary import Chain
from ctlc.stdlib.endless.traces import value_kernel
from ctlc.stdlib.endless.value_plan import value_objection, value_plan
from ctlc.stdlib.runtime.result import Result
from ctlc.stdlib.runtime.run import Run
from ctlc.stdlib.runtime.value import evaluation
from ctlc.stdlib.runtime.value.equations import ValueEquations

FEATURES: tuple[str, ...] = ()
OPTIONS = evaluation.OPTIONS


def objection(problem: Problem) -> str | None:
    return value_objection(problem, "lstd")


def plan(problem: Problem, target: Target) -> Plan:
    chain = Chain(problem)
    features = Features(problem, chain.x)
    return value_plan(chain, features, [value_kernel(chain, features)], on_gradients=False)


def solve(run: Run) -> Result:
    return evaluation.solve(run, ValueEquations)
