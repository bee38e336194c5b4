"""Chooses the time step of a diffusion whose `horizon inf` line has none."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..run import Run
from .chains import Chains, NotFinite
from .mixing import PILOT_CHAINS, settle

_FRACTION = 0.04  # of the fastest time scale
_STEPS_TO_FORGET = 64
_FIRST_GUESS = 0.01
_MOST_TRIES = 6


def has_step(run: Run) -> bool:
    return "time step" in run.values


def fastest_rate(chains: Chains, states: np.ndarray) -> float:
    """The rate that limits Euler's step at some states: that of the drift's Jacobian, and of the discount."""
    run, size = chains.run, len(states)
    points = np.repeat(states[:, :128], size, axis=1)
    count = points.shape[1]
    still = {name: np.full((*shape, count), 0.5 * (law == "uniform")) for name, shape, law in run.facts["step draws"]}
    pushed = chains.call("sensitivity", points, still | {"pushed direction": np.tile(np.eye(size), count // size)})[
        "pushed"
    ]
    jacobians = np.nan_to_num(pushed.T.reshape(-1, size, size))
    moves = np.linalg.eigvals(jacobians)
    # A state that a bound or a `next` line resets has no rate.
    rates = np.where(moves == 0, 0, moves - 1) / run.dt
    # Euler's scheme feeds an oscillation at the rate |r|^2 dt / 2, which must stay small beside its damping.
    sizes = np.abs(rates) ** 2 / np.maximum(np.abs(rates.real), np.abs(rates) / 30 + 1e-300)
    discounting = -np.log(run.call("discount")["factor"]) / run.dt
    return float(np.sqrt(np.square(sizes.max(axis=1)).mean()) + discounting)


def _pilot(run: Run) -> Chains:
    return Chains(run).started(PILOT_CHAINS)


def first_step(run: Run, start: Callable[[Run], Chains] = _pilot) -> float:
    """A step that is small beside the drift's time scale at the start."""
    chains = start(run.with_timing(dt=_FIRST_GUESS))
    rate = fastest_rate(chains, chains.states)
    return _FRACTION / rate if 0 < rate < np.inf else _FIRST_GUESS


def choose_step(run: Run, start: Callable[[Run], Chains] = _pilot) -> float:
    """A step that is small beside the drift's time scale under the stationary law, and beside the time to mix."""
    step = first_step(run, start)
    for tries_left in reversed(range(_MOST_TRIES)):
        chains = start(run.with_timing(dt=step))
        try:
            mixing = settle(chains)
        except NotFinite:
            if not tries_left or chains.age > 4096:
                raise
            step /= 8
            continue
        rate = fastest_rate(chains, mixing.states)
        tried, step = step, min(_FRACTION / (rate + 1e-300), mixing.memory * step / _STEPS_TO_FORGET)
        if step > tried / 2:
            break
    return float(f"{step:.1e}")
