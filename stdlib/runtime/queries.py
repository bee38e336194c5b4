"""Checks the arguments of the functions that a result carries."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .errors import SpecError
from .memory import require_room
from .options import COMMON, whole
from .run import Run

_COPIES_OF_A_DRAW = 4
GRID_ROUNDING = 1e-6  # in steps: a time that is on the grid but for rounding belongs to its own step


@dataclass(frozen=True)
class Query:
    """The time and the states of one call, such as `policy(t, x)`."""

    run: Run
    step: int
    states: np.ndarray  # (d, n)
    given: Any
    single: bool

    @classmethod
    def of(cls, run: Run, t: Any, x: Any) -> Query:
        states, single = columns(run, x, "states")
        return cls(run, step_at(run, t), states, x, single)

    def answer(self, values: np.ndarray) -> Any:
        """Values with a last dimension over the states, in the caller's layout and kind of array."""
        rows = np.moveaxis(values, -1, 0)
        return self.run.device.like(np.array(rows[0] if self.single else rows), self.given)[()]

    def draws(self, count: Any, seed: Any) -> tuple[np.ndarray, int]:
        """The one state of a call of `sample`, `count` times over, and the seed of the draws."""
        if self.states.shape[1] != 1:
            raise SpecError("sample takes one state, and the number of actions to draw there")
        try:
            require_room(whole(1, 10**8)(count) * _COPIES_OF_A_DRAW * (len(self.states) + 1))
            return np.tile(self.states, int(count)), self.run.seed if seed is None else COMMON["seed"](seed)
        except ValueError as wanted:
            raise SpecError(f"n and seed must be whole numbers; one of them is not {wanted}") from None


def step_at(run: Run, t: Any) -> int:
    try:
        time = float(t)
    except (TypeError, ValueError):
        raise SpecError(f"the time must be a number, not {t!r:.60}") from None
    if "step count" not in run.values:
        return 0
    position = time / run.dt + GRID_ROUNDING
    if not 0 <= position <= run.steps + 1e-3:
        raise SpecError(f"the policy is for times from 0 to {run.steps * run.dt:g}, not {time:g}")
    return min(int(position), run.steps - 1)


def columns(run: Run, given: Any, kind: str, taker: str = "this") -> tuple[np.ndarray, bool]:
    """All "states" or all "controls" at some points, one to a column, and whether just one point was given."""
    size = sum(math.prod(shape) for _, shape, _ in run.facts[kind])
    try:
        values = run.device.to_numpy(given)
    except (TypeError, ValueError):
        raise SpecError(f"the {kind} must be an array of numbers") from None
    if values.ndim > 2 or (values.shape or (1,))[-1] != size or not values.size:
        raise SpecError(f"{taker} takes {kind} of shape ({size},) or (n, {size}), not {values.shape}")
    if not np.isfinite(values).all():
        raise SpecError(f"the {kind} must be finite")
    return np.array(values.reshape(-1, size).T, order="C"), values.ndim < 2
