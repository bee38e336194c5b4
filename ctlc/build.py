"""The compiler's stages, from a checked problem to the text of a solver."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ctlc.compiler.hoisting import hoist
from ctlc.compiler.model_code import model_data, model_source
from ctlc.compiler.problem import Problem
from ctlc.compiler.program import Kernel
from ctlc.compiler.target import Target
from ctlc.dsl.errors import suggestion
from ctlc.stdlib.algorithms import ALGORITHMS, objection
from ctlc.stdlib.runtime.solver import checked_options, chosen_algorithm


@dataclass(frozen=True)
class Sources:
    model: str  # the text of model.py
    data: dict[str, np.ndarray]
    kernels: dict[str, str]  # texts by file name; no param's value is in them
    algorithms: list[str]  # those that suit the problem


def generate(problem: Problem, target: Target, root: str) -> Sources:
    """The solver for every algorithm that suits a problem. It imports ctlc's run time from under `root`."""
    objections = _objections(problem)
    plans, kernels = {}, dict[str, Kernel]()
    for name in (name for name, reason in objections.items() if reason is None):
        plan = ALGORITHMS[name].plan(problem, target)
        hoisted = [hoist(kernel) for kernel in plan.kernels]
        kernels |= {kernel.name: kernel for kernel, _ in hoisted}
        plans[name] = replace(plan, functions=[*plan.functions, *(inputs for _, inputs in hoisted)])
    model = model_source(problem, plans, objections, root)
    return Sources(model, model_data(problem), dict(target.emit(list(kernels.values()), root)), list(plans))


def verify(problem: Problem) -> None:
    """Raises the SpecError that solving with the spec's own params and options would, and compiles no kernel."""
    scope: dict[str, Any] = {}
    exec(model_source(problem, {}, _objections(problem), "ctlc"), scope)
    model = scope["MODEL"]
    values = model.resolve(model_data(problem), {})
    for line in model.solves:
        checked_options(chosen_algorithm(model, line.algorithm), line, values, {})
    chosen_algorithm(model, None)


def _objections(problem: Problem) -> dict[str, str | None]:
    for solve in problem.solves:
        if solve.algorithm not in ALGORITHMS:
            hint = suggestion(solve.algorithm, ALGORITHMS, f"this version has {', '.join(ALGORITHMS)}")
            raise solve.span.error(f"there is no algorithm called {solve.algorithm}", hint)
    return {name: objection(name, problem) for name in ALGORITHMS}
