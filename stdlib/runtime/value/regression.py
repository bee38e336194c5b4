"""Fits the gradient of h at visited states, from sums that a kernel takes over them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..device import Paths
from ..endless.chains import STATES, Chains
from ..endless.features import Features, Whitening
from ..errors import SolveError, located
from ..model import Values
from ..numerics.tall import SAFE_GRAM
from .critic import Critic
from .fitting import Fit, checked_inverse, root

_FLOOR = 1e-2  # holds the last h in directions that the episodes hardly see
_MOST_PULL = 0.05  # the share of one state in the fit
_SHIFT = 1e-12  # of a Gram matrix's largest eigenvalue: well above what rounding does to the others


@dataclass(frozen=True)
class Form:
    """Of the polynomials in h."""

    degree: float  # above which monomials are left out
    power: float  # as in `Features.fitted`


@dataclass(frozen=True)
class Samples:
    """For the episodes from each state: the sum of their gradients, the part due to their ends, and their number."""

    states: np.ndarray
    gradients: np.ndarray
    ends: np.ndarray
    episodes: np.ndarray

    def only(self, kept: np.ndarray) -> Samples:
        return Samples(*(each.compress(kept, axis=-1) for each in vars(self).values()))


class Regression:
    """The unknowns belong to combinations of the features whose weighted gradients are orthonormal on the states.

    `guess` is the last h.
    """

    def __init__(self, source: Chains, samples: Samples, weights: np.ndarray, last: Critic, form: Form) -> None:
        self.run, self.states, self._last = source.run, samples.states, last
        self.features = Features.fitted(self.run, self.states, form.power)
        self._size, self._count = len(self.features.degrees), len(samples.episodes)
        given = {STATES: self.states, "gradient of episodes": samples.gradients, "part of their ends": samples.ends}
        self._inputs = self.run.upload(given | self.features.inputs | {"state weights": weights}, "float64")
        plain = self._sums(last)
        self.whitening = self._whitening(plain["gram"] / self._count, self.features.degrees <= form.degree)
        if not self.whitening.rank:
            message = "the basis is degenerate on the states that the chain visits: no feature varies there"
            raise SolveError(located(self.run.facts["basis"], message, "add noise, or choose other features"))
        self.guess = self.whitening.matrix @ plain["last sums"] / self._count
        self._episodes, self._found = samples.episodes, self._sums(last, self.whitening.matrix, samples.episodes)
        self.pull = self._found["pull"]  # of each state on the fit

    def nearest(self, critic: Critic | None) -> np.ndarray:
        """The unknowns of an earlier h."""
        if critic is None:
            return np.zeros(self.whitening.rank)
        return self.whitening.matrix @ self._sums(critic, squares=False)["last sums"] / self._count

    def solved(self) -> tuple[Fit, float]:
        """The fit, and the share of it that is due to the last h."""
        rank, total, starts = self.whitening.rank, self._episodes.sum(), np.count_nonzero(self._episodes)
        gram, squares = (self._found[name][:rank, :rank] / total for name in ("gram", "residual squares"))
        mean, ends = (self._found[name][:rank] / total for name in ("residual sums", "end sums"))
        values, vectors = np.linalg.eigh(gram)
        held = (vectors * np.maximum(values, _FLOOR)) @ vectors.T
        inverse = checked_inverse(self.run, held)
        errors = inverse @ root(squares * starts / total - np.outer(mean, mean)) / np.sqrt(starts - 1 or np.nan)
        found = Fit(self.guess + inverse @ mean, errors, int(starts), 1)
        return found, float(np.linalg.norm(ends) / np.linalg.norm(held @ found.unknowns))

    def _whitening(self, gram: np.ndarray, used: np.ndarray) -> Whitening:
        """A Gram matrix squares the condition. If that is bad, it is summed again in the combinations that it gives."""
        sizes = np.sqrt(gram.diagonal())
        if not np.isfinite(sizes[used]).all():
            raise self.features.not_finite(int(np.argmax(used & ~np.isfinite(sizes))), of_slopes=True)
        used = used & (sizes > 0)
        sizes, lift = np.where(used, sizes, 1), np.eye(self._size)[used]
        values, vectors = np.linalg.eigh(gram[np.ix_(used, used)] / np.outer(sizes[used], sizes[used]))
        roots = np.sqrt(np.maximum(values, _SHIFT * values.max(initial=0)))[:, None]
        factor = roots * vectors.T
        if used.any() and values[0] <= SAFE_GRAM * values[-1]:
            again = self._sums(self._last, vectors.T / roots @ lift / sizes)["gram"][: len(lift), : len(lift)]
            factor = root(again / self._count).T @ factor
        found = Whitening.of(factor @ lift, sizes)
        found.matrix[:, ~used] = 0
        return found

    def _sums(
        self, last: Critic, matrix: np.ndarray | None = None, episodes: np.ndarray | None = None, squares: bool = True
    ) -> Values:
        """Of the features, or of their combinations by a matrix. With the `episodes`, also those of the fit."""
        run, guess, whitening = self.run, np.zeros(self._size), np.zeros((self._size, self._size))
        if matrix is not None:
            whitening[: len(matrix)] = matrix
        if episodes is not None:
            guess[: len(self.guess)] = self.guess
        given = {
            "whitening matrix": whitening,
            "guess": guess,
            "episodes": np.ones(1) if episodes is None else episodes,
        }
        given |= {f"last {name}": values for name, values in last.buffers().items()}
        flags = {"whiten": int(matrix is not None), "squares": int(squares), "fits": int(episodes is not None)}
        inputs = self._inputs | run.upload(given, "float64")
        found = run.launch("gradient_sums", "float64", Paths(self._count, run.seed, 0), inputs, flags)
        return {name: run.device.to_numpy(values) for name, values in found.items()}


def balanced(source: Chains, samples: Samples, last: Critic, form: Form) -> Regression:
    """Thins out states where the basis is so steep that a few would decide the whole fit."""
    weights = _weights(samples)
    for rounds_left in reversed(range(4)):
        pull = (found := Regression(source, samples, weights, last, form)).pull
        if not rounds_left or pull.max() < _MOST_PULL * pull.sum():
            break
        bar = np.quantile(pull, 0.99) + 1e-3 * pull.mean()
        samples = samples.only(source.generator().random(len(pull)) * pull < bar)
    return found


def _weights(samples: Samples) -> np.ndarray:
    """Each entry of the gradient counts relative to its own size, so that the states' units do not matter."""
    sizes = np.abs(samples.gradients).sum(axis=1) / samples.episodes.sum()
    if not sizes.all():  # a state that h does not depend on goes by how far it moves
        spreads = samples.states.std(axis=1)
        sizes = np.where(sizes > 0, sizes, (sizes * spreads).max() / spreads)
    return 1 / np.where((sizes > 0) & np.isfinite(sizes), sizes, 1)
