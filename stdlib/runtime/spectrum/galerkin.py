"""The generator projected on a basis under the stationary law, and its eigenvalues."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..device import Paths
from ..endless.chains import Chains, mean_of_few, of_states
from ..endless.features import Features
from ..errors import UNDEFINED, SolveError, located

GROUPS = 32  # of chains, for standard errors
_ROUNDING = 1e-12
_MOST_WAITING = 1 << 21  # numbers, in states that are still to be summed
_FEWEST_PATHS = 512  # in a launch; each takes several states in turn


@dataclass(frozen=True)
class Modes:
    """All eigenvalues but the constant's zero, by falling real part."""

    values: np.ndarray
    stderr: np.ndarray
    vectors: np.ndarray  # (1 + rank, modes): coefficients in the basis of `Projection`, of unit mean square
    bias: np.ndarray | float = 0.0  # the part of `stderr` that is put down to a basis of the spec's own


class Projection:
    """Sums of psi psi' and psi (L psi)' over visited states, by group of chains. L is P - I in discrete time.

    The basis psi is the constant, then combinations of the features that are about orthonormal where `chains` stand.
    """

    def __init__(self, chains: Chains) -> None:
        self._chains, self._run, self.features = chains, chains.run, Features.fitted(chains.run, chains.states)
        values = self.features.values(chains.states)
        self._whitening, self._centre = self.features.whitening(values, False), values.mean(axis=1, keepdims=True)
        self.rank, self._samples, self._waiting = self._whitening.rank, 0, list[np.ndarray]()
        self._gram, self._moved = np.zeros((2, GROUPS, 1 + self.rank, 1 + self.rank))

    def in_features(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Coefficients in the basis as the features' centre, constants, and weights of the centred features."""
        return self._centre, vectors[0], self._whitening.matrix.T @ vectors[1:]

    def functions(self, vectors: np.ndarray, states: np.ndarray) -> np.ndarray:
        """The values of the functions with these columns of coefficients: (functions, points)."""
        centre, constants, weights = self.in_features(vectors)

        def combined(theta: np.ndarray) -> np.ndarray:
            values = of_states(self._run, "value", self.features.buffers | {"theta value": theta}, states)
            return values - theta @ centre

        rows = [combined(each.real) + (1j * combined(each.imag) if each.imag.any() else 0) for each in weights.T]
        return constants[:, None] + np.array(rows)

    def add(self, states: np.ndarray) -> None:
        """Takes a look at all chains."""
        self._waiting.append(states.reshape(len(states), GROUPS, -1).swapaxes(0, 1))
        if len(self._waiting) * states.size >= _MOST_WAITING:
            self._sum_waiting()

    def _sum_waiting(self) -> None:
        run, (inside, after, needed) = self._run, self._whitening.split("float64")
        groups, self._waiting = np.concatenate(self._waiting, axis=-1), []
        count = groups.shape[-1]
        looks = next(n for n in range(max(1, count // _FEWEST_PATHS), 0, -1) if count % n == 0)
        buffers = self.features.buffers | {"feature means": self._centre[:, 0], "whitening matrix": inside}
        shared, sums = run.upload(buffers, "float64"), []
        for states in groups:
            samples = run.upload({"samples": states.reshape(len(states), looks, -1).swapaxes(0, 1)}, "float64")
            paths = Paths(count // looks, run.seed, next(self._chains.sweeps))
            found = run.launch("project", "float64", paths, shared | samples, {"looks": looks, "whiten": needed})
            sums.append([run.device.to_numpy(found[name]) for name in ("gram", "moved")])
        whitened = np.array(sums) @ self._whitening.matrix.T
        if not np.isfinite(whitened).all():
            message = "the basis or its derivatives are not finite on states that the chain visits"
            raise SolveError(located(run.facts["basis"], message, UNDEFINED))
        gram, moved = np.concatenate([whitened[:, :, :1], after @ whitened[:, :, 1:]], axis=2).swapaxes(0, 1)
        self._gram[..., 1:] += gram
        self._gram[:, 1:, 0] += gram[:, 0]
        self._gram[:, 0, 0] += count
        self._moved[..., 1:] += moved
        self._samples += count

    def span(self, degree: float) -> np.ndarray:
        """The constant and the monomials up to a degree, as columns of coefficients in the basis."""
        own = self._whitening.span(self.features.degrees <= degree)
        span = np.eye(1 + self.rank, 1 + own.shape[1])
        span[1:, 1:] = own
        return span

    def modes(self, span: np.ndarray) -> Modes:
        if self._waiting:
            self._sum_waiting()
        grams, moves = (span.T @ each @ span / self._samples for each in (self._gram, self._moved))
        gram, inverse = grams.mean(axis=0), np.linalg.pinv(grams.mean(axis=0), 1e-14)
        operator = inverse @ moves.mean(axis=0)
        values, vectors = np.linalg.eig(operator[1:, 1:])
        right = np.vstack([operator[0, 1:] @ vectors / values, vectors])
        left = np.linalg.pinv(vectors) @ inverse[1:]
        # How far each group's own sums would move each eigenvalue, to first order.
        shifts = (left.T * (moves @ right - values * (grams @ right))).sum(axis=1).T
        stderr = np.hypot(mean_of_few(shifts.real).stderr, mean_of_few(shifts.imag).stderr)
        right = right / np.sqrt((right.conj() * (gram @ right)).sum(axis=0).real)
        # Real parts that differ only by rounding tie, and then the slower rotation comes first.
        real_parts = np.round(values.real / (np.abs(values).min() + 1e-300), 7)
        order = np.lexsort((-values.imag, np.abs(values.imag), -real_parts))
        return Modes(values[order], np.hypot(stderr, _ROUNDING * np.abs(values))[order], (span @ right)[:, order])
