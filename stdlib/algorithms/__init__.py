"""The algorithms: each module in this package is one, under the module's name.

A module has `FEATURES`, those of `Problem.features` that it handles; `objection(problem)`, which says why a problem
does not suit it; `plan(problem, target)`; and its driver, `OPTIONS` and `solve(run)`. The driver is copied into the
generated code, so of ctlc it may use only `runtime/`, where the long ones live.
"""

from __future__ import annotations

import importlib
import pkgutil

from ctlc.compiler.problem import Problem

# Without a `solve` line, the first algorithm that suits the problem runs.
_PREFERRED = ("filter", "pege", "simulate", "langevin", "relaxed", "grad_lstd", "riccati", "policy_iteration")


def _rank(name: str) -> tuple[int, str]:
    return (*_PREFERRED, name).index(name), name


ALGORITHMS = {
    name: importlib.import_module(f"{__name__}.{name}")
    for name in sorted((module.name for module in pkgutil.iter_modules(__path__)), key=_rank)
}


def objection(name: str, problem: Problem) -> str | None:
    """Why an algorithm does not suit a problem, as a located message."""
    for feature, span in problem.features.items():
        if feature not in ALGORITHMS[name].FEATURES:
            able = [other for other, algorithm in ALGORITHMS.items() if feature in algorithm.FEATURES]
            hint = f"use solve {' or '.join(able)}" if able else "no algorithm of this version does"
            return span.describe(f"{name} does not handle {feature}", hint)
    return ALGORITHMS[name].objection(problem)
