"""Growth rates measured over ever longer windows of time, until they stop changing and are precise."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..endless.chains import mean_of_few
from ..errors import SolveError, located
from ..result import Estimate
from ..run import Run

_MOST_DRIFT = 0.02  # relative
_OVERTIME = 4
_FOLDS = 50  # e-folds that a window spans, so that it outlasts a slow departure from an unstable start
_LONG_WINDOW = 4096  # steps, which do instead where the first rate is near zero


@dataclass(frozen=True)
class Window:
    """The log growth in each half of a window, as (rates, independent copies)."""

    early: np.ndarray
    late: np.ndarray
    steps: int

    @property
    def per_copy(self) -> np.ndarray:
        return (self.early + self.late) / self.steps

    @property
    def drift(self) -> np.ndarray:
        """How much the rates changed within the window, beyond chance."""
        change = mean_of_few((self.late - self.early) / (self.steps / 2))
        return np.sqrt(np.nan_to_num(change.mean**2 - 9 * change.stderr**2).clip(0))

    @property
    def rates(self) -> Estimate:
        """Per step. A transient that fades like 1 / t leaves three times its drift."""
        found = mean_of_few(self.per_copy)
        return Estimate(found.mean, np.hypot(np.nan_to_num(found.stderr), 3 * self.drift))

    @property
    def scales(self) -> np.ndarray:
        return scales(self.rates.mean) + 1 / self.steps

    @property
    def is_long(self) -> bool:
        folds = np.abs(self.early + self.late).mean(axis=1)
        return bool(folds[0] >= _FOLDS or (self.steps >= _LONG_WINDOW and not 0 < folds.max() < _FOLDS))


def scales(rates: np.ndarray) -> np.ndarray:
    """What the error of each rate is measured against. One near zero goes by the others."""
    sizes = np.where(np.isfinite(rates), np.abs(rates), 0)
    return np.maximum(sizes, 0.1 * sizes.max())


def measure(growth: Callable[[int], np.ndarray], steps: int) -> Window:
    return Window(growth(steps // 2), growth(steps // 2), steps // 2 * 2)


def converge(
    run: Run, growth: Callable[[int], np.ndarray], steps: int, most: int, tolerance: float, settled: bool = False
) -> Window:
    """The last of some windows that double in length. Those before it are its burn-in, unless it has `settled`."""
    while True:
        window = measure(growth, steps)
        is_long = settled or window.is_long
        if is_long and (window.rates.stderr <= tolerance * window.scales).all():
            return window
        # Noise is only reported, but a transient misleads.
        is_past_transient = is_long and (window.drift <= 10 * tolerance * window.scales).all()
        if 2 * steps > (most if is_past_transient else _OVERTIME * most):
            return window
        if is_past_transient and run.watch.stopping():
            return window
        run.tell("measuring", min(steps / most, 1))
        steps *= 2


def require_settled(run: Run, window: Window, what: str) -> None:
    # Growth like a power of t, which is no exponent, changes a window's rate by a few over its length.
    if (window.drift > _MOST_DRIFT * window.scales + 2 / window.steps).any():
        message = f"the {what} are still changing over a window of {window.steps:,} steps"
        hint = "the chain is not ergodic, or it is slow; if it is only slow, set a longer burn_in and length"
        raise SolveError(located(run.facts["horizon"], message, hint))
