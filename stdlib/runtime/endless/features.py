"""Conditions a basis on the states that a chain visits, and turns coefficients back into those of the spec's own."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..errors import UNDEFINED, SolveError, located
from ..model import Values
from ..numerics.tall import triangle
from ..run import Run
from .chains import STATES, of_states

_DEPENDENT = 1e-12  # a singular value, relative to the largest, that is only rounding
# The largest condition of features whose products can be summed first and whitened afterwards.
_TAME = {"float32": 50, "float64": 1e4}


@dataclass(frozen=True)
class Features:
    """The features that kernels compute, given `buffers`: the spec's, with polynomials in standardised variables."""

    run: Run
    buffers: Values

    @classmethod
    def fitted(cls, run: Run, states: np.ndarray, power: float = 1.0) -> Features:
        """A plan may take its polynomial in a `power` of the state."""
        buffers: Values = {} if power == 1 else {"power": np.array(power)}
        for n, values in run.call(
            "variables", cls(run, buffers).inputs | {STATES: states}, {"paths": states.shape[1]}
        ).items():
            centre, spread = values.mean(axis=1), values.std(axis=1)
            moves = spread > 1e-13 * np.abs(centre)
            centre = np.where(moves, centre, values[:, 0])
            buffers |= {f"polynomial {n} centre": centre, f"polynomial {n} gain": 1 / np.where(moves, spread, 1)}
        return cls(run, buffers)

    @property
    def inputs(self) -> Values:
        return {"power": np.ones(())} | self.buffers

    @property
    def power(self) -> float:
        return float(self.inputs["power"])

    def values(self, states: np.ndarray) -> np.ndarray:
        """(features, points)"""
        return of_states(self.run, "features", self.inputs, states)

    def slopes(self, states: np.ndarray) -> np.ndarray:
        """(states, features, points)"""
        return of_states(self.run, "feature slopes", self.inputs, states)

    @functools.cached_property
    def to_written(self) -> np.ndarray:
        """The matrix that takes coefficients of these features to those of the spec's, up to a constant."""
        matrix = np.eye(self.run.facts["features"])
        for n, (start, table) in enumerate(self.run.facts["polynomials"]):
            powers, block = np.array(table), np.ones((len(table), len(table)))
            orders = np.arange(powers.max() + 1)
            binomials = np.array([[math.comb(p, q) for p in orders] for q in orders], float)
            centres, gains = (self.buffers[f"polynomial {n} {key}"] for key in ("centre", "gain"))
            for column, centre, gain in zip(powers.T, centres, gains, strict=True):
                # The coefficient of x^q in (gain (x - centre))^p.
                single = binomials * gain**orders * (-centre) ** np.maximum(orders - orders[:, None], 0)
                block *= single[np.ix_(column, column)]
            matrix[start : start + len(table), start : start + len(table)] = block
        return matrix

    @functools.cached_property
    def degrees(self) -> np.ndarray:
        """Of each monomial, and 0 for the other features."""
        degrees = np.zeros(self.run.facts["features"], int)
        for start, table in self.run.facts["polynomials"]:
            degrees[start : start + len(table)] = np.sum(table, axis=1)
        return degrees

    def whitening(self, samples: np.ndarray, of_slopes: bool) -> Whitening:
        """Makes the features orthonormal, given their `slopes` or their `values` at some states. Values are centred."""
        points, samples = samples.shape[-1], samples.swapaxes(0, 1) if of_slopes else samples[:, None]
        sizes = np.sqrt(np.einsum("kin,kin->k", samples, samples) / samples[0].size)
        if not np.isfinite(sizes).all() and not (finite := np.isfinite(samples).all(axis=(1, 2))).all():
            raise self.not_finite(int(finite.argmin()), of_slopes)
        # Scaled before centring, so that what rounding leaves of a constant stays small.
        sizes[sizes == 0] = 1
        centred = samples if of_slopes else samples - samples.mean(axis=2, keepdims=True)
        scaled = np.multiply(centred, 1 / sizes[:, None, None], order="C").reshape(len(sizes), -1)
        return Whitening.of(triangle(scaled.T) / np.sqrt(scaled.shape[1]), sizes * np.sqrt(scaled.shape[1] / points))

    def not_finite(self, feature: int, of_slopes: bool) -> SolveError:
        what = f"{'the gradient of ' * of_slopes}feature {feature} of the basis"
        message = f"{what} is not finite on states that the chain visits"
        return SolveError(located(self.run.facts["basis"], message, UNDEFINED))


@dataclass(frozen=True)
class Whitening:
    matrix: np.ndarray  # (rank, features): its rows combine the features into orthonormal functions
    unseen: np.ndarray  # (features - rank, features): combinations that are constant on the visited states
    condition: float  # of the features that are left; that of their Gram matrix is its square
    coordinates: np.ndarray  # (rank, features): each feature in the orthonormal functions, scaled to a size of 1

    @classmethod
    def of(cls, factor: np.ndarray, sizes: np.ndarray) -> Whitening:
        """`factor.T @ factor` is the Gram matrix of the features over their sizes."""
        _, singular, directions = np.linalg.svd(factor)
        largest = singular.max(initial=1)
        rank = int((singular > _DEPENDENT * largest).sum())
        unseen = np.where(np.abs(directions[rank:]) > 1e-6, directions[rank:], 0) / sizes
        kept, singular = directions[:rank], singular[:rank, None]
        return cls(kept / singular / sizes, unseen, largest / singular[-1, 0] if rank else np.inf, singular * kept)

    @property
    def rank(self) -> int:
        return len(self.matrix)

    def span(self, chosen: np.ndarray) -> np.ndarray:
        """Orthonormal columns that span some of the features, in the orthonormal functions."""
        directions, singular, _ = np.linalg.svd(self.coordinates[:, chosen], full_matrices=False)
        return directions[:, singular > _DEPENDENT * max(singular[0], 1)]

    def split(self, precision: str) -> Split:
        size = self.matrix.shape[1]
        if self.condition < _TAME[precision] and self.rank == size:
            return Split(np.eye(size), self.matrix, 0)
        return Split(np.concatenate([self.matrix, np.zeros_like(self.unseen)]), np.eye(self.rank, size), 1)


class Split(NamedTuple):
    """The whitening matrix as `after @ inside`. A kernel applies `inside` at each step, unless it is the identity."""

    inside: np.ndarray
    after: np.ndarray
    needed: int
