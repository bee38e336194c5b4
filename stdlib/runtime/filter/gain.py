"""The gain K = grad h, where h solves Poisson's equation under the law of the particles.

On a basis psi the equation is M theta = b, with M = E[grad psi grad psi'] and b = E[(c - E c) psi]. Gradients are
taken in coordinates that give each replica the identity as covariance, so the units of the states do not matter.
"""

from __future__ import annotations

import numpy as np

from ..model import Values
from .world import World

GRIDS = {1: (9, 2.0), 2: (5, 2.0), 3: (3, 1.3)}  # by states: the bumps along an axis, and the centre of the outermost
FINE_GRIDS = {1: (19, 3.0), 2: (7, 2.4), 3: (4, 1.8)}  # for the gain that is reported, from all particles together
_RIDGE = 1e-3
_FLAT = 1e-10  # an eigenvalue of the correlation matrix below which the cloud has no extent
_ROUNDING = 1e-12  # a spread below this share of a state's size is rounding error
_POINTS_AT_ONCE = 2048


def galerkin_work(size: int, particles: int) -> int:
    """The numbers in the gradients of all features at all particles."""
    return (GRIDS[size][0] ** size + size * (size + 3) // 2) * size * particles


def bumps(size: int, along_an_axis: int, reach: float) -> tuple[Values, np.ndarray]:
    """What places the Gaussian bumps, and the ridge for a basis of linear terms, quadratic terms and those."""
    line = np.linspace(-reach, reach, along_an_axis)
    sharpness = np.array((line[1] - line[0]) ** -2)
    ridge = np.repeat([_RIDGE / 100, _RIDGE], [size * (size + 3) // 2, along_an_axis**size])
    return {"bump centres": np.tile(line, size), "bump sharpness": sharpness}, np.diag(ridge)


def whitening(mean: np.ndarray, spread: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The matrix that gives a cloud the identity as covariance in the directions where it spreads, and its inverse."""
    deviations = np.sqrt(spread.diagonal(0, -2, -1).clip(0))[..., None]
    inverse = np.where(deviations > _ROUNDING * np.abs(mean)[..., None], 1 / deviations, 0)
    variances, axes = np.linalg.eigh(inverse * spread * inverse.mT)
    roots = np.sqrt(np.where(variances > _FLAT, variances, 0))[..., None, :]
    return (axes * np.where(roots > 0, 1 / roots, 0)) @ axes.mT * inverse.mT, deviations * (axes * roots) @ axes.mT


def gains_at(world: World, cloud: np.ndarray, constant: bool, points: np.ndarray) -> np.ndarray:
    """The gain on dZ at the horizon, (points, d, m), from particles and points that come one to a column."""
    (size, count), mean, whitener = cloud.shape, cloud.mean(axis=1, keepdims=True), world.whiteners[-1]
    sensed, offsets = world.call("sensor", cloud, world.steps)["sensor"], cloud - mean
    sources = whitener.T @ whitener @ (sensed - sensed.mean(axis=1, keepdims=True)) / world.run.dt
    if constant:
        return np.repeat([offsets @ sources.T / (count - 1)], points.shape[1], axis=0)
    (shared, ridge), frame = bumps(size, *FINE_GRIDS[size]), whitening(mean[:, 0], offsets @ offsets.T / (count - 1))

    def features(states: np.ndarray) -> Values:
        return world.call("features", frame[0] @ (states - mean), world.steps, shared)

    gram, moments = ridge / 10, np.zeros((len(ridge), len(sources)))
    for first in range(0, count, _POINTS_AT_ONCE):
        found = features(cloud[:, first : first + _POINTS_AT_ONCE])
        gram += (found["slopes"] @ found["slopes"].mT).sum(axis=0) / count
        moments += found["values"] @ sources[:, first : first + _POINTS_AT_ONCE].T / count
    return frame[1] @ np.moveaxis(features(points)["slopes"], -1, 0) @ np.linalg.solve(gram, moments)
