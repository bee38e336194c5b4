"""fit: the posterior of unknown params from logged episodes, and its greedy policy."""

import os
from typing import Any

from ctlc.stdlib.learning import FEATURES, plan
from ctlc.stdlib.learning import posterior_objection as objection
from ctlc.stdlib.runtime.errors import SpecError
from ctlc.stdlib.runtime.learning.evidence import add_logs, misfits
from ctlc.stdlib.runtime.learning.fitting import fitted
from ctlc.stdlib.runtime.learning.logs import Logs
from ctlc.stdlib.runtime.learning.posterior import Posterior, believing
from ctlc.stdlib.runtime.options import Rule
from ctlc.stdlib.runtime.result import Result, replaced
from ctlc.stdlib.runtime.run import Run

__all__ = ["FEATURES", "objection", "plan"]


def _file(value: Any) -> str | os.PathLike[str]:
    if not isinstance(value, str | os.PathLike):
        raise ValueError("the path of a CSV file")
    return value


def _checked_later(value: Any) -> Any:
    return value


OPTIONS: dict[str, Rule] = {"states": _checked_later, "actions": _checked_later, "log": _file}


def solve(run: Run) -> Result:
    options = run.options
    run = replaced(run, options={name: value for name, value in options.items() if name not in OPTIONS})
    if "states" in options or "actions" in options:  # they take the place of a log in the spec's solve line
        logs = Logs.of_arrays(run, options.get("states"), options.get("actions"))
    elif "log" in options:
        logs = Logs.of_file(run, options["log"])
    else:
        raise SpecError('fit needs logged episodes: give the options states and actions, or log = "episodes.csv"')
    posterior = Posterior(run, 1)
    run = believing(run, posterior.prior_mean)
    found = add_logs(run, logs, posterior)
    mean = posterior.mean()[0]
    warnings, result = misfits(run, logs, found, posterior, mean), fitted(run, posterior, mean)
    return replaced(result, warnings=warnings + result.warnings)
