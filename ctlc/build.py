"""The compiler's stages, from a checked problem to the text of a solver."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from ctlc.compiler.decision_code import decisions_source
from ctlc.compiler.driver_code import driver_source
from ctlc.compiler.hoisting import hoist
from ctlc.compiler.model_code import algorithm_source, model_data, model_source
from ctlc.compiler.problem import Problem
from ctlc.compiler.target import Target
from ctlc.dsl.errors import suggestion
from ctlc.stdlib.algorithms import ALGORITHMS, objection
from ctlc.stdlib.decision import decisions
from ctlc.stdlib.runtime.errors import SpecError
from ctlc.stdlib.runtime.model import Model, unknown
from ctlc.stdlib.runtime.solver import checked_options


@dataclass(frozen=True)
class Sources:
    """What is generated for one algorithm."""

    algorithm: str  # the text of algorithm.py
    driver: str  # and of driver.py
    decisions: str  # and of decisions.py
    kernels: dict[str, str]  # texts by file name; no param's value is in them


def generate_model(problem: Problem, root: str) -> str:
    """The text of model.py, which imports ctlc's run time from under `root`."""
    return model_source(problem, _default_algorithm(problem), root)


def generate_algorithm(problem: Problem, name: str, target: Target, root: str) -> Sources:
    _require_suited(problem, name)
    plan = ALGORITHMS[name].plan(problem, target)
    launched, deciding = (list(map(hoist, kernels)) for kernels in (plan.kernels, decisions(problem, plan)))
    plan = replace(plan, functions=[*plan.functions, *(inputs for _, inputs in launched + deciding)])
    return Sources(
        algorithm_source(name, plan, root),
        driver_source(ALGORITHMS[name], root),
        decisions_source([kernel for kernel, _ in deciding], root),
        dict(target.emit([kernel for kernel, _ in launched], root)),
    )


def model_of(problem: Problem) -> Model:
    """The params, conditions and solve lines, with nothing stored. It has no default algorithm."""
    scope: dict[str, Any] = {}
    exec(model_source(problem, "", "ctlc"), scope)
    return scope["MODEL"]


def verify(problem: Problem) -> None:
    """Raises the SpecError that solving with the spec's own params and options would, and compiles no kernel."""
    for solve in problem.solves:
        if solve.algorithm not in ALGORITHMS:
            hint = suggestion(solve.algorithm, ALGORITHMS, f"this version has {', '.join(ALGORITHMS)}")
            raise solve.span.error(f"there is no algorithm called {solve.algorithm}", hint)
    _default_algorithm(problem)
    model = model_of(problem)
    values = model.resolve(model_data(problem), {})
    for line in model.solves:
        _require_suited(problem, line.algorithm)
        if line.options:
            checked_options(line.algorithm, ALGORITHMS[line.algorithm].OPTIONS, line, values, {})


def _require_suited(problem: Problem, name: str) -> None:
    if name not in ALGORITHMS:
        raise SpecError(unknown("algorithm", name, ALGORITHMS))
    if reason := objection(name, problem):
        raise SpecError(reason)


def _default_algorithm(problem: Problem) -> str:
    if problem.solves:
        return problem.solves[0].algorithm
    if suited := next((name for name in ALGORITHMS if objection(name, problem) is None), None):
        return suited
    # Nothing suits. The most useful reason is that of the algorithm made for this kind of problem.
    finite, choosing = problem.steps is not None, bool(problem.open_choices())
    kinds = {
        "filter": problem.observations,
        "pege": problem.unknowns,
        "policy_iteration": choosing and not finite,
        "grad_lstd": not finite,
        "relaxed": problem.action_references,
        "langevin": choosing,
    }
    nearest = next((name for name, fits in kinds.items() if fits and name in ALGORITHMS), "simulate")
    raise SpecError(objection(nearest, problem))
