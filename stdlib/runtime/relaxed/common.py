"""What the clouds of all paths have in common, as the step kernel reads it."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ..model import Values

Rows = Callable[[np.ndarray], np.ndarray]  # from positions (n, size) to their rows (n, columns)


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
        return {"common table": np.zeros((particles, columns))}
    found = {"common table": np.zeros(columns), "common volume": np.zeros(())}
    return found | ({"common covariance": np.zeros((size, size))} if joint else {})
