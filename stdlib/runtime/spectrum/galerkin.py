"""The generator projected on a basis under the stationary law, and its eigenvalues."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..endless.chains import Chains
from ..endless.features import Features
from ..errors import UNDEFINED, SolveError, located
from ..model import Values, host_draws
from ..result import sample_mean

GROUPS = 32  # of chains, for standard errors
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Modes:
    """All eigenvalues but the constant's zero, by falling real part."""

    values: np.ndarray
    stderr: np.ndarray
    vectors: np.ndarray  # (1 + rank, modes): coefficients in `Projection.basis`, of unit mean square
    bias: np.ndarray | float = 0.0  # the part of `stderr` that is put down to a basis of the spec's own


class Projection:
    """Sums of psi psi' and psi (L psi)' over visited states, by group of chains. L is P - I in discrete time."""

    def __init__(self, features: Features, pilot: np.ndarray) -> None:
        self.features, self._pilot, self._run = features, pilot, features.run
        self._whitener = features.whitening(pilot, of_slopes=False).matrix
        self._centre = features.values(pilot).mean(axis=1, keepdims=True)
        self.rank, self.samples = len(self._whitener), 0
        self._gram, self._moved = np.zeros((2, GROUPS, 1 + self.rank, 1 + self.rank))

    def basis(self, states: np.ndarray) -> np.ndarray:
        """The constant, then combinations of the features that are about orthonormal: (1 + rank, points)."""
        return np.vstack([np.ones(states.shape[1]), self._whitener @ (self.features.values(states) - self._centre)])

    def in_features(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Coefficients in `basis` as the features' centre, constants, and weights of the centred features."""
        return self._centre, vectors[0], self._whitener.T @ vectors[1:]

    def add(self, chains: Chains) -> None:
        states = chains.states
        # Products by group are small, which keeps BLAS from waking its threads for each.
        values, changes = (
            self._whitener @ each.reshape(len(each), GROUPS, -1).swapaxes(0, 1)
            for each in (self.features.values(states) - self._centre, self._generated(chains, states))
        )
        if not np.isfinite(values.sum() + changes.sum()):
            message = "the basis or its derivatives are not finite on states that the chain visits"
            raise SolveError(located(self._run.facts["basis"], message, UNDEFINED))
        values = np.concatenate([np.ones_like(values[:, :1]), values], axis=1)
        self._gram += values @ values.mT
        self._moved[..., 1:] += values @ changes.mT
        self.samples += states.shape[1]

    def _generated(self, chains: Chains, states: np.ndarray) -> np.ndarray:
        """L of each feature: exact for a diffusion, and else an unbiased estimate from two mirrored steps."""
        facts, features = self._run.facts, self.features
        if facts["diffusion"]:
            result = chains.call("drift term", states, features.buffers)["values"]
            for draws in _unit_draws(facts["step draws"], states.shape[1]):
                column = {"diffusion column": chains.call("shock", states, draws)["values"]}
                result = result + chains.call("curvature", states, features.buffers | column)["values"] / 2
            return result
        draws = host_draws(facts["step draws"], states.shape[1], chains.generator())
        mirrored = {name: (law == "uniform") - draws[name] for name, _, law in facts["step draws"]}
        ahead = sum(features.values(chains.call("step", states, each)["states"]) for each in (draws, mirrored))
        return (ahead / 2 - features.values(states)) / self._run.dt

    def span(self, degree: float) -> np.ndarray:
        """The constant and the monomials up to a degree, as columns of coefficients in `basis`."""
        own = self.features.whitening(self._pilot, of_slopes=False, degree=degree).matrix
        span = np.eye(1 + self.rank, 1 + len(own))
        span[1:, 1:] = self.basis(self._pilot)[1:] @ (own @ (self.features.values(self._pilot) - self._centre)).T
        span[1:, 1:] /= self._pilot.shape[1]
        return span

    def modes(self, span: np.ndarray) -> Modes:
        grams, moves = (span.T @ each @ span * (GROUPS / self.samples) for each in (self._gram, self._moved))
        gram, inverse = grams.mean(axis=0), np.linalg.pinv(grams.mean(axis=0), 1e-14, hermitian=True)
        operator = inverse @ moves.mean(axis=0)
        values, vectors = np.linalg.eig(operator[1:, 1:])
        right = np.vstack([operator[0, 1:] @ vectors / values, vectors])
        left = np.linalg.pinv(vectors) @ inverse[1:]
        # How far each group's own sums would move each eigenvalue, to first order.
        shifts = (left.T * (moves @ right - values * (grams @ right))).sum(axis=1).T
        stderr = np.hypot(sample_mean(shifts.real).stderr, sample_mean(shifts.imag).stderr)
        right = right / np.sqrt((right.conj() * (gram @ right)).sum(axis=0).real)
        # Real parts that differ only by rounding tie, and then the slower rotation comes first.
        real_parts = np.round(values.real / (np.abs(values).min() + 1e-300), 7)
        order = np.lexsort((-values.imag, np.abs(values.imag), -real_parts))
        return Modes(values[order], np.hypot(stderr, _ROUNDING * np.abs(values))[order], (span @ right)[:, order])


def draw_count(draws: list[tuple[str, tuple[int, ...], str]]) -> int:
    return sum(math.prod(shape) for _, shape, _ in draws)


def _unit_draws(draws: list[tuple[str, tuple[int, ...], str]], points: int) -> Iterator[Values]:
    """Draws that are zero but for one entry of 1, for each entry in turn."""
    zeros = {name: np.zeros((*shape, points)) for name, shape, _ in draws}
    for name, shape, _ in draws:
        for index in np.ndindex(shape):
            unit = zeros[name].copy()
            unit[index] = 1
            yield zeros | {name: unit}
