"""The driver of lyapunov."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..endless.chains import CHAIN_OPTIONS, STATES, Chains, NotFinite
from ..endless.time_step import FIRST_GUESS, has_step, longest_step, step_changes
from ..errors import SolveError, SpecError, located
from ..options import Rule, whole
from ..result import Estimate, Result
from ..run import Run
from .frames import Frames
from .moments import moment_exponent
from .rates import Window, converge, measure, require_settled, scales


def _orders(value: Any) -> np.ndarray:
    try:
        orders = np.atleast_1d(value)
    except ValueError:
        orders = np.array([])
    if orders.dtype.kind not in "fiu" or orders.ndim > 1 or not orders.size or not np.isfinite(orders).all():
        raise ValueError("a finite number or a list of them, such as [1, 2]")
    return orders.astype(float)


OPTIONS: dict[str, Rule] = CHAIN_OPTIONS | {
    "p": _orders,
    "count": whole(1, 10**6),
    "paths": whole(8, 1 << 24),
}
_TOLERANCE = 5e-4  # relative
_BUDGET = 2e10  # arithmetic operations in a window
_FIRST_WINDOW, _LONGEST_WINDOW = 256, 1 << 18
_STEP_SHARE, _MOST_HALVINGS = 0.2, 8
_LARGE_STEP_BIAS = 0.02


def solve(run: Run) -> Result:
    size, warnings, sweeps = run.facts["size"], [], itertools.count()
    count = run.options.get("count", size)
    if count > size:
        raise SpecError(f"the option count cannot be {count}; there is one exponent for each state, {size} in all")
    if has_step(run):
        found, frames = _exponents(run, count, run.options.get("p", ()), sweeps)
        step_bias = None
        if run.facts["continuous"] and not run.facts["has next lines"]:
            coarse = Estimate(found.mean[:count], found.stderr[:count])
            step_bias = _change(coarse, _exponents(run.with_timing(dt=run.dt / 2), count, (), sweeps)[0])
            if _is_large(step_bias, coarse):
                warnings.append(
                    f"these are the exponents of Euler's scheme with the step {run.dt:g}, and half that step changes "
                    f"them by up to {np.abs(step_bias.mean).max():.2g}; remove the step for those of the equation"
                )
    else:
        (found, frames), step_bias = _extrapolated(run, count, sweeps), None
    return Result(
        "lyapunov",
        run.seed,
        paths=frames.chains.count,
        exponents=Estimate(found.mean[:count], found.stderr[:count]),
        moment_exponents=Estimate(found.mean[count:], found.stderr[count:]) if "p" in run.options else None,
        step_bias=step_bias,
        warnings=warnings,
    )


def _exponents(run: Run, count: int, orders: Any, sweeps: Iterator[int]) -> tuple[Estimate, Frames]:
    """The first `count` exponents and then the moment exponents, per unit of time, at the run's own step."""
    facts, options = run.facts, run.options
    vectors = facts["size"] if facts["unrolled"] else count
    work = vectors * (facts["push work"] + vectors * facts["size"] // 4)
    paths = options.get("paths", int(np.clip(_BUDGET / (work << 15), 32, 1024)))
    most = int(np.clip(_BUDGET / (work * paths), 4096, _LONGEST_WINDOW))
    frames = Frames(Chains(run, sweeps=sweeps).started(paths), "many_vectors", vectors, np.ones(facts["size"]))

    frames.choose_units(3 if facts["affine"] else 8)
    if alike := not (facts["start draws"] or facts["step draws"] or facts["affine"]):
        _part(frames.chains)
    frames.growth(options.get("burn_in", 0) + _FIRST_WINDOW)
    frames.redraw()  # a vector may have vanished on the way from the start
    frames.pace(_FIRST_WINDOW)
    if "length" in options:
        frames.growth(0 if "burn_in" in options else options["length"] // 2)
        window = measure(frames.growth, options["length"])
    else:
        window = converge(run, frames.growth, _FIRST_WINDOW, most, _TOLERANCE)
    require_settled(run, window, "exponents")
    _require_one_attractor(run, window)
    rates = window.rates
    order = np.argsort(-rates.mean, kind="stable")[:count]
    moments = [moment_exponent(frames, p, rates.mean.max()) for p in orders]
    mean = np.array([*rates.mean[order], *(each.mean for each in moments)])
    # Chains from one point keep in phase, so the ends of the window leave them all the same error.
    stderr = np.array([*np.hypot(rates.stderr[order], alike / window.steps), *(each.stderr for each in moments)])
    return Estimate(mean / run.dt, stderr / run.dt), frames


def _part(chains: Chains) -> None:
    """Nudges chains that are all alike, whose spread would show no error. Whole numbers, such as counters, stay."""
    states = chains.states
    nudges = 1e-10 * chains.generator().standard_normal(states.shape)
    chains.set(STATES, states * (1 + np.where(states == np.round(states), 0, nudges)))


def _require_one_attractor(run: Run, window: Window) -> None:
    """Refuses chains that keep rates of their own, since their mean is the exponent of no path."""
    early, late = (half - half.mean(axis=1, keepdims=True) for half in (window.early, window.late))
    lasting, total = (early * late).mean(axis=1), early.std(axis=1) * late.std(axis=1)
    least = np.maximum(0.01 * window.scales * window.steps, 2) ** 2
    for n in np.flatnonzero((lasting > max(0.7, 4 / np.sqrt(early.shape[1])) * total) & (lasting > least)):
        low, high = window.per_copy[n].min() / run.dt, window.per_copy[n].max() / run.dt
        message = f"the chain is not ergodic: from path to path, exponent {n} ranges from {low:.3g} to {high:.3g}"
        hint = "there are several attractors; start the states near one of them, or add noise"
        raise SolveError(located(run.facts["horizon"], message, hint))


def _change(coarse: Estimate, fine: Estimate) -> Estimate:
    return Estimate(
        np.where(coarse.mean == fine.mean, 0, fine.mean - coarse.mean), np.hypot(coarse.stderr, fine.stderr)
    )


def _is_large(change: Estimate, rates: Estimate) -> bool:
    return bool((np.abs(change.mean) > _LARGE_STEP_BIAS * scales(rates.mean) + 3 * change.stderr).any())


def _extrapolated(run: Run, count: int, sweeps: Iterator[int]) -> tuple[Estimate, Frames]:
    """The exponents of the equation itself: those of two small steps, extrapolated to a step of zero."""
    step, orders = _first_step(run), run.options.get("p", ())
    fine = _exponents(run.with_timing(dt=step), count, orders, sweeps)[0]
    for _ in range(_MOST_HALVINGS):
        step, coarse = step / 2, fine
        fine, frames = _exponents(run.with_timing(dt=step), count, orders, sweeps)
        change = _change(coarse, fine)
        if not _is_large(change, fine):
            if run.facts["fourth order"]:
                return Estimate(fine.mean, np.hypot(fine.stderr, change.mean / 4)), frames
            second_order = np.nan_to_num(np.abs(change.mean) * np.minimum(np.abs(change.mean) / scales(fine.mean), 1))
            stderr = np.sqrt(4 * fine.stderr**2 + coarse.stderr**2 + 9 * second_order**2)
            return Estimate(fine.mean + change.mean, stderr), frames
    message = f"the exponents still change with the time step at a step of {step:.2g}"
    raise SolveError(located(run.facts["horizon"], message, "choose one, as in `horizon inf step 0.001`"))


def _first_step(run: Run) -> float:
    """A step that is small beside the time scales at the start, and where the chains have gone after a while."""
    share = _STEP_SHARE if run.facts["fourth order"] else _STEP_SHARE / 2
    step = longest_step(run, _change_in_a_step, share) or FIRST_GUESS
    for tries_left in reversed(range(0 if run.facts["affine"] else 6)):
        chains = Chains(run.with_timing(dt=step)).started(128)
        try:
            Frames(chains, "one_vector", 1, np.ones(run.facts["size"])).growth(2048)
        except NotFinite:
            if not tries_left:
                raise
            step /= 8
            continue
        tried, step = step, step * float(np.clip(share / _change_in_a_step(chains, chains.states), 1 / 30, 30))
        if step > tried / 2:
            return min(step, 2 * tried)
    return step


def _change_in_a_step(chains: Chains, states: np.ndarray) -> float:
    """The share by which one step changes the sensitivity, through the noise as well as the drift."""
    changes = np.abs(step_changes(chains, states, noisy=True)).max(axis=1)
    return np.sqrt(np.square(changes).mean())
