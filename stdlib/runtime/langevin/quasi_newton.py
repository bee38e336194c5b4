"""L-BFGS within a box, on one fixed set of paths.

scipy's version cannot back off from a cost that is not finite, stalls at kinks, and sums in an order that depends on
the number of threads. This one brackets a weak Wolfe point, which survives both (Lewis and Overton).
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

Function = Callable[[np.ndarray], tuple[float, np.ndarray]]
_MOST_TRIALS = 60
_KEPT = (1, 3, 9, 27, 81)  # iterates
_WINDOW = 10  # iterations over which progress is judged
_MOST_REMEMBERED = 1 << 21  # numbers


@dataclass(frozen=True)
class Trial:
    x: np.ndarray
    value: float
    gradient: np.ndarray


def _dot(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.einsum("i,i->", a, b))


def minimise(
    function: Function,
    box: tuple[np.ndarray, np.ndarray],
    tolerance: Callable[[float], float],
    may_go_on: Callable[[], bool],
) -> list[np.ndarray]:
    """Descends from zero, where a step of 1 should be a moderate one. Returns a few early iterates and the last."""
    start = np.zeros(box[0].size)
    here, passed, taken = Trial(start, *function(start)), [], 0
    pairs: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=int(np.clip(_MOST_REMEMBERED // start.size, 5, 30)))
    values = deque([here.value], maxlen=_WINDOW)
    while may_go_on() and np.isfinite(here.value + here.gradient.sum()):
        free = ~(((here.x <= box[0]) & (here.gradient > 0)) | ((here.x >= box[1]) & (here.gradient < 0)))
        if not (here.gradient * free).any():
            break
        found = _line_search(function, here, _direction(here.gradient, free, pairs), box, may_go_on)
        if found is None:
            if not pairs:
                break
            pairs.clear()
            continue
        if taken in _KEPT:
            passed.append(here.x)
        pairs.append((found.x - here.x, found.gradient - here.gradient))
        here, taken = found, taken + 1
        values.append(here.value)
        if len(values) == _WINDOW and values[0] - here.value <= tolerance(here.value):
            break
    return [*passed, here.x]


def _direction(gradient: np.ndarray, free: np.ndarray, pairs: deque[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """The two-loop recursion, over the entries that no bound holds."""
    masked = pairs if free.all() else [(step * free, change * free) for step, change in pairs]
    curved = [(step, change, product) for step, change in masked if (product := _dot(step, change)) > 0]
    direction = -gradient * free
    if not curved:
        return direction * (0.3 / np.abs(direction).max())
    shares = []
    for step, change, product in reversed(curved):
        shares.append(_dot(step, direction) / product)
        direction -= shares[-1] * change
    direction *= curved[-1][2] / _dot(curved[-1][1], curved[-1][1])
    for (step, change, product), share in zip(curved, reversed(shares), strict=True):
        direction += (share - _dot(change, direction) / product) * step
    return direction


def _line_search(
    function: Function,
    here: Trial,
    direction: np.ndarray,
    box: tuple[np.ndarray, np.ndarray],
    may_go_on: Callable[[], bool],
) -> Trial | None:
    best, short, long, length = None, 0.0, math.inf, 1.0
    for _ in range(_MOST_TRIALS):
        x = np.clip(here.x + length * direction, *box)
        step = x - here.x
        expected = _dot(here.gradient, step)
        if not may_go_on() or abs(expected) <= 1e-16 * abs(here.value) or (best and np.array_equal(x, best.x)):
            break
        trial = Trial(x, *function(x)) if expected < 0 else None
        if trial and np.isfinite(trial.value + trial.gradient.sum()) and trial.value < here.value + 1e-4 * expected:
            best, short = trial if best is None or trial.value < best.value else best, length
            if _dot(trial.gradient, step) >= 0.9 * expected:
                break
        else:
            long = length
        if long < 1.05 * short:
            break
        length = 4 * length if math.isinf(long) else (short + long) / 2 if short else long / 3
    return best
