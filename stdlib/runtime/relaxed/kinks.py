"""Where the kinks of a fitted cost to go may lie."""

from __future__ import annotations

import functools
import itertools

import numpy as np

_FOUND_DIRECTIONS = 3
_WIDTH = 1.5  # of a kink, in gaps between its neighbours


@functools.cache
def _directions(size: int) -> tuple[np.ndarray, int]:
    """Unit vectors, and the number of kinks along each."""
    if size <= 2:
        angles = np.arange(1 if size == 1 else 8) * np.pi / 8
        return np.stack([np.cos(angles), np.sin(angles)], axis=1)[:, :size], 16 if size == 1 else 8
    rows = list(np.eye(size))
    for together in range(2, 4 if size <= 4 else 3 if size <= 8 else 2):
        for (first, *others), signs in itertools.product(
            itertools.combinations(rows[:size], together), itertools.product((1, -1), repeat=together - 1)
        ):
            rows.append((first + np.dot(signs, others)) / together**0.5)
    return np.array(rows), int(np.clip(160 // len(rows), 3, 8))


def bends(z: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """The covariance of what is left of the adjoint beside its best affine fit."""
    slopes = slopes - slopes.mean(axis=1, keepdims=True)
    cross, own = np.einsum("in,jn->ij", z, slopes), np.einsum("in,jn->ij", z, z) + 1e-9 * np.eye(len(z))
    return np.nan_to_num(np.einsum("in,jn->ij", slopes, slopes) - cross.T @ np.linalg.solve(own, cross)) / z.shape[1]


@functools.lru_cache(maxsize=64)
def _knot_rule(each: int, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Ranks among the samples, a matrix from those samples to the knots, and one from the knots to their gaps."""
    shares, unit = np.linspace(0.01, 0.99, each) if each >= 6 else (np.arange(each) + 0.5) / each, np.eye(each)
    blend = (unit + np.linspace(unit[0], unit[-1], each, axis=1)) / 2
    return (shares * count).astype(int), blend, np.array(np.gradient(unit, axis=1))


def candidates(z: np.ndarray, slopes: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Directions and offsets of kinks: half evenly over the samples' range, and half where the samples are dense."""
    directions, each = _directions(len(z))
    if len(z) > 2:  # also the directions in which the adjoint is furthest from affine
        directions = np.concatenate([directions, np.linalg.eigh(bends(z, slopes))[1].T[-_FOUND_DIRECTIONS:]])
    each = min(each, count * len(z) // (8 * len(directions)))
    if each < 2:
        return directions[:0], np.zeros(0)
    ranks, blend, spacing = _knot_rule(each, z.shape[1])
    knots = np.sort(directions @ z, axis=1)[:, ranks] @ blend
    sharpness = 1 / (_WIDTH * np.maximum(knots @ spacing, 1e-3))
    rows = (sharpness[..., None] * directions[:, None]).reshape(-1, len(z))
    return rows, -(sharpness * knots).ravel()
