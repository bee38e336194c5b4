"""The driver of simulate."""

from __future__ import annotations

import numpy as np

from .law import rollouts_of
from .options import Rule
from .result import Result
from .run import Run

OPTIONS: dict[str, Rule] = {}
_RELATIVE_ERROR = 1e-3
_BUDGET = 2e10  # arithmetic operations: about a second


def solve(run: Run) -> Result:
    rollouts, facts = rollouts_of(run), run.facts
    value, reports, paths = rollouts.estimates(
        run.options.get("paths"),
        run.options.get("precision", "float64"),
        _BUDGET,
        lambda _, estimate: _RELATIVE_ERROR * np.abs(estimate.mean),
    )
    return Result(
        "simulate",
        run.seed,
        maximise=facts["sign"] < 0,
        paths=paths,
        value=value if facts["costs"] else None,
        objective=value if facts["costs"] else None,
        reports=reports or None,
        policy=rollouts.in_large_crowd().policy if facts["controls"] else None,
        simulate=rollouts.simulate,
    )
