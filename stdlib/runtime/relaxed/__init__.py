"""The driver of relaxed."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ..device import Paths
from ..earlier import AFRESH, behind
from ..errors import SolveError, SpecError
from ..finite.rollouts import ESTIMATES, Moments, Rollouts
from ..finite.step_bias import coarse_step_warnings, step_bias
from ..memory import require_room
from ..numerics.blas import one_blas_thread
from ..options import PATH_COUNT, Rule, positive, whole
from ..result import Estimate, Result
from ..run import Run
from .jumps import require_no_jumps
from .law import TRAINING, Engine, Journey, LawRollouts, PairedRollouts, Step
from .policy import Policy
from .references import outcome_table, reach, reference_window
from .regression import nothing
from .search import Search, Trial
from .tuning import Tuner

OPTIONS: dict[str, Rule] = {
    "particles": whole(2, 10**5),
    "iterations": whole(0, 10**6),
    "step": positive,
    "eval_paths": PATH_COUNT,
}
_ESTIMATE_BUDGET = 1e11  # arithmetic operations
_RELATIVE_ERROR = 1e-3
_HOT = 1e12  # a temperature at which the Gibbs law is the reference law
_BATCH = 1 << 14


@one_blas_thread(with_scipy=True)
def solve(run: Run, start: Result | None = None) -> Result:
    require_room(256 * run.steps)  # a record of some hundred paths
    entropy = float(run.call("settings")["entropy"])
    engine = Engine(run, _HOT, outcome_table(run), run.options.get("precision", "float64"))
    state = run.device.to_numpy(engine.start(Paths(1, run.seed, TRAINING)))
    if run.options.get("paths", math.inf) <= len(state):
        raise SpecError(f"relaxed fits the value to its paths, so here it needs at least {len(state) + 1} of them")
    centre, scale, constant = reference_window(run, state)
    effort = engine.shape.least_effort()
    effort = replace(effort, particles=run.options.get("particles", effort.particles))
    first = Step(nothing(run, len(state)), effort, centre, scale, np.eye(len(centre)))
    duration = run.dt * float(np.sum(float(run.call("settings")["discount"]) ** np.arange(run.steps)))
    search = Search(Tuner(engine, centre, scale), first, entropy, duration, reach(run, state, centre, scale))
    afresh, converged = start is not None and not search.resume(behind(start.simulate)), False
    with run.watch.abandoned_when(lambda: search.begun and run.watch.stopping()):
        converged = search.run()
    best, history = search.best, search.history
    kept = replace(best.engine, run=replace(run, callback=None), precision="float64")
    rollouts = LawRollouts(kept.run, engine=kept, steps=best.steps)
    if run.facts["switching terms"]:
        recorded = rollouts.record(Paths(512, run.seed, TRAINING))
        require_no_jumps(run, recorded["recorded states"], recorded["recorded actions"])
    found, paths = _estimates(
        run, rollouts, entropy * duration * constant.mean if search.begun else 0.0, bool(entropy and search.begun)
    )
    value, objective = found.pop("path cost"), found.pop("path objective")
    objective = Estimate(objective.mean, math.hypot(objective.stderr, entropy * duration * constant.stderr))
    # A cloud costs far more than a plain step, so this gets a smaller share of the paths.
    bias = step_bias(PairedRollouts(kept.run, engine=kept, steps=best.steps), paths // 8)
    policy, sign = Policy(kept, best.steps, run.facts["quick"]), run.facts["sign"]
    records = [
        (n, sign * (each + entropy * duration * constant.mean), count) for n, (each, count) in enumerate(history, 1)
    ]
    return Result(
        "relaxed",
        run.seed,
        maximise=sign < 0,
        paths=paths,
        value=value,
        objective=objective,
        step_bias=bias,
        baseline=run.watch.extra("baseline", lambda: _baseline(kept.run)),
        reports={name.removeprefix("report "): each for name, each in found.items()} or None,
        converged=converged,
        history=np.array(records, dtype=[("iteration", int), ("value", float), ("paths", int)]),
        warnings=_warnings(best, objective, converged)
        + coarse_step_warnings(bias, value, run.steps)
        + [AFRESH] * afresh,
        policy=policy,
        simulate=rollouts.simulate,
        adjoint=policy.adjoint,
        q=policy.q,
    )


def _estimates(run: Run, rollouts: LawRollouts, constant: float, charged: bool) -> tuple[dict[str, Estimate], int]:
    """The value, the objective and the reports on fresh paths, and the number of those."""
    engine, facts = rollouts.engine, run.facts
    assert engine
    names = [f"report {name}" for name, _, _ in facts["reports"]]
    moments = {name: Moments() for name in ("path cost", "path objective", *names)}
    random = facts["random"] or not facts["continuous"] or any(step.effort.moves for step in rollouts.steps)
    most = int(np.clip(_ESTIMATE_BUDGET / sum(map(engine.work, rollouts.steps)), 1024, 1 << 19))
    done, wanted = 0, run.options.get("eval_paths", min(2048, most)) if random else 1
    # Small enough that Ctrl-C is noticed soon.
    batch = int(np.clip(_ESTIMATE_BUDGET / 16 / sum(map(engine.work, rollouts.steps)) // 1024 * 1024, 2048, _BATCH))
    for _, count in run.watch.portions(0, 2**62, batch):
        journey = Journey(engine, paths := Paths(min(count, wanted - done), run.seed, ESTIMATES, done))
        for _ in journey.through(rollouts.steps):
            pass
        cost = journey.steadied()
        outputs = {name: journey.last[name] for name in names} | {"path cost": cost}
        outputs["path objective"] = cost + journey.entropy + constant if charged else cost
        if not all(np.isfinite(each).all() for each in (*outputs.values(), journey.last["all states"])):
            rollouts.require_finite(rollouts.record(paths), paths)
            raise SolveError(
                "the law of actions is undefined on some paths; the cost or the dynamics are not finite there"
            )
        for name, each in moments.items():
            each.add(outputs[name])
        done += paths.count
        found = {name: each.estimate(random, 1 if name in names else facts["sign"]) for name, each in moments.items()}
        if run.tell("estimating", done / wanted) and run.watch.stopping():
            break
        if done == wanted and random and "eval_paths" not in run.options:
            looseness = {"path objective": 1, "path cost": 2}
            ratios = [
                np.nan_to_num(np.divide(e.stderr, looseness.get(n, 5) * _RELATIVE_ERROR * np.abs(e.mean))).max()
                for n, e in found.items()
            ]
            if (needed := done * min(max(ratios), 1e3) ** 2) > done:
                wanted = min(most, 1024 * math.ceil(1.1 * needed / 1024))
        if done >= wanted:
            break
    return found, done


def _baseline(run: Run) -> Estimate | None:
    try:
        return Rollouts(run).estimates(run.options.get("eval_paths"), "float64", 1e9, lambda *_: math.inf)[0]
    except SolveError:
        return None


def _warnings(best: Trial, objective: Estimate, converged: bool) -> list[str]:
    run, warnings = best.engine.run, []
    shortfall = run.dt * sum(step.shortfall for step in best.steps)
    if shortfall > 0.02 * abs(objective.mean) + 3 * objective.stderr:
        raise SolveError(
            "the law of actions is too sharp or has too many modes for a cloud to resolve: "
            f"the objective, {objective.mean:.4g}, could be out by {shortfall:.2g}; raise the entropy"
        )
    if shortfall > max(_RELATIVE_ERROR * abs(objective.mean), objective.stderr):
        warnings.append(f"clouds resolve the law of actions only roughly; the objective may be out by {shortfall:.2g}")
    if not (converged or run.watch.stopped):
        warnings.append("the objective had not settled; try more paths or more iterations")
    return warnings
