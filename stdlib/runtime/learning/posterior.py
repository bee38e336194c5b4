"""The Gaussian posterior of the unknowns, for many replicas at once."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from ..errors import Place, SolveError, located
from ..riccati.policy import square_root
from ..run import Run

_UNMOVED = 0.99  # of its prior variance
_MOST_NAMED = 6

Declared = Sequence[tuple[str, tuple[int, ...], Place]]


def labels(declared: Declared) -> list[str]:
    """The name of each entry, such as x or A[0, 1]."""
    return [f"{name}{list(index) or ''}" for name, shape, _ in declared for index in product(*map(range, shape))]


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

    The log likelihood is score . u - u' information u / 2.
    """

    def __init__(self, run: Run, replicas: int) -> None:
        self._declared, found = run.facts["unknowns"], run.call("regression")
        self.prior_mean = np.concatenate([found[f"{name} mean"] for name, _, _ in self._declared])
        size = len(self.prior_mean)
        self._root = np.zeros((size, size))
        for name, _, part in stretches(self._declared):
            self._root[part, part] = square_root(found[f"{name} covariance"])
        rows, unknowns, features = np.array(run.facts["regressors"], int).reshape(-1, 3).T
        self._whitening, self._weights = found["whitening"], found["whitening"].T @ found["whitening"]
        self._rows, self._features, self._unknowns, self._factors = rows, features, unknowns, found["factors"]
        self._loading = self._factors[:, None] * self._root[unknowns]  # from u to the coefficient of each regressor
        self._pair_weights = self._weights[rows[:, None], rows]
        self._pairs = features[:, None] * (features.max(initial=0) + 1) + features  # places in a flat Gram matrix
        # Most often each entry of u moves one regressor, and then the information is the Gram matrix, rearranged.
        self._direct = len(rows) > 0 and np.count_nonzero(self._loading, axis=0).max() <= 1
        if self._direct:
            own = np.abs(self._loading).argmax(axis=0)
            scale, both = self._loading[own, np.arange(size)], (own[:, None], own)
            self._pairs, self._pair_weights = self._pairs[both], self._pair_weights[both] * np.outer(scale, scale)
        self.information, self.score = np.zeros((replicas, size, size)), np.zeros((replicas, size))

    def add(self, gram: np.ndarray, cross: np.ndarray, reference: np.ndarray) -> None:
        """Takes each replica's sums of features times features, and times the surprises of the unknowns `reference`."""
        information = gram.reshape(len(gram), -1).take(self._pairs, axis=1)
        information *= self._pair_weights
        if not self._direct:
            information = self._loading.T @ (information @ self._loading)
        surprises = cross + gram @ self._change(reference, cross.shape[1:])
        score = (surprises @ self._weights)[:, self._features, self._rows] @ self._loading
        if not math.isfinite(information.sum() + score.sum()):
            message = "the regressors of this unknown are too large, or undefined, in some episode"
            raise SolveError(located(self._declared[0][2], message, "check the drift at the states that occur"))
        self.information += information
        self.score += score

    def explained(self, gram: np.ndarray, cross: np.ndarray, mean: np.ndarray) -> np.ndarray:
        """How much of each row's whitened squares the posterior `mean` removes. The sums are from the prior mean."""
        change = self._change(mean, cross.shape)
        return np.diag(self._whitening @ (2 * cross - gram @ change).T @ change @ self._whitening.T)

    def _change(self, unknowns: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """How far some unknowns move the coefficient of each feature in each row from the prior mean's."""
        change = self._factors * (unknowns - self.prior_mean)[self._unknowns]
        return np.bincount(self._features * shape[1] + self._rows, change, math.prod(shape)).reshape(shape)

    def _precision(self) -> np.ndarray:
        """Of u. A nudge keeps it definite if data swamp the prior."""
        precision = self.information.copy()
        diagonal = precision.reshape(len(precision), -1)[:, :: len(self._root) + 1]
        diagonal += 1 + 1e-15 * len(self._root) * diagonal
        return precision

    def mean(self) -> np.ndarray:
        return self._most_likely(self.score[..., None])

    def _most_likely(self, score: np.ndarray) -> np.ndarray:
        return self.prior_mean + np.linalg.solve(self._precision(), score)[..., 0] @ self._root.T

    def _precision_root(self) -> np.ndarray:
        """L, where L L' is the precision of u."""
        precision = self._precision()
        try:
            return np.linalg.cholesky(precision)
        except np.linalg.LinAlgError:  # rounding has outweighed the nudge
            scale = np.sqrt(precision.diagonal(0, 1, 2))[..., None]
            curvatures, axes = np.linalg.eigh(precision / scale / scale.mT)
            return scale * axes * np.sqrt(curvatures.clip(1e-16))[:, None, :]

    def _factor(self) -> np.ndarray:
        """F, where F F' is the covariance of u."""
        return np.linalg.inv(self._precision_root()).mT

    def covariance(self) -> np.ndarray:
        factor = self._root @ self._factor()
        return factor @ factor.mT

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        noise = self._precision_root() @ rng.standard_normal((*self.score.shape, 1))
        return self._most_likely(self.score[..., None] + noise)

    def unidentified(self, source: str) -> list[str]:
        """Warnings that name the entries about which even the best informed replica has learned nothing."""
        factor = min(self._factor(), key=lambda each: np.square(each).sum())
        if np.square(factor).sum() <= _UNMOVED:  # the sum of the variances below
            return []
        prior = np.square(self._root).sum(axis=1).clip(1e-300)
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
