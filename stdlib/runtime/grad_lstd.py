"""The driver of grad_lstd."""

from __future__ import annotations

from .result import Result
from .run import Run
from .value import evaluation
from .value.equations import GradientEquations

OPTIONS = evaluation.OPTIONS


def solve(run: Run) -> Result:
    return evaluation.solve(run, GradientEquations)
