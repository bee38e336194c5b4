"""What a search takes from the result that it is to start from."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from .errors import SpecError
from .run import Run
from .storage.saving import restored

AFRESH = "paths were not finite under the policy of start, so the search began afresh"


def behind(function: Any) -> Any:
    """The object of which one of a result's functions is a method."""
    if function is None:
        raise SpecError("start has lost its functions; give the result as it was solved or loaded")
    return restored(function).__self__


def require_same(run: Run, earlier: Run, kinds: Iterable[str]) -> None:
    """The costs, dynamics, params and steps may all differ, but not the names and shapes of what is declared."""
    for kind in kinds:
        here, there = (
            ", ".join(f"{name}{list(shape) or ''}" for name, shape, _ in each.facts[kind]) or "none"
            for each in (run, earlier)
        )
        if here != there:
            raise misfit(f"its {'learn values' if kind == 'learned' else kind} are {there}, and these are {here}")


def misfit(reason: str) -> SpecError:
    return SpecError(f"start does not fit this problem: {reason}")


def nearest_knots(count: int, earlier: int) -> np.ndarray:
    """For each of some equal parts of the horizon, the earlier part that holds its middle."""
    return (2 * np.arange(count) + 1) * earlier // (2 * count)
