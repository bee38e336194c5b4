"""grad_lstd: the value function on a basis, by least squares on its gradient (differential LSTD)."""

from __future__ import annotations

from ctlc.compiler.problem import Problem
from ctlc.compiler.program import Plan
from ctlc.compiler.target import Target
from ctlc.stdlib.endless.features import Features
from ctlc.stdlib.endless.stationary import Chain, probe_kernel
from ctlc.stdlib.endless.traces import adjoint_kernel, trace_kernel
from ctlc.stdlib.endless.value_plan import value_objection, value_plan
from ctlc.stdlib.runtime.result import Result
from ctlc.stdlib.runtime.run import Run
from ctlc.stdlib.runtime.value import evaluation
from ctlc.stdlib.runtime.value.gradients import AdjointEquations, TraceEquations

FEATURES: tuple[str, ...] = ()
OPTIONS = evaluation.OPTIONS


def objection(problem: Problem) -> str | None:
    return value_objection(problem, "grad_lstd")


def plan(problem: Problem, target: Target) -> Plan:
    chain = Chain(problem)
    features = Features(problem, chain.x)
    kernels = [probe_kernel(chain), adjoint_kernel(chain, features), trace_kernel(chain, features)]
    return value_plan(chain, features, kernels, on_gradients=True)


def solve(run: Run) -> Result:
    return evaluation.solve(run, AdjointEquations if run.options.get("trace", 1) == 1 else TraceEquations)
