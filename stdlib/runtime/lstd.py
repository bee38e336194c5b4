"""The driver of lstd."""

from __future__ import annotations

from .result import Result
from .run import Run
from .value import evaluation
from .value.equations import ValueEquations

OPTIONS = evaluation.OPTIONS


def solve(run: Run) -> Result:
    return evaluation.solve(run, ValueEquations)
