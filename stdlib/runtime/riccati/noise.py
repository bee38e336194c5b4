"""The exact mean and covariance of a function of independent draws, where it is a sum of functions of one draw each."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

OfDraws = Callable[[np.ndarray], np.ndarray]  # from draws (entries, n) to values (..., n)

MEANS, DEVIATIONS = {"normal": 0.0, "uniform": 0.5}, {"normal": 1.0, "uniform": 12**-0.5}
# Lobatto's rule has nodes at the ends of a panel, so no jump can hide beside one.
_NODES = np.array([-1, -((3 / 7) ** 0.5), 0, (3 / 7) ** 0.5, 1]) / 2 + 0.5
_WEIGHTS = np.array([9, 49, 64, 49, 9]) / 180
_TOLERANCE = 1e-13
_MOST_PANELS = 1 << 14


class Entangled(ArithmeticError):
    """The function mixes draws in a way that sums over single draws cannot follow."""


@dataclass(frozen=True)
class Draws:
    """`plain` says that the functions asked about are affine, or if `curved` quadratic, with only a mean wanted."""

    laws: Sequence[tuple[str, int]]  # each law with its number of entries
    plain: bool

    @property
    def _entries(self) -> list[str]:
        return [law for law, count in self.laws for _ in range(count)]

    @functools.cached_property
    def centre(self) -> np.ndarray:
        return np.array([MEANS[law] for law in self._entries]).reshape(-1, 1)

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        rows = [rng.standard_normal(count) if law == "normal" else rng.random(count) for law in self._entries]
        return np.reshape(rows, (-1, count))

    def moments(self, function: OfDraws, curved: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The mean, and factors (k, ...) whose outer products add up to the covariance."""
        middle = function(self.centre)[..., 0]
        if not len(self.centre):
            return middle, np.zeros((0, *middle.shape))
        if self.plain:
            moves = np.diag([DEVIATIONS[law] for law in self._entries])
            high = np.moveaxis(function(self.centre + moves), -1, 0) - middle
            if not curved:
                return middle, high
            low = np.moveaxis(function(self.centre - moves), -1, 0) - middle
            return middle + (low + high).sum(axis=0) / 2, (high - low) / 2

        def along(entry: int, nodes: np.ndarray) -> np.ndarray:
            points = np.tile(self.centre, len(nodes))
            points[entry] = nodes
            return function(points).reshape(-1, len(nodes)) - middle.reshape(-1, 1)

        trial = self.sample(64, np.random.default_rng(0))
        together = function(trial).reshape(middle.size, -1) - middle.reshape(-1, 1)
        error = np.abs(together - sum(along(entry, nodes) for entry, nodes in enumerate(trial))).max(axis=1)
        if not (error <= 1e-9 * np.abs(together).max(axis=1) + 1e-12 * np.abs(middle).ravel()).all():
            raise Entangled
        mean, factors = middle.ravel().copy(), []
        for entry, law in enumerate(self._entries):
            values, weights = _integrate(lambda nodes, entry=entry: along(entry, nodes), law)  # type: ignore[misc]
            shift = values @ weights
            mean += shift
            deviations = ((values - shift[:, None]) * np.sqrt(weights)).T
            unit = np.maximum(np.linalg.norm(deviations, axis=0), 1e-300)
            _, lengths, directions = np.linalg.svd(deviations / unit, full_matrices=False)
            factors.append((lengths[:, None] * directions * unit)[lengths > 1e-8])
        return mean.reshape(middle.shape), np.concatenate(factors).reshape(-1, *middle.shape)


def _integrate(function: OfDraws, law: str) -> tuple[np.ndarray, np.ndarray]:
    """Values (m, n) and weights (n,) of a quadrature rule whose panels are halved until the second moments settle."""

    def rule(starts: np.ndarray, width: float) -> tuple[np.ndarray, np.ndarray]:
        nodes = starts[:, None] + width * _NODES
        weights = np.broadcast_to(width * _WEIGHTS, nodes.shape)
        if law == "normal":
            nodes = 32 * nodes - 16
            weights = weights * 32 * np.exp(-np.square(nodes) / 2) / np.sqrt(2 * np.pi)
        else:
            nodes = nodes.clip(1e-16, 1 - 1e-16)
        return function(nodes.ravel()).reshape(-1, *nodes.shape), weights

    starts, width, kept = np.arange(64) / 64, 1 / 64, []
    values, weights = rule(starts, width)
    unit = np.sqrt((np.square(values) * weights).sum(axis=(1, 2), keepdims=True)) + 1e-300

    def sums(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return (np.concatenate([values / unit, np.square(values / unit)]) * weights).sum(axis=-1)

    while len(starts):
        if len(starts) > _MOST_PANELS:
            raise Entangled
        coarse, width = sums(values, weights), width / 2
        starts = np.stack([starts, starts + width], axis=1).ravel()
        values, weights = rule(starts, width)
        fine = sums(values, weights)
        rough = np.repeat(np.abs(fine[:, ::2] + fine[:, 1::2] - coarse).max(axis=0) > _TOLERANCE, 2) & (width > 1e-15)
        kept.append((values[:, ~rough].reshape(len(values), -1), weights[~rough].ravel()))
        starts, values, weights = starts[rough], values[:, rough], weights[rough]
    return np.concatenate([each for each, _ in kept], axis=1), np.concatenate([each for _, each in kept])
