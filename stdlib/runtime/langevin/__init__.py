"""The driver of langevin."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ..bound import dual_bound
from ..earlier import AFRESH, behind
from ..errors import SolveError
from ..finite.estimates import final_estimates
from ..finite.rollouts import Rollouts
from ..finite.sensitivities import entries_of, missing_slope_warnings, param_names
from ..finite.step_bias import coarse_step_warnings, step_bias
from ..memory import require_room
from ..options import PATH_COUNT, Rule, one_of, positive, whole
from ..result import Estimate, Result
from ..run import Run
from . import euler
from .constraints import carry_multipliers, idle_penalties
from .envelope import sensitivities_of_optimum
from .heat import Heat
from .network import LIMIT, lend_feedback
from .references import References
from .resume import keep_unless_beaten
from .search import Search, changed
from .start import begin
from .strategy import optimise

OPTIONS: dict[str, Rule] = {
    "particles": whole(1, 10**6),
    "iterations": whole(0, 10**8),
    "knots": whole(1, 10**9),
    "scheme": one_of("auto", "euler"),
    "step": positive,
    "eval_paths": PATH_COUNT,
    "sensitivities": param_names,
    "bound_paths": whole(0, 10**5),
}
_LIMITS = (math.inf, 8.0, 4.0)  # deviations beyond which the policy stops following a state
_RELATIVE_ERROR = 1.5e-4
_ESTIMATE_BUDGET = 3e10  # arithmetic operations


def solve(run: Run, start: Result | None = None) -> Result:
    entries_of(run)
    require_room(256 * run.steps)  # a record of some hundred paths
    if run.options.get("scheme") == "euler":
        run = replace(run, options={"iterations": euler.ITERATIONS, **run.options})
    rng = np.random.default_rng(run.seed)
    references = References(run, rng)
    search = begin(run, references, rng, behind(start.simulate) if start else None)
    heat = Heat(search.point, references) if run.call("settings")["entropy"] else None
    if start and search.resumed and start.multipliers is not None:
        carry_multipliers(search, behind(start.simulate).run, start.multipliers)
    first, multipliers = search.point, optimise(search, heat)
    if search.resumed and not heat and multipliers is None:
        keep_unless_beaten(search, first)
    if run.facts["network"] and run.facts["random"]:
        lend_feedback(search)
    result = _result(search, heat, multipliers)
    if start and not search.resumed:
        result.warnings.append(AFRESH)
    return result


def _result(search: Search, heat: Heat | None, multipliers: np.ndarray | None) -> Result:
    run, point = replace(search.run, callback=None), changed(search.point, idle_penalties(search.run))
    facts, given = run.facts, run.options.get("eval_paths")

    def target(name: str, estimate: Estimate) -> float:
        if name != "path cost":
            return 10 * _RELATIVE_ERROR * np.abs(estimate.mean)
        return min(_RELATIVE_ERROR * abs(estimate.mean), 5e-3 * (search.gain + search.spread), 1e-2 * search.spread)

    failures = []
    for limit in _LIMITS if facts["network"] and facts["random"] else _LIMITS[:1]:
        point = changed(point, {LIMIT: np.array(limit)})
        try:
            found = final_estimates(point, given, "float64", _ESTIMATE_BUDGET, target)
            break
        except SolveError as error:
            failures.append(error)
    else:
        raise failures[0]
    value = found.value
    # Paths too rare for the search to have met may cost more than all the rest.
    if value.stderr > max(search.spread, abs(search.value) / 10) and not (facts["law"] or given):
        search.converged = False
    charge = heat.charge(point) if heat else Estimate(0.0, 0.0)
    history = np.array(
        [(n, facts["sign"] * float(cost), count) for n, (cost, count) in enumerate(search.history, 1)],
        dtype=[("iteration", int), ("value", float), ("paths", int)],
    )
    kept = replace(point, run=run)
    lagrangian = changed(kept, {name: search.point.buffers[name] for name in idle_penalties(run)})
    bias = step_bias(lagrangian, found.plain_paths)
    slopes = sensitivities_of_optimum(lagrangian, found.plain_paths, solve)
    warnings = found.warnings + coarse_step_warnings(bias, value, run.steps) + missing_slope_warnings(slopes)
    if run.watch.stopped and multipliers is not None and not search.converged:
        warnings.append("the search was stopped before it had converged, so the constraints may not hold")
    return Result(
        "langevin",
        run.seed,
        maximise=facts["sign"] < 0,
        paths=found.paths,
        step_bias=bias,
        sensitivities=slopes,
        value=value,
        objective=Estimate(value.mean + facts["sign"] * charge.mean, math.hypot(value.stderr, charge.stderr)),
        baseline=run.watch.extra("baseline", lambda: _baseline(kept, given)) if facts["controls"] else None,
        bound=run.watch.extra("bound", lambda: dual_bound(kept.run, kept.policy, value)) if "bound" in facts else None,
        multipliers=multipliers,
        reports=found.reports or None,
        learned={name: point.buffers[name].copy() for name, _, _ in facts["learned"]} or None,
        particles={name: point.buffers[name].copy() for name, _, _ in facts["weights"]} or None,
        converged=bool(search.converged),
        history=history,
        warnings=warnings if search.converged or run.watch.stopped else [_not_converged(search), *warnings],
        policy=kept.in_large_crowd().policy if facts["controls"] else None,
        simulate=kept.simulate,
    )


def _baseline(point: Rollouts, paths: int | None) -> Estimate | None:
    """The value with the feasible control nearest zero, if that is finite."""
    idle = replace(point, sizes={**point.sizes, "baseline": 1, "neurons": 0})
    try:
        return idle.estimates(paths, "float64", _ESTIMATE_BUDGET / 10, lambda _, found: 1e-3 * abs(found.mean))[0]
    except SolveError:
        return None


def _not_converged(search: Search) -> str:
    done = len(search.history)
    return f"the search had not converged after {done} iterations; try the option iterations = {max(4 * done, 1000)}"
