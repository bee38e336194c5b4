"""Many steps of a recursion, in machine code where that is the faster."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable
from pathlib import Path

import numpy as np

from ..storage.optional_code import native_or_none
from .recursions import Feedback, Stage, closed, gibbs_law, hamiltonian, is_definite, spread_out

LARGEST = 1e280  # of a value
LANES = 8  # the compiled loop pads the states and the actions to multiples of this
WIDEST_COMPILED = 512  # states and actions; beyond, BLAS on many cores is the better
_ARRAYS, _INTEGERS = 7, 13  # that the loop takes
_ARGUMENTS = struct.Struct(f"{_ARRAYS}Q{_INTEGERS}q{8 * (_ARRAYS + _INTEGERS)}x")
_FEWEST_MERGED, _LEAST_MERGED_WORK = 12, 1e7  # steps, and their products


def optimise(stage: Stage, value: np.ndarray, feedback: Feedback) -> np.ndarray | None:
    """As `improve` for each step of `feedback`, which is zero and is filled in, since fresh memory is slow.

    It gives None where `improve` must decide, as when an action is free or gains unboundedly.
    """
    if not _is_compiled(stage):
        return None
    count, spreads = len(feedback.gain), feedback.covariance if stage.heat else np.empty(feedback.covariance.shape[1:])
    value = _recede(stage.priced, value, range(count), feedback.gain, 1, spreads)
    if not np.abs(value).max() < LARGEST:
        return None
    if stage.heat:
        if not is_definite(spreads := np.tril(spreads) + np.tril(spreads, -1).mT):
            return None
        feedback.covariance[:], free_energies = gibbs_law(stage.heat, spreads)
        value[0, 0] += free_energies @ stage.discount ** np.arange(count)
    return value


def evaluate(stage: Stage, feedback: Feedback, value: np.ndarray, steps: range, hold: int = 1) -> np.ndarray:
    """The value before some steps, from that after them. Step n follows `feedback[n // hold]`."""
    if _is_compiled(stage):
        if np.count_nonzero(feedback.covariance[steps[0] // hold : steps[-1] // hold + 1]):
            stage = spread_out(stage, feedback.covariance[np.array(steps) // hold])
        return _recede(stage, value, steps, np.ascontiguousarray(feedback.gain), hold)
    for n, step in reversed(list(enumerate(steps))):
        value = hamiltonian(closed(stage[n], feedback[step // hold]), value)[0]
    return value


def coast(stage: Stage, value: np.ndarray, count: int) -> np.ndarray:
    """The value `count` steps earlier, if every action is zero. Steps that are alike are merged in pairs."""
    size = stage.size
    cost, move, shocks = stage.cost[..., :size, :size], stage.move[..., :size], stage.shocks[..., :size]
    stage = Stage(cost, move, shocks, stage.scatter, stage.discount)
    while stage.cost.ndim == 2 and not stage.shocks.size and count > max(_FEWEST_MERGED, _LEAST_MERGED_WORK / size**3):
        move, scatter = stage.move @ stage.move, stage.scatter + stage.move @ stage.scatter @ stage.move.T
        if not np.abs(move).max() + np.abs(scatter).max() < LARGEST**0.25:  # though the cost may never see it
            break
        value, count = hamiltonian(stage, value)[0] if count % 2 else value, count // 2
        stage = Stage(hamiltonian(stage, stage.cost)[0], move, stage.shocks, scatter, stage.discount**2)
    return _without_actions(stage, value, count)


def advance(stage: Stage, feedback: Feedback, moments: np.ndarray) -> np.ndarray:
    """The mean of (1, x)(1, x)' after a step for each feedback. Its recursion is that of the value, transposed."""
    count, loop = len(feedback.gain), closed(stage, feedback)
    scatter = np.broadcast_to(loop.scatter, (count, *moments.shape))
    dual = Stage(scatter[::-1], loop.move.mT[::-1], loop.shocks.mT[::-1], np.zeros_like(moments))
    return _without_actions(dual, moments, count)


def _without_actions(stage: Stage, value: np.ndarray, count: int) -> np.ndarray:
    return evaluate(stage, Feedback(np.zeros((1, 0, stage.size)), np.zeros((1, 0, 0))), value, range(count), count)


def _is_compiled(stage: Stage) -> bool:
    return stage.cost.shape[-1] <= WIDEST_COMPILED and _loop() is not None


@functools.cache
def _loop() -> Callable[..., bool] | None:
    return native_or_none(riccati_loop, ["float64"] * _ARRAYS, _INTEGERS, Path(__file__).parent)


def riccati_loop() -> Callable[..., bool]:
    from .loop import recede

    return recede


def _recede(
    stage: Stage, value: np.ndarray, steps: range, gains: np.ndarray, hold: int, spreads: np.ndarray | None = None
) -> np.ndarray:
    """Follows the gains, or with `spreads` fills in both. Where a best gain is in doubt, the value is NaN."""
    size, actions, loop = stage.size, gains.shape[1], _loop()
    motions, scatter = stage.move[..., None, :, :], stage.scatter
    if stage.shocks.size:
        motions = np.concatenate([stage.shocks, motions], axis=-3)
    if stage.discount != 1:
        motions, scatter = stage.discount**0.5 * motions, stage.discount * scatter
    cost, motions, scatter = map(np.ascontiguousarray, (stage.cost, motions, scatter))
    count, both = motions.shape[-3], size + actions
    strides = both**2 * (cost.ndim > 2), count * size * both * (motions.ndim > 3), size**2 * (scatter.ndim > 2)
    kept = spreads is not None and spreads.ndim > 2
    # An odd number of cache lines in a row spreads a column over the whole cache.
    width = LANES * (-(-size // LANES) - (-actions // LANES) | 1)
    work = np.zeros((6 + 2 * count) * width**2 + LANES)
    work, value = work[-work.ctypes.data // work.itemsize % LANES :], value.copy()
    arrays = (value, cost, motions, scatter, gains, work if spreads is None else spreads, work)
    sizes = (size, actions, count, width, steps.start, steps.stop, hold, spreads is not None, stage.drawn)
    assert loop
    return value if loop(_ARGUMENTS.pack(*map(id, arrays), *sizes, *strides, actions**2 * kept), 0) else value * np.nan
