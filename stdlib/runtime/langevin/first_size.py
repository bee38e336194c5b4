"""The first size of a control that stays inside its bounds, such as consumption under a power utility.

The network gives the logarithm of its distance from a bound, so a start of 0 would suit only one choice of units.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..device import Paths
from ..finite.rollouts import Rollouts
from .constraints import excesses
from .network import OFFSET
from .search import changed

_MOST_DOUBLINGS = 100


@dataclass(frozen=True)
class _Trial:
    point: Rollouts
    cost: float
    miss: float  # of the constraints
    start: np.ndarray  # the mean of the states
    signs: np.ndarray  # of each state, or 0 if it does not keep one

    @classmethod
    def of(cls, point: Rollouts, paths: Paths) -> _Trial:
        found = point.record(paths)
        states = found["recorded states"]
        signs = (states.min(axis=(0, 2)) > 0) * 1 - (states.max(axis=(0, 2)) < 0)
        miss = sum(np.maximum(each, 0).sum() for each in excesses(point, paths).values())
        return cls(point, found["path cost"].mean(), miss, states[0].mean(axis=1), signs)

    def beats(self, other: _Trial) -> bool:
        """Wealth that changes its sign has left the region where the cost means what its author meant."""
        keeps_signs = (self.signs == other.signs)[other.signs != 0].all()
        return bool(keeps_signs and math.isfinite(self.cost) and (self.miss, self.cost) < (other.miss, other.cost))


def sized(point: Rollouts, control: dict[str, Any], entries: np.ndarray, paths: Paths) -> Rollouts:
    """The best constant action, to a factor of 2, for the entries of the output that a mask gives.

    If more of it would use up a state, the action becomes a share of that state, which then cannot run out.
    """
    best, beyond = _doubled(_Trial.of(point, paths), entries, paths)
    for flag, first in enumerate(control["sources"], 2):
        source = slice(first, first + control["size"])
        if (best.signs[source] > 0).all() and (beyond.signs[source] <= 0).any():
            shares = _moved(best.point, entries, -np.log(best.start[source]).mean())
            trial = _Trial.of(replace(shares, sizes={**shares.sizes, control["flag"]: flag}), paths)
            return _doubled(trial, entries, paths)[0].point if math.isfinite(trial.cost) else best.point
    return best.point


def _moved(point: Rollouts, entries: np.ndarray, step: float) -> Rollouts:
    return changed(point, {OFFSET: point.buffers[OFFSET] + step * entries})


def _doubled(best: _Trial, entries: np.ndarray, paths: Paths) -> tuple[_Trial, _Trial]:
    """The best that halving or doubling reaches, and twice that."""
    for step in (-math.log(2), math.log(2)):
        for _ in range(_MOST_DOUBLINGS):
            if not (trial := _Trial.of(_moved(best.point, entries, step), paths)).beats(best):
                break
            best = trial
    return best, trial
