"""L-BFGS within a box, on one fixed set of paths.

scipy's version cannot back off from a cost that is not finite, stalls at kinks, and sums in an order that depends on
the number of threads. This one brackets a weak Wolfe point, which survives both (Lewis and Overton).
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable

import numpy as np

from .curvature import Curvature, Trial, dots

Box = tuple[np.ndarray, np.ndarray]
Function = Callable[[np.ndarray], tuple[float, np.ndarray]]
_MOST_TRIALS = 60
_KEPT = (1, 3, 9, 27, 81)  # iterates
_WINDOW = 10  # iterations over which progress is judged


def minimise(
    function: Function,
    box: Box,
    tolerance: Callable[[float], float],
    may_go_on: Callable[[], bool],
) -> list[np.ndarray]:
    """Descends from zero, where a step of 1 should be a moderate one. Returns a few early iterates and the last.

    It works in the precision of the box.
    """
    start, bounds = np.zeros_like(box[0]), box if np.isfinite(box[0]).any() or np.isfinite(box[1]).any() else None
    here, passed, taken = Trial(start, *function(start)), [], 0
    curvature = Curvature(start)
    values, finite = deque([here.value], maxlen=_WINDOW), np.isfinite(here.value + here.gradient.sum())
    while finite and may_go_on():
        direction = curvature.direction(here.gradient, _free(here, bounds) if bounds else None)
        found = None if direction is None else _line_search(function, here, direction, bounds, may_go_on)
        if found is None:
            if not curvature.rows:
                break
            curvature.rows.clear()
            continue
        if taken in _KEPT:
            passed.append(here.x)
        curvature.add(here, found)
        here, taken = found, taken + 1
        values.append(here.value)
        if len(values) == _WINDOW and values[0] - here.value <= tolerance(here.value):
            break
    return [*passed, here.x]


def _free(here: Trial, box: Box) -> np.ndarray | None:
    """The entries that no bound holds, unless that is all of them."""
    held = ((here.x <= box[0]) & (here.gradient > 0)) | ((here.x >= box[1]) & (here.gradient < 0))
    return ~held if held.any() else None


def _line_search(
    function: Function, here: Trial, direction: np.ndarray, box: Box | None, may_go_on: Callable[[], bool]
) -> Trial | None:
    best, short, long, length = None, 0.0, math.inf, 1.0
    for _ in range(_MOST_TRIALS):
        x = here.x + (direction if length == 1 else length * direction)
        x = np.clip(x, *box, out=x) if box else x
        step = x - here.x
        expected = float(dots(here.gradient, step))
        if not may_go_on() or abs(expected) <= 1e-16 * abs(here.value) or (best and np.array_equal(x, best.x)):
            break
        trial = Trial(x, *function(x)) if expected < 0 else None
        slope = float(dots(trial.gradient, step)) if trial else math.nan
        if trial and math.isfinite(trial.value + slope) and trial.value < here.value + 1e-4 * expected:
            best, short = trial if best is None or trial.value < best.value else best, length
            if slope >= 0.9 * expected:
                break
        else:
            long = length
        if long < 1.05 * short:
            break
        length = 4 * length if math.isinf(long) else (short + long) / 2 if short else long / 3
    return best
