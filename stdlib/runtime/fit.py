"""The driver of fit."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Any

from .errors import SpecError
from .learning.fitting import fitted
from .learning.logs import Logs
from .learning.posterior import Posterior, believing
from .options import Rule
from .result import Result
from .run import Run


def _file(value: Any) -> str | os.PathLike[str]:
    if not isinstance(value, str | os.PathLike):
        raise ValueError("the path of a CSV file")
    return value


def _checked_later(value: Any) -> Any:
    return value


OPTIONS: dict[str, Rule] = {"states": _checked_later, "actions": _checked_later, "log": _file}


def solve(run: Run) -> Result:
    options = run.options
    run = replace(run, options={name: value for name, value in options.items() if name not in OPTIONS})
    if "states" in options or "actions" in options:  # they take the place of a log in the spec's solve line
        logs = Logs.of_arrays(run, options.get("states"), options.get("actions"))
    elif "log" in options:
        logs = Logs.of_file(run, options["log"])
    else:
        raise SpecError('fit needs logged episodes: give the options states and actions, or log = "episodes.csv"')
    posterior = Posterior(run, 1)
    run = believing(run, posterior.prior_mean)
    logs.add_to(run, posterior)
    result = fitted(run, posterior)
    return replace(result, warnings=logs.misfits(believing(run, posterior.mean()[0])) + result.warnings)
