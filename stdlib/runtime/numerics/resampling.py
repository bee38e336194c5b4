"""Turns weighted particles into particles of equal weight."""

from __future__ import annotations

import numpy as np


def systematic(weights: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The parent of each new particle. A particle has its expected number of copies, rounded up or down."""
    count, ends = len(weights), np.cumsum(weights)
    edges = np.minimum((ends / ends[-1] * count + random.random()).astype(int), count)
    return np.repeat(np.arange(count), np.diff(edges, prepend=0))
