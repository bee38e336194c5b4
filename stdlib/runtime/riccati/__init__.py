"""The driver of riccati."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import SolveError, located
from ..finite.rollouts import Rollouts
from ..finite.step_bias import coarse_step_warnings
from ..memory import path_width, require_room
from ..numerics.blas import one_blas_thread
from ..options import Rule
from ..result import Estimate, Result, replaced
from ..run import Run
from . import stationary, sweeps
from .halving import Halving, is_helped
from .matrices import Matrices
from .policy import Endless, Policy, Quadratic, square_root
from .recursions import Feedback, Stage, Unbounded, are_finite, improve
from .refinement import refined

OPTIONS: dict[str, Rule] = {}
_REPORT_BUDGET = 2e10  # arithmetic operations
_MOST_CANCELLED = 1e7  # times the value, which leaves it about eight digits
_MOST_SHOWN_STEPS, _MOST_SETTLING_STEPS = 2000, 10**6


def solve(run: Run) -> Result:
    result = Result("riccati", run.seed, maximise=run.facts["sign"] < 0)
    with one_blas_thread() if is_helped(run) else contextlib.nullcontext():
        matrices = Matrices(replaced(run, callback=None))
        return _finite(matrices, result) if run.facts["finite"] else _endless(matrices, result)


def _finite(matrices: Matrices, result: Result) -> Result:
    require_room(4 * matrices.run.steps * path_width(matrices.run.facts) ** 2)  # a gain for each step
    run, blocks, feedback = matrices.run, matrices.blocks(), _idle(matrices, matrices.run.steps)
    best = plain = idle = terminal = matrices.terminal()
    largest = abs(np.vdot(terminal, matrices.initial_moments))  # of the terms that make up the value
    with Halving(matrices, feedback, terminal) if run.facts["halves"] else contextlib.nullcontext() as halving:
        for steps in reversed(blocks):
            stage = matrices.stages(steps)
            for piece in reversed(halving.pieces(steps) if halving else [steps]):
                own = feedback[piece.start : piece.stop]
                found = sweeps.optimise(stage, best, own)
                best = _step_by_step(run, stage, best, piece, own) if found is None else found
                if halving:
                    halving.follow(piece)
            plain = sweeps.evaluate(stage, feedback, plain, steps) if stage.heat else best
            idle = sweeps.coast(stage, idle, len(steps))
            largest += len(steps) * max(map(abs, stage.cost[..., 0, 0].flat))
            run.watch.check()
        value, fine, blur = _at_start(matrices, plain), halving.form() if halving else None, 0.0
    if largest > _MOST_CANCELLED * abs(value.mean):
        best, plain = refined(matrices, feedback, largest)
        value, blur = _at_start(matrices, plain), 1e-13 * largest
        if halving:
            with Halving(matrices, feedback, terminal) as halving:
                for steps in reversed(blocks):
                    halving.follow(steps)
                fine = halving.form()
    bias = _at_start(matrices, fine - plain) if fine is not None and are_finite(fine) else None
    bias = bias if bias and abs(bias.mean) >= blur else None
    policy = Policy.of(matrices, feedback)
    rollouts = policy.rollouts(run)

    def final_moments() -> np.ndarray:
        moments = matrices.initial_moments
        for steps in blocks:
            moments = sweeps.advance(matrices.stages(steps), feedback[steps.start : steps.stop], moments)
        return moments

    reports, paths = _reports(matrices, final_moments if matrices.starts is None else None, lambda: rollouts)
    return replaced(
        result,
        paths=paths,
        value=value,
        step_bias=bias,
        warnings=coarse_step_warnings(bias, value, run.steps),
        objective=_at_start(matrices, best),
        baseline=_at_start(matrices, idle) if are_finite(idle) else None,
        reports=reports,
        policy=policy,
        simulate=rollouts.simulate,
    )


def _step_by_step(run: Run, stage: Stage, value: np.ndarray, steps: range, found: Feedback) -> np.ndarray:
    """Slower than `sweeps.optimise`, but it takes free actions, and finds the time at which a problem fails."""
    for n, step in reversed(list(enumerate(steps))):
        try:
            value, feedback = improve(stage[n], value)
        except Unbounded:
            raise _unbounded(run, f" at t = {step * run.dt:g}") from None
        if not np.abs(value).max() < sweeps.LARGEST:
            hint = "a state that no control reaches grows too fast; shorten the horizon or check the dynamics"
            raise SolveError(located(run.facts["horizon"], f"the cost overflows from t = {step * run.dt:g}", hint))
        found.gain[n], found.covariance[n] = feedback.gain, feedback.covariance
    return value


def _endless(matrices: Matrices, result: Result) -> Result:
    run, stage = matrices.run, matrices.stage(0)
    dt = run.dt if run.facts["stepped"] else 1.0

    def without_entropy(stage: Stage) -> stationary.Stationary:
        return stationary.evaluate(stage, stationary.optimal(stage).feedback)

    def idle(stage: Stage) -> stationary.Stationary:
        return stationary.evaluate(stage, _idle(matrices, 1)[0])

    try:
        best = stationary.optimal(stage)
        plain = stationary.evaluate(stage, best.feedback) if stage.heat else best
        objective = _estimate(matrices, best, stationary.optimal)
        value = _estimate(matrices, plain, without_entropy) if stage.heat else objective
    except Unbounded:
        raise _unbounded(run, "") from None
    except stationary.Unstable:
        message = "the system is not stabilisable: under every policy, a state that the cost depends on fails to settle"
        hint = "let a control reach that state, lessen the noise that multiplies it, discount more, or end the horizon"
        raise SolveError(located(run.facts["horizon"], message, hint)) from None
    with contextlib.suppress(stationary.Unstable):
        result = replaced(result, baseline=_estimate(matrices, idle(stage), idle))
    policy, rates = Policy.of(matrices, best.feedback[None]), stationary.rates(stage, best.feedback)
    step = 0.01 / (np.abs(rates).max() or 1) if stage.instant else 1.0
    settling = 1 / (step * min(-rates.real[rates.real < 0], default=0.1))
    endless = Endless(policy, run, int(np.clip(5 * settling, 20, _MOST_SHOWN_STEPS)), step if stage.instant else dt)
    try:
        moments = stationary.moments(stage, best.feedback) if run.facts["reports"] else matrices.initial_moments
    except stationary.Unstable:
        message = "a report is a mean under the stationary law, and the best policy leaves the states without one"
        raise SolveError(located(run.facts["reports"][0][2], message, "remove the report")) from None

    def settled() -> Rollouts:
        if (steps := math.ceil(12 * settling)) > _MOST_SETTLING_STEPS:
            message = "the states settle too slowly to simulate a report that is not quadratic"
            raise SolveError(located(run.facts["horizon"], message, "remove it, or give a longer step"))
        return endless.rollouts(steps)

    reports, paths = _reports(matrices, lambda: moments, settled)
    warnings = [f"reports that are not quadratic were simulated with a step of {step:.3g}"] * bool(
        paths and stage.instant
    )
    h = Quadratic(run, matrices.centre, run.facts["sign"] * best.value)
    result = replaced(result, paths=paths, value=value, objective=objective, reports=reports)
    return replaced(result, warnings=warnings, policy=policy, simulate=endless.simulate, h=h.values, grad_h=h.gradients)


def _estimate(
    matrices: Matrices, found: stationary.Stationary, solve: Callable[[Stage], stationary.Stationary]
) -> Estimate:
    """An average is found again about the place of rest, since from a far start it is a small difference."""
    run = matrices.run
    if found.average is None:
        return _at_start(matrices, found.value)
    if (rest := stationary.rest(matrices.stage(0), found.feedback)).any():
        found = solve(matrices.about(matrices.centre + rest).stage(0))
    assert found.average is not None
    return Estimate(run.facts["sign"] * found.average / (run.dt if run.facts["stepped"] else 1.0), 0.0)


def _idle(matrices: Matrices, steps: int) -> Feedback:
    return Feedback(*(np.zeros((steps, matrices.actions, size)) for size in (1 + matrices.states, matrices.actions)))


def _unbounded(run: Run, when: str) -> SolveError:
    what = "cost is unbounded below" if run.facts["sign"] > 0 else "reward is unbounded above"
    message = f"the {what}: a large enough action{when} gains without limit"
    return SolveError(located(run.facts["costs"][0], message, "check the signs, or charge more for the controls"))


def _at_start(matrices: Matrices, value: np.ndarray) -> Estimate:
    mean, starts = matrices.run.facts["sign"] * float((value * matrices.initial_moments).sum()) + 0.0, matrices.starts
    return Estimate(mean, 0.0 if starts is None else float((starts @ value * starts).sum(1).std() / len(starts) ** 0.5))


def _reports(
    matrices: Matrices, moments: Callable[[], np.ndarray] | None, rollouts: Callable[[], Rollouts]
) -> tuple[dict[str, Estimate] | None, int | None]:
    """Quadratic reports exactly, from the state's moments, and the others by simulation; and the paths that took."""
    run, paths = matrices.run, None
    exact = run.facts["quadratic reports"] if moments else []
    reports: dict[str, Estimate] = {}
    if len(exact) < len(run.facts["reports"]):

        def target(name: str, estimate: Estimate) -> Any:
            return math.inf if name.removeprefix("report ") in ("path cost", *exact) else 1e-3 * np.abs(estimate.mean)

        precision = run.options.get("precision", "float64")
        _, reports, paths = rollouts().estimates(run.options.get("paths"), precision, _REPORT_BUDGET, target)
    if moments and exact:
        found = moments()
        mean = found[1:, :1]
        # These points share the state's mean and covariance, so a quadratic has the same mean over them.
        offsets = square_root(found[1:, 1:] - mean @ mean.T) * matrices.states**0.5
        points = np.zeros((matrices.states + matrices.actions, 2 * matrices.states))
        points[: matrices.states] = matrices.centre[:, None] + mean + np.concatenate([offsets, -offsets], axis=1)
        sizes = {"step": run.steps if run.facts["finite"] else 0, "paths": points.shape[1]}
        values = run.call("reports", {"states and actions": points}, sizes)
        for name in exact:
            value = values[name].mean(axis=-1)
            reports[name] = Estimate(value, np.zeros_like(value)) if value.ndim else Estimate(float(value), 0.0)
    return reports or None, paths
