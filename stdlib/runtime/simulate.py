"""The driver of simulate."""

from __future__ import annotations

import numpy as np

from .law import rollouts_of
from .options import Rule
from .result import Result
from .run import Run
from .sensitivities import entries_of, missing_slope_warnings, param_names, sensitivities
from .step_bias import coarse_step_warnings, step_bias

OPTIONS: dict[str, Rule] = {"sensitivities": param_names}
_RELATIVE_ERROR = 1e-3
_BUDGET = 2e10  # arithmetic operations: about a second


def solve(run: Run) -> Result:
    entries_of(run)
    rollouts, facts = rollouts_of(run), run.facts
    value, reports, paths = rollouts.estimates(
        run.options.get("paths"),
        run.options.get("precision", "float64"),
        _BUDGET,
        lambda _, estimate: _RELATIVE_ERROR * np.abs(estimate.mean),
    )
    bias, slopes = step_bias(rollouts, paths), sensitivities(rollouts, paths)
    return Result(
        "simulate",
        run.seed,
        maximise=facts["sign"] < 0,
        paths=paths,
        value=value if facts["costs"] else None,
        objective=value if facts["costs"] else None,
        step_bias=bias,
        sensitivities=slopes,
        warnings=coarse_step_warnings(bias, value, run.steps) + missing_slope_warnings(slopes),
        reports=reports or None,
        policy=rollouts.in_large_crowd().policy if facts["controls"] else None,
        simulate=rollouts.simulate,
    )
