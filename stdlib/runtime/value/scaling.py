"""Finds out whether a problem with one state looks the same at every scale of it, as Merton's does.

Then h is a power of the state or its log, which no polynomial follows over the decades that such a state visits.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from ..endless.chains import Chains
from ..model import Values, host_draws

_SCALES = 32.0 ** np.arange(-1, 2)
_TOLERANCE, _ROUNDING = 1e-3, 1e-13
_DRAWS = 32


class Scaling(NamedTuple):
    power: float  # of the state that h is a multiple of, with 0 for the log; 1 to leave a written basis as it is
    amounts: np.ndarray  # which actions are proportional to the state; the others are constant shares
    start: float

    def states(self, count: int) -> np.ndarray:
        """All states are alike, so those near the start serve best: none outweighs the others."""
        return self.start * np.linspace(0.8, 1, count)[None]


def scaling(source: Chains) -> Scaling | None:
    facts, sizes = source.run.facts, source.run.facts["may scale"]
    if not sizes or not (starts := source.started(256).states).min() > 0:
        return None
    generator, start = source.generator(), float(np.median(starts))
    inside = source.call("interior", np.array([[start]]))["actions"]
    shares = inside + np.where(inside == 0, 1, inside) * generator.uniform(0.1, 0.2, inside.shape)
    sums = np.where(inside < 0, -start, start) * generator.uniform(0.02, 0.1, inside.shape)
    # The first trial is the base, and each of the others moves one control.
    moved = 1 - 0.2 * np.eye(1 + len(sizes))[1:].repeat(sizes, axis=0)
    drawn = host_draws(facts["step draws"], _DRAWS, generator)
    for name, _, law in facts["step draws"]:
        if law == "uniform":
            drawn[name][..., :2] = 1e-6, 1 - 1e-6  # so that rare jumps show
    for of_controls in itertools.product((False, True), repeat=len(sizes)):
        amounts = np.repeat(of_controls, sizes)
        actions = (np.where(amounts[:, None], sums, shares) * moved)[:, None] * (_SCALES ** amounts[:, None])[..., None]
        if (power := _power(source, start, actions, drawn)) < 1:
            return Scaling(1.0 if facts["basis written"] else power, amounts, start)
    return None


def _power(source: Chains, start: float, actions: np.ndarray, drawn: Values) -> float:
    """Of the cost, if the step is proportional to the state, and else NaN. `actions` is (actions, scales, trials)."""
    shape = (*actions.shape[1:], _DRAWS)
    states = start * _SCALES.repeat(shape[1] * _DRAWS)[None]
    given = {name: np.tile(each, shape[0] * shape[1]) for name, each in drawn.items()}
    given["raw actions"] = actions.reshape(len(actions), -1).repeat(_DRAWS, axis=1)
    moves = (source.call("trial step", states, given)["states"] / states - 1).reshape(shape)
    costs = source.call("trial cost", states, given)["cost"].reshape(shape)[..., :1]
    rises = np.diff(costs[:, 0, 0])
    ratio = rises[1] / (rises[0] or np.nan)

    def grows(values: np.ndarray, factor: float, rounding: np.ndarray | float) -> bool:
        """In each trial by itself, or a control of little effect could hide."""
        allowed = _TOLERANCE * np.abs(values[1:]).max(axis=2, keepdims=True) + rounding
        return bool((np.abs(values[1:] - factor * values[:-1]) <= allowed).all())

    effects = np.concatenate([moves[:, :1], moves[:, 1:] - moves[:, :1]], axis=1)
    if not (grows(effects, 1, _ROUNDING) and grows(costs - costs[:, :1], ratio, _ROUNDING * np.abs(costs[1:]))):
        return np.nan
    return round(float(np.log(ratio) / np.log(_SCALES[2])), 4) + 0.0
