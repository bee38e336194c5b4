"""Many steps of a recursion. The loop holds only what cannot be done for all steps at once."""

from __future__ import annotations

import itertools
from collections.abc import Iterable

import numpy as np

from .recursions import Feedback, Stage, gibbs_law, is_definite

LARGEST = 1e280  # of a value


def optimise(stage: Stage, value: np.ndarray, count: int) -> tuple[np.ndarray, Feedback] | None:
    """As `count` steps of `improve`, or None where that must decide: an action may be free, or gain without limit."""
    size, priced = stage.size, stage.priced
    if not is_definite(priced.cost[..., size:, size:]):
        return None
    try:
        value, steps = _recede(priced, value, count)
    except np.linalg.LinAlgError:
        return None
    gains, curvatures, averaged = map(np.array, zip(*reversed(steps), strict=True))
    spreads = curvatures if stage.drawn else averaged
    if not (np.abs(value).max() < LARGEST and is_definite(curvatures) and (not stage.heat or is_definite(spreads))):
        return None
    covariances, free_energies = gibbs_law(stage.heat, spreads)
    value[0, 0] += free_energies @ stage.discount ** np.arange(count)
    return value, Feedback(-gains, covariances)


def evaluate(closed: Stage, value: np.ndarray, count: int) -> np.ndarray:
    """The value `count` steps earlier, in a stage without actions."""
    return _recede(closed, value, count)[0]


def advance(closed: Stage, moments: np.ndarray, count: int) -> np.ndarray:
    """The mean of (1, x)(1, x)' after the `count` steps of a stage. Its recursion is that of the value, transposed."""
    scatter = np.broadcast_to(closed.scatter, (count, *moments.shape))
    dual = Stage(scatter[::-1], closed.move.mT[::-1], closed.shocks.mT[::-1], np.zeros_like(moments))
    return evaluate(dual, moments, count)


def _recede(stage: Stage, value: np.ndarray, count: int) -> tuple[np.ndarray, list[tuple[np.ndarray, ...]]]:
    """Also, from the last step back: minus the gain, and the action's curvature with and without the drift's part."""

    def by_step(array: np.ndarray, rank: int) -> Iterable[np.ndarray]:
        return array[::-1] if array.ndim > rank else itertools.repeat(array, count)

    size, width, root = stage.size, stage.cost.shape[-1], stage.discount**0.5
    found: list[tuple[np.ndarray, ...]] = []
    move, scatter = (stage.move, stage.scatter) if root == 1 else (root * stage.move, stage.discount * stage.scatter)
    steps = zip(
        by_step(stage.cost, 2), by_step(move, 2), by_step(root * stage.shocks, 3), by_step(scatter, 2), strict=True
    )
    for cost, move, shocks, scatter in steps:
        if len(shocks):
            cost = cost + shocks.reshape(-1, width).T.dot((value @ shocks).reshape(-1, width))
        whole = move.T.dot(value.dot(move))
        whole += cost
        whole[0, 0] += np.vdot(value, scatter)
        value = whole
        if width > size:
            curvature, slopes = whole[size:, size:], whole[size:, :size]
            gain = slopes / curvature if width == size + 1 else np.linalg.inv(curvature).dot(slopes)
            value = whole[:size, :size] - slopes.T.dot(gain)
            value += value.T.copy()  # or else rounding would grow with any unstable mode
            value *= 0.5
            found.append((gain, curvature, cost[size:, size:]))
    return value, found
