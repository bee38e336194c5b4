"""Chooses the time step of a diffusion whose `horizon inf` line has none."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..errors import SolveError
from ..model import Values, host_draws
from ..run import Run
from .chains import Chains, NotFinite
from .mixing import PILOT_CHAINS, NotSettled, settle

_FRACTION = 0.04  # of the fastest time scale
_STEPS_TO_FORGET = 64
FIRST_GUESS = 0.01  # where nothing tells the time scale
_MOST_TRIES = 8
_DECADES, _BISECTIONS = 20, 7  # of the search for a step, on each side of 1
SCOUTS, _SCOUTING_STEPS = 128, 4


def has_step(run: Run) -> bool:
    return "time step" in run.values


def _draws(chains: Chains, count: int, noisy: bool) -> Values:
    draws = chains.run.facts["step draws"]
    if noisy:
        return host_draws(draws, count, chains.generator())
    return {name: np.full((*shape, count), 0.5 * (law == "uniform")) for name, shape, law in draws}


def step_changes(chains: Chains, states: np.ndarray, noisy: bool = False) -> np.ndarray:
    """The eigenvalues of a step's Jacobian less 1, at the first of some states: (points, states)."""
    size = len(states)
    states = states[:, : int(np.clip(1024 // size, 8, SCOUTS))]
    buffers = {name: each.repeat(size, axis=-1) for name, each in _draws(chains, states.shape[1], noisy).items()}
    buffers["pushed direction"] = np.tile(np.eye(size), states.shape[1])
    pushed = chains.call("sensitivity", states.repeat(size, axis=1), buffers)["pushed"]
    factors = np.linalg.eigvals(np.nan_to_num(pushed.T.reshape(-1, size, size)).clip(-1e150, 1e150))
    return np.where(factors == 0, 0, factors - 1)  # a state that a bound or a `next` line resets has no rate


def euler_change(chains: Chains, states: np.ndarray) -> float:
    """The step over the time scale that limits it at some states: that of the drift's Jacobian, and the discount's."""
    changes = step_changes(chains, states)
    # Euler's scheme feeds an oscillation at the rate |r|^2 dt / 2, which must stay small beside its damping.
    sizes = np.abs(changes) ** 2 / np.maximum(np.abs(changes.real), np.abs(changes) / 30 + 1e-300)
    return float(np.sqrt(np.square(sizes.max(axis=1)).mean()) - np.log(chains.run.call("discount")["factor"]))


def _drift_beside_noise(chains: Chains, states: np.ndarray) -> float:
    """The step over the time in which the drift moves a state as far as the noise does."""
    still, shaken = (chains.call("step", states, _draws(chains, states.shape[1], n))["states"] for n in (False, True))
    drift, noise = (np.square(each).mean(axis=1) for each in (still - states, shaken - still))
    return float((drift / noise)[noise > 0].max(initial=0))


def _scouts(run: Run) -> Chains:
    return Chains(run).started(SCOUTS)


def longest_step(
    run: Run, change: Callable[[Chains, np.ndarray], float], share: float, start: Callable[[Run], Chains] = _scouts
) -> float | None:
    """The step whose `change` is about `share`, at the start and a few steps on. It may be in any unit of time."""

    def largest_change(step: float) -> float:
        try:
            chains = start(run.with_timing(dt=step))
        except SolveError:
            return np.inf
        states = chains.states
        for _ in range(_SCOUTING_STEPS):
            states = chains.call("step", states, _draws(chains, chains.count, noisy=True))["states"]
        return max(change(chains, chains.states), change(chains, states)) if np.isfinite(states).all() else np.inf

    low, high, at_low = -float(_DECADES), float(_DECADES), 0.0
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        if (found := largest_change(10**middle)) < share:
            low, at_low = middle, found
        else:
            high = middle
    return min(10**low * share / at_low, 10**high) if at_low and high < _DECADES else None


def first_step(run: Run, start: Callable[[Run], Chains] = _scouts) -> float | None:
    """A step that is small beside the time scale near the start, if there is one."""
    return longest_step(run, euler_change, _FRACTION, start) or longest_step(run, _drift_beside_noise, _FRACTION, start)


def choose_step(run: Run) -> float:
    """A step that is small beside the drift's time scale under the stationary law, and beside the time to mix."""
    step = first_step(run) or FIRST_GUESS
    for tries_left in reversed(range(_MOST_TRIES)):
        chains = Chains(run.with_timing(dt=step)).started(PILOT_CHAINS)
        try:
            mixing = settle(chains)
        except NotFinite:
            if not tries_left or chains.age > 4096:
                raise
            step /= 8
            continue
        except NotSettled:
            room = _FRACTION / (euler_change(chains, chains.states) + 1e-300)
            if tries_left < _MOST_TRIES // 2 or not room > 8:
                raise
            step *= min(room, 1000)
            continue
        room = _FRACTION / (euler_change(chains, mixing.states) + 1e-300)
        tried, step = step, step * min(room, mixing.memory / _STEPS_TO_FORGET)
        if step > tried / 2:
            break
    return float(f"{step:.1e}")
