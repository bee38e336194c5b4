"""The Gaussian posterior of the unknowns, for many replicas at once."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ..errors import Place, SolveError, located
from ..riccati.policy import square_root
from ..run import Run

_UNMOVED = 0.99  # of its prior variance
_MOST_NAMED = 6

Declared = Sequence[tuple[str, tuple[int, ...], Place]]


def labels(declared: Declared) -> list[str]:
    """The name of each entry, such as x or A[0, 1]."""
    return [f"{name}{list(index) or ''}" for name, shape, _ in declared for index in np.ndindex(*shape)]


def stretches(declared: Declared) -> Iterator[tuple[str, tuple[int, ...], slice]]:
    start = 0
    for name, shape, _ in declared:
        yield name, shape, slice(start, start := start + math.prod(shape))


def by_name(declared: Declared, values: np.ndarray) -> dict[str, np.ndarray]:
    """A vector, or one to a column, cut into the declared shapes."""
    return {name: values[part].reshape(shape + values.shape[1:]) for name, shape, part in stretches(declared)}


def unknown_values(run: Run) -> np.ndarray:
    return np.concatenate([run.values[name].ravel() for name, _, _ in run.facts["unknowns"]])


def believing(run: Run, estimate: np.ndarray) -> Run:
    """The run in which the unknowns have these values."""
    return run.with_params(by_name(run.facts["unknowns"], estimate))


class Posterior:
    """The unknowns are prior mean + root @ u, where u starts as a standard normal, so a prior may be singular.

    The log likelihood is score . e - e' information e / 2, where e is the distance from the prior mean.
    """

    def __init__(self, run: Run, replicas: int) -> None:
        self._declared, found = run.facts["unknowns"], run.call("regression")
        self.prior_mean = np.concatenate([found[f"{name} mean"] for name, _, _ in self._declared])
        size = len(self.prior_mean)
        self._root = np.zeros((size, size))
        for name, _, part in stretches(self._declared):
            self._root[part, part] = square_root(found[f"{name} covariance"])
        rows, unknowns, features = np.array(run.facts["regressors"], int).reshape(-1, 3).T
        self._weights = found["whitening"].T @ found["whitening"]
        self._rows, self._features = rows, features
        self._placing = found["factors"][:, None] * (unknowns[:, None] == np.arange(size))
        self.information, self.score = np.zeros((replicas, size, size)), np.zeros((replicas, size))

    def add(self, gram: np.ndarray, cross: np.ndarray, reference: np.ndarray) -> None:
        """Takes each replica's sums of features times features, and times the surprises of the unknowns `reference`."""
        rows, features = self._rows, self._features
        pairs = gram[:, features[:, None], features] * self._weights[rows[:, None], rows]
        information = self._placing.T @ pairs @ self._placing
        score = (cross @ self._weights)[:, features, rows] @ self._placing + information @ (reference - self.prior_mean)
        if not (np.isfinite(information).all() and np.isfinite(score).all()):
            message = "the regressors of this unknown are too large, or undefined, in some episode"
            raise SolveError(located(self._declared[0][2], message, "check the drift at the states that occur"))
        self.information, self.score = self.information + information, self.score + score

    def _precision(self) -> tuple[np.ndarray, np.ndarray]:
        """Of u, scaled to a unit diagonal, and that scale. A nudge keeps it definite if data swamp the prior."""
        precision = self._root.T @ self.information @ self._root + np.eye(len(self._root))
        scale = 1 / np.sqrt(np.diagonal(precision, axis1=1, axis2=2))[..., None]
        return precision * scale * scale.mT + 1e-15 * len(self._root) * np.eye(len(self._root)), scale

    def mean(self) -> np.ndarray:
        precision, scale = self._precision()
        shift = scale * np.linalg.solve(precision, scale * (self.score @ self._root)[..., None])
        return self.prior_mean + shift[..., 0] @ self._root.T

    def _factor(self) -> np.ndarray:
        """F, where F F' is the covariance of u."""
        precision, scale = self._precision()
        curvatures, axes = np.linalg.eigh(precision)
        return scale * (axes / np.sqrt(curvatures.clip(1e-16))[:, None, :] @ axes.mT)

    def covariance(self) -> np.ndarray:
        factor = self._root @ self._factor()
        return factor @ factor.mT

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        return self.mean() + (self._root @ self._factor() @ rng.standard_normal((*self.score.shape, 1)))[..., 0]

    def unidentified(self, source: str) -> list[str]:
        """Warnings that name the entries about which even the best informed replica has learned nothing."""
        replica = np.trace(self._factor() ** 2, axis1=1, axis2=2).argmin()
        factor, prior = self._factor()[replica], np.square(self._root).sum(axis=1).clip(1e-300)
        variances, axes = np.linalg.eigh(factor @ factor.T)
        left = np.square(self._root @ axes[:, variances > _UNMOVED]).sum(axis=1)
        blind = left > 0.5 * np.square(self._root @ factor).sum(axis=1).clip(1e-6 * prior)
        names = np.array(labels(self._declared))
        alone, together = names[blind & (left > _UNMOVED * prior)], names[blind & (left <= _UNMOVED * prior)]
        causes = [(alone, "nothing in them excites"), (together, "they show only a combination of")]
        return [
            f"{source} cannot identify {_listed(each)}: {cause} {'it' if len(each) == 1 else 'these'}, so the prior "
            "decides; explore with actions that vary independently of the states and of each other"
            for each, cause in causes
            if len(each)
        ]


def _listed(names: np.ndarray) -> str:
    return ", ".join(names[:_MOST_NAMED]) + (f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED))
