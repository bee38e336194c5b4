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


class Equation:
    """M theta = b of each replica, from the sums of the kernel.

    The product of two bumps is a narrower bump at their midpoint. So their entry of M follows from two sums there: the
    products of the values, and of the gradients, of the nearest two bumps with that midpoint.
    """

    def __init__(self, size: int, replicas: int, count: int) -> None:
        along_an_axis, polynomials = GRIDS[size][0], size * (size + 3) // 2
        self.inputs, ridge = bumps(size, *GRIDS[size])
        self.size, self._count, midpoints = len(ridge), count, (2 * along_an_axis - 1) ** size
        # The sums: the source, both kinds at the midpoints, the features, those times the source, and M's first rows.
        features, weighted, rows = 1 + 2 * midpoints + self.size * np.arange(3)
        self._features, self._weighted = slice(features, weighted), slice(weighted, rows)
        places, factors = np.zeros((2, *ridge.shape), int), np.zeros((2, *ridge.shape))
        places[0, :polynomials] = rows + np.arange(polynomials * self.size).reshape(polynomials, -1)
        places[0, polynomials:, :polynomials], factors[0] = places[0, :polynomials, polynomials:].T, 1
        grid = np.indices((along_an_axis,) * size).reshape(size, -1, 1)[::-1]
        middle = 1 + np.tensordot((2 * along_an_axis - 1) ** np.arange(size), grid + grid.mT, 1)
        apart = (np.square(grid - grid.mT) // 4).sum(axis=0)
        places[:, polynomials:, polynomials:] = middle + midpoints, middle
        factors[:, polynomials:, polynomials:] = np.exp(-apart), -self.inputs["bump sharpness"] * apart * np.exp(-apart)
        self._places = places
        self._factors, self._ridge = (each[..., None].repeat(replicas, axis=-1) for each in (factors, count * ridge))

    def sides(self, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """M with its ridge, and b, both times the count."""
        terms = np.ascontiguousarray(sums.T).take(self._places, axis=0)
        terms *= self._factors
        right = sums[:, self._weighted] - sums[:, :1] / self._count * sums[:, self._features]
        return (terms[0] + terms[1] + self._ridge).transpose(2, 0, 1), right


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
