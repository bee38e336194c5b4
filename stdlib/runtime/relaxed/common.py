"""What the clouds of all paths have in common, as the step kernel reads it."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable

import numpy as np

from ..model import Values

Rows = Callable[[np.ndarray], np.ndarray]  # from positions (n, size) to their rows (n, columns)
FAINTEST = -24.0  # the log of a weight that counts for nothing
_RIVALS = 24  # rows with which each is compared
_HEADROOM = 1.5  # times the steepest tilt of a launch, for which the next is prepared


class Grid:
    """A table of particles, in the order in which ever steeper tilts can give them weight.

    Most of a wide window has none on any path. Launches leave those rows out, which changes no sum.
    """

    @np.errstate(all="ignore")
    def __init__(self, table: np.ndarray, entries: np.ndarray) -> None:
        """`entries` has, for each statistic, the entry whose weights its price tilts, or -1."""
        size, ranges = table.shape[1] - len(entries), np.ptp(table, axis=0)
        ranges[:size] = 0
        tilting = size + np.flatnonzero((entries >= 0) & (ranges[size:] > 0))
        logs, values = table[:, :size], table[:, tilting] / ranges[tilting]
        rivals = slice(None, None, -(-len(table) // _RIVALS))
        # A row counts for nothing until a tilt has made up what each rival leads it by, beyond the faintest weight.
        leads, gains = logs[rivals, None] - logs + FAINTEST, np.abs(values[rivals, None] - values)
        gains = gains @ (entries[tilting - size, None] == np.arange(size)).astype(float)
        tilts = np.where(leads > 0, leads / gains, 0).max(axis=0).min(axis=1)
        order = np.argsort(tilts, kind="stable")
        self.buffers = {"common table": table[order], "common ranges": ranges}
        self._tilts, self._lately = tilts[order].tolist(), 0

    @property
    def expected(self) -> int:
        """The rows that the next launch will probably need."""
        return self._lately or len(self._tilts)

    def needed(self, tilt: float) -> int:
        """The rows that a launch with this tilt did need."""
        self._lately = max(bisect.bisect(self._tilts, _HEADROOM * tilt), self._lately - 2)
        return bisect.bisect(self._tilts, tilt)


def gaussian(rows: Rows, centre: np.ndarray, scale: np.ndarray, joint: bool) -> Values | None:
    """From rows that begin with the energy's slope, which is affine. It is None if the law has no finite mass."""
    size = len(centre)

    def either_side(steps: np.ndarray) -> np.ndarray:
        return rows(centre + np.concatenate([steps, -steps])).reshape(2, len(steps), -1)

    ahead, behind = either_side(np.diag(scale) if joint else scale[None])[..., :size]
    curvature = (ahead - behind) * scale / 2  # in units of the window
    if not np.isfinite(curvature).all():
        return None
    bends, axes = np.linalg.eigh(curvature) if joint else (curvature[0], None)
    if not bends.min() > 1e-12 * bends.max() * joint:
        return None
    roots = (bends[None] ** -0.5 if axes is None else axes.T / np.sqrt(bends)[:, None]) * scale
    deviations = np.sqrt(np.square(roots).sum(axis=0))
    additions = (either_side(roots).mean(axis=0) - rows(centre[None])).sum(axis=0)
    # The log of the mass beside the peak and the deviations, which the kernel adds. Independent entries each have one.
    volume = np.log(2 * math.pi / bends * np.square(scale / deviations)).sum() / (2 if joint else 2 * size)
    found = {"common table": np.concatenate([deviations, additions[size:]]), "common volume": np.array(volume)}
    return found | ({"common covariance": roots.T @ roots} if joint else {})


def unread(size: int, columns: int, particles: int, is_gaussian: bool, joint: bool) -> Values:
    """Inputs for a kernel that searches for each path's law by itself."""
    if not is_gaussian:
        return {"common table": np.zeros((particles, columns)), "common ranges": np.zeros(columns)}
    found = {"common table": np.zeros(columns), "common volume": np.zeros(())}
    return found | ({"common covariance": np.zeros((size, size))} if joint else {})
