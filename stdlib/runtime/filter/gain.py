"""The gain K = grad h, where h solves Poisson's equation under the law of the particles.

On a basis psi the equation is M theta = b, with M = E[grad psi grad psi'] and b = E[(c - E c) psi]. Gradients are
taken in coordinates that give each replica the identity as covariance, so the units of the states do not matter.
"""

from __future__ import annotations

import itertools

import numpy as np

_RIDGE = 1e-3
_FLAT = 1e-10  # an eigenvalue of the correlation matrix below which the cloud has no extent
_ROUNDING = 1e-12  # a spread below this share of a state's size is rounding error
_GRIDS = {1: (9, 2.0), 2: (5, 2.0), 3: (3, 1.3)}  # by states: the bumps along an axis, and the centre of the outermost
_FINE_GRIDS = {1: (19, 3.0), 2: (7, 2.4), 3: (4, 1.8)}  # for the gain that is reported, from all particles together
MOST_STATES = max(_GRIDS)
_FEATURES = np.float32  # ample for whitened coordinates, and much faster


def centred(values: np.ndarray) -> np.ndarray:
    return values - values.mean(axis=-1, keepdims=True)


def covariance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return centred(a) @ centred(b).mT / (a.shape[-1] - 1)


def constant_update(cloud: np.ndarray, sensed: np.ndarray, reading: np.ndarray) -> np.ndarray:
    """Feedback with a linear h, integrated exactly over the step. It is Bayes' rule for a linear Gaussian model."""
    offsets, others = centred(sensed), cloud.shape[-1] - 1
    variances, axes = np.linalg.eigh(offsets @ offsets.mT / others)
    cross, spread = centred(cloud) @ offsets.mT @ axes / others, 1 + np.maximum(variances, 0)[:, None]
    shift = (cross / spread) @ axes.mT @ (reading - sensed.mean(axis=-1, keepdims=True))
    return cloud + shift - (cross / (spread + np.sqrt(spread))) @ axes.mT @ offsets


def galerkin_work(size: int, particles: int) -> int:
    """The numbers in the gradients of all features at all particles."""
    return (_GRIDS[size][0] ** size + size * (size + 3) // 2) * size * particles


class Whitening:
    """The map that gives each replica zero mean and the identity as covariance, in the directions where it spreads."""

    def __init__(self, cloud: np.ndarray) -> None:
        self._mean, spread = cloud.mean(axis=-1, keepdims=True), covariance(cloud, cloud)
        deviations = np.sqrt(np.diagonal(spread, axis1=1, axis2=2))[..., None]
        inverse = np.where(deviations > _ROUNDING * np.abs(self._mean), 1 / deviations, 0)
        variances, axes = np.linalg.eigh(inverse * spread * inverse.mT)
        roots = np.sqrt(np.where(variances > _FLAT, variances, 0))[:, None]
        self.inverse = deviations * (axes * roots) @ axes.mT
        self._matrix = (axes * np.where(roots > 0, 1 / roots, 0)) @ axes.mT * inverse.mT

    def __call__(self, cloud: np.ndarray) -> np.ndarray:
        return self._matrix @ (cloud - self._mean)


class Galerkin:
    """Poisson's equation on linear terms, quadratic terms and a grid of Gaussian bumps."""

    def __init__(self, cloud: np.ndarray, fine: bool = False) -> None:
        self.whitening, (_, size, count) = Whitening(cloud), cloud.shape
        bumps, reach = (_FINE_GRIDS if fine else _GRIDS)[size]
        line = np.linspace(-reach, reach, bumps, dtype=_FEATURES)
        self._centres = np.array(list(itertools.product(line, repeat=size)))[..., None]
        self._sharpness = (line[1] - line[0]) ** -2
        self._values, self._slopes = self._features(cloud)
        gram = (self._slopes @ self._slopes.mT).astype(float) / count
        is_bump = np.arange(gram.shape[1]) >= gram.shape[1] - len(self._centres)
        self._gram = gram + np.diag(np.where(is_bump, _RIDGE, _RIDGE / 100) / (10 if fine else 1))

    def gradient(self, source: np.ndarray, points: np.ndarray | None = None) -> np.ndarray:
        """The whitened gain for `source`, which has a value for each particle: at the particles, or at `points`."""
        slopes = self._slopes if points is None else self._features(points)[1]
        moments = self._values @ (centred(source) / source.shape[-1]).astype(_FEATURES)[..., None]
        theta = np.linalg.solve(self._gram, moments).astype(_FEATURES)
        return (theta.mT @ slopes).reshape(len(slopes), self._centres.shape[1], -1)

    def _features(self, cloud: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values, (replicas, features, n), and the gradients, (replicas, features, d * n)."""
        points, size = self.whitening(cloud).astype(_FEATURES), cloud.shape[1]
        offsets = self._centres - points[:, None]
        exponents = -0.5 * self._sharpness * np.square(offsets).sum(axis=2)
        bumps = np.exp(np.maximum(exponents, -30))  # denormal numbers are slow
        rows, columns = np.triu_indices(size)
        values = np.concatenate([points, points[:, rows] * points[:, columns], bumps], axis=1)
        slopes = np.zeros((*values.shape[:2], *points.shape[1:]), _FEATURES)
        slopes[:, range(size), range(size)] = 1
        for feature, (i, j) in enumerate(zip(rows, columns, strict=True), size):
            slopes[:, feature, i] += points[:, j]
            slopes[:, feature, j] += points[:, i]
        np.multiply(offsets, (self._sharpness * bumps)[:, :, None], out=slopes[:, size + len(rows) :])
        return values, slopes.reshape(*values.shape[:2], -1)
