"""The fixed points on which the convex planner fits its functions and averages over the noise."""

from __future__ import annotations

import itertools
import math

import numpy as np

from ..model import Values

_REACH = 1.5  # the points spread this much further than the paths
_GRIDS = {1: 21, 2: 9, 3: 5}  # bumps along each axis
_RIDGE = 1e-7


def _spread_evenly(count: int, size: int) -> np.ndarray:
    """Points of the unit cube in mirrored pairs, from Roberts' additive recurrence."""
    if size == 1:
        return (np.arange(count)[:, None] + 0.5) / count
    ratio = 2.0
    for _ in range(40):
        ratio = (1 + ratio) ** (1 / (size + 1))
    half = (0.5 + np.arange(1, count // 2 + 1)[:, None] / ratio ** np.arange(1, size + 1)) % 1
    if size > 4:  # the recurrence needs many points to fill many dimensions
        half = np.random.default_rng(0).permuted(np.tile(_spread_evenly(len(half), 1), size), axis=0)
    return np.concatenate([half, 1 - half])


def _normal(uniform: np.ndarray) -> np.ndarray:
    """Points with exactly the mean and covariance of a standard normal."""
    from scipy import special

    points = special.ndtri(uniform)
    return np.linalg.solve(np.linalg.cholesky(points.T @ points / len(points)), points.T).T


def noise_nodes(laws: list[str], small: bool) -> Values:
    """Nodes and weights for the mean over one step's draws. A `small` step needs only their first moments."""
    size = len(laws)
    if small and size and "uniform" not in laws:
        nodes = math.sqrt(size) * np.concatenate([np.eye(size), -np.eye(size)])
    elif size:
        nodes, normal = _spread_evenly(max(32 if size == 1 else 64, 8 * size), size), np.array(laws) == "normal"
        nodes[:, normal] = _normal(nodes[:, normal]) if normal.any() else 0
    else:
        nodes = np.zeros((1, 0))
    return {"noise nodes": nodes, "node weights": np.full(len(nodes), 1 / len(nodes))}


class Design:
    """Points in standardised states, the first at the origin, and least-squares fits to values there."""

    def __init__(self, size: int) -> None:
        self._size = size
        if size in _GRIDS:
            reach = 4.5 - size / 2
            grid = np.array(list(itertools.product(np.linspace(-reach, reach, _GRIDS[size]), repeat=size)))
            centres, width = grid[np.linalg.norm(grid, axis=1) <= 1.2 * reach], 2.4 * reach / (_GRIDS[size] - 1)
        else:
            centres, width = 2 * np.concatenate([np.zeros((1, size)), np.eye(size), -np.eye(size)]), math.sqrt(size)
        self.shared = {"bump centres": centres, "bump sharpness": np.array(0.5 / width**2)}
        self._pairs = np.triu_indices(size)
        count = 2 * math.ceil(1.5 * (len(centres) + len(self._pairs[0]) + size + 1))
        uniform = _spread_evenly(count, size)
        points = 8 * uniform - 4 if size == 1 else _REACH * _normal(uniform)
        self.points = points = np.concatenate([np.zeros((1, size)), points])
        bumps = np.exp(-np.square(points[:, None] - centres).sum(axis=-1) * self.shared["bump sharpness"])
        affine = np.insert(points, 0, 1, axis=1)
        quadratic = np.concatenate([affine, points[:, self._pairs[0]] * points[:, self._pairs[1]]], axis=1)
        self._slope, self._value = _fitting(affine, bumps, size), _fitting(quadratic, bumps, size)
        self._quadratic, self._to_quadratic = quadratic, np.linalg.pinv(quadratic)
        self._square = self._to_quadratic[1 + size :]
        self.shared["design reach"] = np.abs(points).max()

    def beyond_quadratic(self, values: np.ndarray) -> np.ndarray:
        """What the best quadratic leaves of values (points, replicas)."""
        return values - self._quadratic @ (self._to_quadratic @ values)

    def slope(self, values: np.ndarray) -> Values:
        """From values (p, points, replicas), the policy's tables."""
        found = self._slope @ values
        linear, bumps = found[:, 1 : 1 + self._size], found[:, 1 + self._size :]
        return {"policy offset": found[:, 0], "policy linear": linear, "policy bumps": bumps}

    def value(self, values: np.ndarray, scale: np.ndarray) -> Values:
        """From values (points, replicas), the value's coefficients, and a convex Hessian in the states' own units."""
        values = values - values[0]
        found, split = self._value @ values, 1 + self._size + len(self._pairs[0])
        rising, falling = self._parts(np.array([found[1 + self._size : split], self._square @ values]))
        return {
            "value linear": found[1 : 1 + self._size],
            "value rising": rising[0],
            "value falling": falling[0],
            "value bumps": found[split:],
            "value curvature": 2 * (rising[1] - falling[1]) / scale / scale[:, None],
        }

    def _parts(self, upper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The convex and the concave parts of quadratic forms, from coefficients (forms, monomials, replicas)."""
        form = np.zeros((len(upper), upper.shape[-1], self._size, self._size))
        form[..., self._pairs[0], self._pairs[1]] = np.where(np.abs(upper) < 1e300, upper, 0).mT / 2
        curvatures, axes = np.linalg.eigh(form + form.mT)
        parts = np.array([np.maximum(curvatures, 0), np.minimum(curvatures, 0)])
        rising, falling = (axes * parts[..., None, :] @ axes.mT).transpose(0, 1, 3, 4, 2)
        return rising, falling


def _fitting(polynomial: np.ndarray, bumps: np.ndarray, size: int) -> np.ndarray:
    """The matrix from values to the coefficients of a polynomial and of the bumps.

    Only the polynomial reaches beyond the points, so it is fitted first where the bumps can mend all its misfit.
    """
    first = np.linalg.pinv(polynomial)
    rest, ridge = np.eye(len(bumps)) - polynomial @ first, _RIDGE * np.eye(bumps.shape[1])
    if size == 1:
        return np.concatenate([first, np.linalg.solve(bumps.T @ bumps + ridge, bumps.T @ rest)])
    second = np.linalg.solve(bumps.T @ rest @ bumps + 1e3 * ridge, bumps.T @ rest)
    return np.concatenate([first - first @ bumps @ second, second])
