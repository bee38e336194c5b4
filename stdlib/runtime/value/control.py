"""The driver of policy_iteration."""

from __future__ import annotations

import contextlib
import math
from dataclasses import replace

import numpy as np

from ..earlier import AFRESH
from ..endless.chains import Chains, NotFinite
from ..endless.mixing import PILOT_CHAINS, NotSettled, require_one_class, settle
from ..endless.time_step import FIRST_GUESS, SCOUTS, first_step, has_step
from ..errors import SolveError
from ..numerics.blas import one_blas_thread
from ..options import Rule, whole
from ..policy import Formula
from ..policy.extrapolated import ExtrapolatedPolicy
from ..result import Estimate, Result
from ..run import Run
from .answer import Answer, extrapolated, rests_on_bound
from .averages import BUDGET, averages, discount_horizon
from .earlier import Earlier
from .equations import discount_factor
from .function import ValueFunction, written_theta
from .iteration import Iteration
from .policies import first_policy, steepened

OPTIONS: dict[str, Rule] = {"iterations": whole(1, 10**6), "length": whole(1, 10**9)}
_EPISODE = (50, 100, 1000)  # steps: the fewest, the aim and the most, where ctlc chooses the step
_MOST_STEP_CHANGES, _MOST_STEEPENINGS = 8, 2
_HEAP = 24 << 20  # bytes
_LONGEST_DISCOUNT = 1 << 17  # steps, that can be simulated to the end


@one_blas_thread()
def solve(run: Run, start: Result | None = None) -> Result:
    # Once it has freed a block this large, glibc keeps the iterations' arrays, and does not fault their pages in anew.
    np.empty(_HEAP, np.uint8)
    earlier = Earlier.of(start, run) if start else None
    first = _search(Chains(run), earlier) if has_step(run) else _with_chosen_step(run, earlier)
    result = None if has_step(run) or run.watch.stopping() else _in_the_limit(run, first, earlier)
    if result is None:
        result = _answer(first).result(history=first.history(), converged=first.converged)
        if not has_step(run):
            result.warnings.append(f"this is the answer for a step of {first.run.dt:g}, not for continuous time")
    result = replace(result, baseline=run.watch.extra("baseline", lambda: _baseline(first, has_step(run))))
    if has_step(run) and run.facts["continuous"]:
        value = result.value
        result = replace(result, step_bias=run.watch.extra("step bias", lambda: _step_bias(first, value)))
    if earlier and not first.resumed:
        result.warnings.append(AFRESH)
    return result


def _search(source: Chains, earlier: Earlier | None) -> Iteration:
    done = Iteration(source, earlier).run_to_end()
    done.keep_the_best(lambda stage: _value(replace(source, buffers=stage.buffers), stage.h, BUDGET / 16))
    return done


def _in_the_limit(run: Run, coarse: Iteration, earlier: Earlier | None) -> Result | None:
    """None if the search at half the step is stopped before it is of use."""
    lengths = {"length": 2 * run.options["length"]} if "length" in run.options else {}
    halved = replace(run.with_timing(dt=coarse.run.dt / 2), options=run.options | lengths)
    fine = _search(Chains(halved, sweeps=coarse.source.sweeps), earlier)
    if run.watch.stopped and not fine.converged:
        return None
    answer = extrapolated(_answer(coarse), _answer(fine))
    answer = replace(answer, policy=ExtrapolatedPolicy(_policy(coarse), _policy(fine)))
    return answer.result(history=fine.history(), converged=coarse.converged and fine.converged)


def _with_chosen_step(run: Run, earlier: Earlier | None) -> Iteration:
    """An episode lasts a few of the closed loop's time scales, which tells whether the step was small enough."""

    def idle(stepped: Run) -> Chains:
        chains = Chains(stepped).started(SCOUTS)
        chains.buffers = first_policy(chains)
        return chains

    def steered(stepped: Run) -> Chains:
        """Where nothing moves by itself, the time scale is that on which a first greedy policy acts."""
        hasty = Iteration(Chains(replace(stepped, options={"seed": run.seed, "paths": 512, "iterations": 1})))
        hasty.iterate()
        return hasty.source.started(SCOUTS)

    step = (earlier and earlier.chosen_step) or first_step(run, idle) or first_step(run, steered) or FIRST_GUESS
    before = None
    for _ in range(_MOST_STEP_CHANGES):
        done = _search(Chains(run.with_timing(dt=(step := float(f"{step:.1e}")))), earlier)
        if run.watch.stopped:
            return before if before and not done.converged else done
        fewest, aim, most = _EPISODE
        if "length" in run.options or "iterations" in run.options or fewest <= done.length <= most:
            break
        step, before = step * done.length / aim, done
    return done


def _answer(done: Iteration) -> Answer:
    """If rare chains escape from the policy, it is made to pull harder beyond the states that it was fitted on."""
    for _ in range(_MOST_STEEPENINGS):
        with contextlib.suppress(NotFinite, NotSettled):
            return _evaluated(done)
        done.source.buffers = steepened(done.source.buffers)
    return _evaluated(done)


def _settled(source: Chains) -> tuple[Chains, int | None]:
    """Pilot chains, and their memory in steps unless the discount runs out before they settle."""
    horizon, pilot = discount_horizon(discount_factor(source.run)), source.started(PILOT_CHAINS)
    try:
        mixing = settle(pilot, int(horizon) // 2 if horizon < _LONGEST_DISCOUNT else None)
        if horizon == np.inf:
            require_one_class(pilot, mixing)
    except NotSettled:
        if horizon >= _LONGEST_DISCOUNT:
            raise
        return pilot, None
    return pilot, mixing.memory


def _value(source: Chains, h: ValueFunction, budget: float = BUDGET / 4) -> Estimate | None:
    """The value of some policy, if it has one. Any h serves as a control variate."""
    try:
        return averages(source, h, _settled(source)[1], budget).value
    except SolveError:
        return None


def _halved(source: Chains) -> Chains:
    return replace(source, run=source.run.with_timing(dt=source.run.dt / 2))


def _baseline(done: Iteration, stepped: bool) -> Estimate | None:
    zeros = {name: np.zeros_like(done.source.buffers[name]) for name in ("policy slope", "policy weights")}
    idle = replace(done.source, buffers=done.source.buffers | zeros)
    coarse = _value(idle, done.h)
    if stepped or not coarse or not (fine := _value(_halved(idle), done.h)):
        return coarse if stepped else None
    return Estimate(2 * fine.mean - coarse.mean, math.hypot(2 * fine.stderr, coarse.stderr))


def _step_bias(done: Iteration, value: Estimate | None) -> Estimate | None:
    fine = _value(_halved(done.source), done.h)
    return Estimate(fine.mean - value.mean, math.hypot(fine.stderr, value.stderr)) if fine and value else None


def _evaluated(done: Iteration) -> Answer:
    """Evaluates the last policy on fresh chains."""
    source, h, warnings = done.source, done.h, []
    pilot, memory = _settled(source)
    if not done.converged:
        warnings.append(
            "the iteration did not converge: the value is that of the policy returned, which may not be the best"
        )
    return Answer(
        source,
        done.count,
        written_theta(h, done.whitening, done.errors, warnings),
        averages(source, h, memory),
        h.values,
        h.gradients,
        warnings,
        rests_on_bound(pilot, pilot.states),
        _policy(done),
    )


def _policy(done: Iteration) -> Formula:
    return Formula(done.run, done.source.buffers)
