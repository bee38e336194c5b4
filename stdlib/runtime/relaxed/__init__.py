"""The driver of relaxed."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from ..device import Paths
from ..errors import SolveError, located
from ..options import PATH_COUNT, Rule, positive, whole
from ..result import Estimate, Result
from ..rollouts import ESTIMATES, Moments, Rollouts
from ..run import Run
from .jumps import require_no_jumps
from .law import TRAINING, Engine, Journey, LawRollouts, Step
from .policy import Policy
from .references import outcome_table, reference_window
from .regression import nothing
from .sweeps import Samples, backward, forward
from .tuning import Tuner

OPTIONS: dict[str, Rule] = {
    "particles": whole(2, 10**5),
    "iterations": whole(0, 10**6),
    "step": positive,
    "eval_paths": PATH_COUNT,
}
_MOST_ITERATIONS, _PATIENCE = 30, 4
_SWEEP_BUDGET, _ESTIMATE_BUDGET = 2e10, 1e11  # arithmetic operations
_RELATIVE_ERROR = 1e-3
_HOT = 1e12  # a temperature at which the Gibbs law is the reference law
_BATCH = 1 << 14


@dataclass(frozen=True)
class _Trial:
    engine: Engine
    steps: list[Step]
    samples: Samples
    objectives: np.ndarray  # of each path, without the reference laws' constant

    @property
    def mean(self) -> float:
        """Paths that failed make a law worse than any under which fewer did."""
        failed = float((~np.isfinite(self.objectives)).mean())
        return 1e300 * failed if failed else float(self.objectives.mean())


def solve(run: Run) -> Result:
    entropy = float(run.call("settings")["entropy"])
    engine = Engine(run, _HOT, outcome_table(run), run.options.get("precision", "float64"))
    state = run.device.to_numpy(engine.start(Paths(1, run.seed, TRAINING)))
    centre, scale, constant = reference_window(run, state)
    effort = engine.shape.least_effort()
    effort = replace(effort, particles=run.options.get("particles", effort.particles))
    first = Step(nothing(run, len(state)), effort, centre, scale, np.eye(len(centre)))
    duration = run.dt * float(np.sum(float(run.call("settings")["discount"]) ** np.arange(run.steps)))
    best, history, converged = _iterate(Tuner(engine, centre, scale), first, entropy, duration)
    kept = replace(best.engine, run=replace(run, callback=None), precision="float64")
    rollouts = LawRollouts(kept.run, engine=kept, steps=best.steps)
    if run.facts["switching terms"]:
        recorded = rollouts.record(Paths(512, run.seed, TRAINING))
        require_no_jumps(run, recorded["recorded states"], recorded["recorded actions"])
    found, paths = _estimates(
        run, rollouts, entropy * duration * constant.mean if history else 0.0, bool(entropy and history)
    )
    value, objective = found.pop("path cost"), found.pop("path objective")
    objective = Estimate(objective.mean, math.hypot(objective.stderr, entropy * duration * constant.stderr))
    policy, sign = Policy(kept, best.steps), run.facts["sign"]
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
        baseline=_baseline(kept.run),
        reports={name.removeprefix("report "): each for name, each in found.items()} or None,
        converged=converged,
        history=np.array(records, dtype=[("iteration", int), ("value", float), ("paths", int)]),
        warnings=_warnings(best, objective, converged),
        policy=policy,
        simulate=rollouts.simulate,
        adjoint=policy.adjoint,
        q=policy.q,
    )


def _trial(engine: Engine, steps: list[Step], count: int, entropy: float) -> _Trial:
    samples, journey = forward(engine, steps, count)
    return _Trial(engine, steps, samples, journey.cost - journey.luck + (journey.entropy if entropy else 0))


def _iterate(
    tuner: Tuner, first: Step, entropy: float, duration: float
) -> tuple[_Trial, list[tuple[float, int]], bool]:
    """The best trial, each iteration's objective and paths, and whether the objective had stopped changing."""
    engine, run = tuner.engine, tuner.engine.run
    count, planned = run.options.get("paths", 1024), run.options.get("iterations")
    best = last = start = _trial(engine, [first] * run.steps, count, 0.0)
    samples, history, converged, stalled = start.samples, list[tuple[float, int]](), False, 0
    restart = restarted = False
    for done in range(_MOST_ITERATIONS if planned is None else planned):
        engine = replace(engine, temperature=entropy or _vanishing(best, duration))
        try:
            steps = backward(
                replace(tuner, engine=engine), start.samples.held() if restart else samples, first, kinks=not restart
            )
        except SolveError:
            if len(history) > 2 and best.mean < 1e200:
                break
            _require_finite(last, count)
            raise
        if not done and "paths" not in run.options:
            count = int(np.clip(_SWEEP_BUDGET / sum(map(engine.work, steps)) // 256 * 256, 512, 4096))
        last, before = _trial(engine, steps, count, entropy), last
        history.append((last.mean if last.mean < 1e200 else math.nan, count))
        run.tell("solving", (done + 1) / (planned or done + 3), done + 1, run.facts["sign"] * history[-1][0])
        slack = _slack(last, best) if done else math.inf
        converged = bool(done) and last.mean < 1e200 and abs(last.mean - before.mean) <= _slack(last, before)
        stalled = 0 if not done or last.mean < best.mean - slack else stalled + 1
        # Laws that fail badly have left the states that they were fitted on. Once, a quadratic about the start is
        # tried instead, which steadies an unstable system; after that, the next laws are fitted on those states too.
        failed = last.mean > best.mean + 100 * _slack(best, best) + (0 if done else start.objectives.std())
        if last.mean <= best.mean + slack:
            best, samples = last, last.samples
        else:
            samples, converged = samples if restart else samples.mixed(last.samples), False
        restart, restarted = failed and not (restart or restarted), restart or restarted
        if planned is None and (converged or stalled >= _PATIENCE):
            break
    if planned is None and not converged and best.mean < 1e200:
        # Iterations that wander about the best one are noise in the regression; those that stray far are a failure.
        gaps = np.sort([*(abs(value - best.mean) for value, _ in history), math.inf])
        if not gaps[1] < 100 * _slack(best, best):
            values = ", ".join(f"{run.facts['sign'] * value:.4g}" for value, _ in history[-6:])
            message = f"the iterations do not settle; their last objectives were {values}"
            hint = "unless the cost is unbounded, try more entropy, a basis that suits the value, or solve langevin"
            raise SolveError(located(run.facts["costs"][0], message, hint))
        converged = len(gaps) > 3 and gaps[2] < 25 * _slack(best, best)
    return best, history, bool(converged)


def _slack(a: _Trial, b: _Trial) -> float:
    """A difference between two objectives that is not worth another iteration."""
    if max(a.mean, b.mean) > 1e200:
        return 0.0
    # A large constant in the cost must not hide the part of it that actions change.
    size = min(abs(a.mean), 10 * max(step.fit.size for step in a.steps))
    return 2e-4 * size + min(float((a.objectives - b.objectives).std()) / len(a.objectives) ** 0.5, 1e-3 * size)


def _vanishing(trial: _Trial, duration: float) -> float:
    """With no entropy, a temperature whose cost is about a hundred-thousandth of the objective."""
    finite = trial.objectives[np.isfinite(trial.objectives)]
    size = float(np.median(np.abs(finite))) if finite.size else 0.0
    return 1e-5 * (size or 1) / duration / trial.engine.shape.size


def _require_finite(trial: _Trial, count: int) -> None:
    """If most paths fail, says where."""
    if np.isfinite(trial.objectives).mean() < 0.5:
        run, paths = trial.engine.run, Paths(min(count, 64), trial.engine.run.seed, TRAINING)
        rollouts = LawRollouts(run, engine=trial.engine, steps=trial.steps)
        rollouts.require_finite(rollouts.record(paths), paths)


def _estimates(run: Run, rollouts: LawRollouts, constant: float, charged: bool) -> tuple[dict[str, Estimate], int]:
    """The value, the objective and the reports on fresh paths, and the number of those."""
    engine, facts = rollouts.engine, run.facts
    assert engine
    names = [f"report {name}" for name, _, _ in facts["reports"]]
    moments = {name: Moments() for name in ("path cost", "path objective", *names)}
    random = facts["random"] or not facts["continuous"] or any(step.effort.moves for step in rollouts.steps)
    most = int(np.clip(_ESTIMATE_BUDGET / sum(map(engine.work, rollouts.steps)), 1024, 1 << 19))
    done, wanted = 0, run.options.get("eval_paths", min(2048, most)) if random else 1
    while done < wanted:
        journey = Journey(engine, paths := Paths(min(_BATCH, wanted - done), run.seed, ESTIMATES, done))
        for _ in journey.through(rollouts.steps):
            pass
        cost = journey.cost - journey.luck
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
        run.tell("estimating", done / wanted)
        if done == wanted and random and "eval_paths" not in run.options:
            looseness = {"path objective": 1, "path cost": 2}
            ratios = [
                np.nan_to_num(np.divide(e.stderr, looseness.get(n, 5) * _RELATIVE_ERROR * np.abs(e.mean))).max()
                for n, e in found.items()
            ]
            if (needed := done * min(max(ratios), 1e3) ** 2) > done:
                wanted = min(most, 1024 * math.ceil(1.1 * needed / 1024))
    return found, done


def _baseline(run: Run) -> Estimate | None:
    try:
        return Rollouts(run).estimates(run.options.get("eval_paths"), "float64", 1e9, lambda *_: math.inf)[0]
    except SolveError:
        return None


def _warnings(best: _Trial, objective: Estimate, converged: bool) -> list[str]:
    run, warnings = best.engine.run, []
    shortfall = run.dt * sum(step.shortfall for step in best.steps)
    if shortfall > 0.02 * abs(objective.mean) + 3 * objective.stderr:
        raise SolveError(
            "the law of actions is too sharp or has too many modes for a cloud to resolve: "
            f"the objective, {objective.mean:.4g}, could be out by {shortfall:.2g}; raise the entropy"
        )
    if shortfall > max(_RELATIVE_ERROR * abs(objective.mean), objective.stderr):
        warnings.append(f"clouds resolve the law of actions only roughly; the objective may be out by {shortfall:.2g}")
    if not converged:
        warnings.append("the objective had not settled; try more paths or more iterations")
    return warnings
