"""A fitted value function that can be trusted beyond the states on which it was fitted."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..model import Values
from ..numerics.tall import product, regression
from .function import ValueFunction

_OUTERMOST = 1e-3
_ENOUGH = 1024  # states for a mean curvature, for each of their dimensions
_MARGIN = 0.1  # of the visited range, on each side


def bulk(states: np.ndarray) -> np.ndarray:
    """The states but for the outermost, which are too few to pin a polynomial down."""
    ordered, outer = np.sort(states), round(_OUTERMOST * (states.shape[1] - 1))
    low, high = ordered[:, outer, None], ordered[:, -1 - outer, None]
    return states.compress(((low <= states) & (states <= high)).all(axis=0), axis=1)


def _box(states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A little wider than the states, but not across zero, beyond which a log or a root may be undefined."""
    low, high = states.min(axis=1), states.max(axis=1)
    margin = _MARGIN * (high - low)
    return (
        np.where(low >= 0, np.maximum(low - margin, low / 2), low - margin),
        np.where(high <= 0, np.minimum(high + margin, high / 2), high + margin),
    )


@dataclass(frozen=True)
class Critic:
    """Outside a box, h goes on as a bowl with its mean curvature. A quadratic cost-to-go is left as it is."""

    h: ValueFunction
    low: np.ndarray
    high: np.ndarray
    curvature: np.ndarray

    @classmethod
    def unbounded(cls, h: ValueFunction) -> Critic:
        size = h.features.run.facts["size"]
        return cls(h, np.full(size, -np.inf), np.full(size, np.inf), np.zeros((size, size)))

    @classmethod
    def fitted(cls, h: ValueFunction, states: np.ndarray) -> Critic:
        facts, size = h.features.run.facts, len(states)
        # Only polynomials swing wildly. Other features, such as a log, were chosen for what they do far away.
        if not facts["polynomials"] or h.features.power != 1:
            return cls.unbounded(h)
        box, states = _box(states), states[:, :: 1 + states.shape[1] // (_ENOUGH * size)].copy()
        spread = states.std(axis=1, keepdims=True)
        spread[spread <= 1e-13 * np.abs(states[:, :1])] = np.inf
        standard = (states - states.mean(axis=1, keepdims=True)) / spread
        gradients = np.where(np.isinf(spread), 0, h.gradients(states) * spread)
        slope = regression(standard, gradients)
        values, vectors = np.linalg.eigh(facts["sign"] * (slope + slope.T) / 2)
        convex = (vectors * np.maximum(values, 0)) @ vectors.T
        return cls(h, *box, facts["sign"] * convex / spread / spread.T)

    def buffers(self) -> Values:
        own = {"visited low": self.low, "visited high": self.high, "outer curvature": self.curvature}
        return own | self.h.buffers()

    def values(self, states: np.ndarray) -> np.ndarray:
        near = states.clip(self.low[:, None], self.high[:, None])
        if (near == states).all():
            return self.h.values(states)
        slopes = self.h.gradients(near) + product(self.curvature, states - near) / 2
        return self.h.values(near) + ((states - near) * slopes).sum(axis=0)
