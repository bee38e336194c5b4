"""The gradient of a problem that reads the law of its state.

Beside the tables of means it needs their prices: the derivatives of the whole cost by them. Each path is then also
charged those prices for what it adds to the tables, which is the derivative through the law.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..device import Paths
from ..finite.law import EXACT, LawRollouts, repeat_until_fixed
from ..finite.rollouts import Rollouts, mirrored
from ..model import Values
from ..numpy_ops import Tensor
from .search import Search, changed
from .space import ShakenSpace, Space

_ROUGH = 0.1  # of the change in the tables since the last iteration, which is mostly noise


def priced(point: Rollouts, paths: Paths, precision: str = "float64", tolerance: float = _ROUGH) -> Rollouts:
    """The point with its tables and their prices, as some paths give them."""
    if not isinstance(point, LawRollouts):
        return point
    run, settled = point.run, point.settled(paths, precision, tolerance)
    sides = [(replace(paths, count=1), 1)] if run.facts["law"]["separable"] else mirrored(run, paths)
    inputs, sizes, half = run.upload(settled.buffers, precision), settled.integers(sides=len(sides)), sides[0][0]

    def update(prices: Values) -> Values:
        found = run.launch("sweep", precision, half, inputs | run.upload(prices, precision), sizes)
        totals = {name: found[f"{name.removesuffix('prices')}means gradient"] for name in prices}
        return {name: run.device.to_numpy(total) / (len(sides) * half.count) for name, total in totals.items()}

    return changed(settled, repeat_until_fixed(update, point.tables("prices"), run, precision, tolerance))


class LawSpace(Space):
    """The tables come from other paths than the gradient. From the same ones, the square of a mean would be biased
    by its variance, and a fitted model would be pulled towards too little noise."""

    def __init__(self, search: Search, precision: str | None = None) -> None:
        search.point = priced(search.point, search.fresh(256))
        super().__init__(search, precision)

    def _agrees_with_float64(self, paths: Paths) -> bool:
        """Paths may all cost the same, so their gradients are compared."""
        slopes = []
        for precision in ("float64", "float32"):
            self._point = priced(self._point, paths, precision)
            self._use(precision)
            found = self._gradient(self._launch(self.array(self.start), paths, 1))
            slopes.append(self.search.run.device.to_numpy(found) * self.unit)
        return bool(np.abs(slopes[1] - slopes[0]).sum() < 1e-2 * np.abs(slopes[0]).sum())

    def sweep(self, vector: Tensor, paths: Paths) -> tuple[Tensor, Tensor]:
        run = self.search.run
        self._point = self._priced(self.point(run.device.to_numpy(vector)), paths)
        self._use(self.precision)
        self.search.spend(paths, 1 / 3 if run.facts["law"]["separable"] else 3)
        return super().sweep(vector, paths)

    def _priced(self, point: Rollouts, paths: Paths) -> Rollouts:
        found = priced(point, self.search.fresh(paths.count), self.precision)
        return found if all(np.isfinite(table).all() for table in found.buffers.values() if table.ndim) else point


class FixedCrowdSpace(LawSpace):
    """The exact gradient of the cost of one finite crowd, as a line search needs."""

    def __init__(self, search: Search, precision: str | None = None) -> None:
        super().__init__(search, "float64")

    def _priced(self, point: Rollouts, paths: Paths) -> Rollouts:
        return priced(point, paths, self.precision, 1e3 * EXACT)


class ShakenLawSpace(ShakenSpace, LawSpace):
    """Shaken paths, charged at the tables' prices."""
