"""Fits the gradient of h to that of the cost of episodes, which start at visited states and end with the last h."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ..endless.chains import FLOAT32_RANGE, Chains, NotFinite, fits_float32
from ..endless.features import Features, Whitening
from ..errors import UNDEFINED, SolveError, located
from ..numerics.tall import mean_products, product
from ..run import Run
from .critic import Critic
from .equations import Window
from .fitting import Fit, solution
from .function import ValueFunction

_FLOOR = 1e-2  # holds the last h in directions that the episodes hardly see
_MOST_PULL = 0.05  # the share of one state in the fit


@dataclass(frozen=True)
class _Basis:
    """Combinations of the features whose gradients, with each entry times its weight, are orthonormal on `states`."""

    features: Features
    whitening: Whitening
    weights: np.ndarray  # (states, 1)
    states: np.ndarray
    slopes: np.ndarray  # (states, rank, points), weighted

    def paired(self, gradients: np.ndarray) -> np.ndarray:
        """The product of each combination's gradient with a given one, at each of the first states: (rank, points)."""
        return np.einsum("ikn,in->kn", self.slopes[..., : gradients.shape[1]], self.weights * gradients)

    def mean_paired(self, gradients: np.ndarray) -> np.ndarray:
        count = gradients.shape[1]
        return np.einsum("ikn,in->k", self.slopes[..., :count], self.weights * gradients) / count

    def gram(self, episodes: np.ndarray) -> np.ndarray:
        """Over the starts of episodes. Whole rounds of the states give the identity, and the first few get one more."""
        count = self.states.shape[1]
        rounds, rest = divmod(int(episodes.sum()), count)
        more = rest and rest * sum(mean_products(each, each) for each in self.slopes[..., :rest])
        return np.asarray(rounds * count * np.eye(self.whitening.rank) + more) / episodes.sum()

    def nearest(self, critic: Critic | None) -> np.ndarray:
        """The coefficients of an earlier h."""
        return self.mean_paired(critic.gradients(self.states)) if critic else np.zeros(self.whitening.rank)


@dataclass(frozen=True)
class Evaluation:
    basis: _Basis
    guess: np.ndarray  # the last h
    fit: Fit
    share: float  # of the fit that is due to the last h


def episode_work(run: Run) -> float:
    """Roughly the arithmetic operations of one step."""
    return 2 * run.facts["cost work"] + run.facts["size"] * (run.facts["push work"] + 2 * run.facts["size"])


def evaluate(
    source: Chains, states: np.ndarray, count: int, length: int, critic: Critic | None, degree: float
) -> Evaluation:
    """From `count` episodes under the policy of `source`. Monomials above `degree` are left out."""
    states = states.take(source.generator().permutation(states.shape[1]), axis=1)
    gradients, inherited, episodes = _episodes(source, states, count, length, critic)
    basis, kept = _balanced(source, states, _weights(states, gradients / episodes), degree)
    gradients, inherited, episodes = (
        each.compress(kept[: len(episodes)], axis=-1) for each in (gradients, inherited, episodes)
    )
    slopes, guess, usual = basis.slopes[..., : len(episodes)], basis.nearest(critic), episodes.mean()
    fitted = np.einsum("k,ikn->in", guess, slopes) / basis.weights
    values, vectors = np.linalg.eigh(basis.gram(episodes))
    held = (vectors * np.maximum(values, _FLOOR)) @ vectors.T
    found = solution(source.run, [Window(1, guess, basis.paired(gradients - episodes * fitted) / usual, held)])
    share = np.linalg.norm(basis.mean_paired(inherited) / usual) / np.linalg.norm(held @ found.unknowns)
    return Evaluation(basis, guess, found, float(share))


def _episodes(
    source: Chains, states: np.ndarray, count: int, length: int, critic: Critic | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each state that starts episodes: the sum of their gradients, the part due to their ends, and their number."""
    size, starts = len(states), min(count, states.shape[1])
    rounds, rest = divmod(count, starts)
    run = source.run
    last = critic or Critic.unbounded(ValueFunction(Features.fitted(run, states), np.zeros(run.facts["features"])))
    chains = replace(source, precision=_precision(source, states, length, last.h))
    chains = chains.at(
        np.concatenate([states[:, :starts]] * rounds + [states[:, :rest]], axis=1, dtype=chains.precision)
    )
    chains.set("sensitivity", np.eye(size, dtype=chains.precision)[..., None].repeat(count, axis=2))
    chains.set("cost gradient", np.zeros((size, count), chains.precision))
    chains.advance(length, "episodes", last.buffers())

    def by_start(values: np.ndarray) -> np.ndarray:
        sums = values[:, : count - rest].reshape(size, rounds, starts).sum(axis=1)
        sums[:, :rest] += values[:, count - rest :]
        return sums

    with np.errstate(all="ignore"):
        ends = by_start(chains.get("inherited")) if critic else np.zeros((size, starts))
        gradients = by_start(chains.get("cost gradient")) + ends
    if not np.isfinite(gradients).all():
        message = "the cost or its gradient is not finite on states that the chain visits"
        raise NotFinite(located(run.facts["costs"][0], message, UNDEFINED))
    return gradients, ends, rounds + 1.0 * (np.arange(starts) < rest)


def _precision(source: Chains, states: np.ndarray, length: int, h: ValueFunction) -> str:
    """float32 if it is asked for, and neither the states nor the terms of the policy or of h are lost in it."""
    if source.run.options.get("precision") != "float32" or not fits_float32(states, length):
        return "float64"
    terms, slopes = (np.abs(source.buffers[f"policy {name}"]).sum(axis=1) for name in ("weights", "slope"))
    with np.errstate(all="ignore"):
        parts = h.features.slopes(states[:, :64]) * h.theta[:, None]
        cancels = not (np.abs(parts).sum(axis=(1, 2)) <= FLOAT32_RANGE * np.abs(parts.sum(axis=1)).sum(axis=1)).all()
    return "float32" if (terms <= FLOAT32_RANGE * slopes).all() and not cancels else "float64"


def _weights(states: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    """Each entry of the gradient counts relative to its own size, so that the states' units do not matter."""
    sizes, spreads = np.abs(gradients).mean(axis=1), states.std(axis=1)
    # A state that h does not depend on goes by how far it moves.
    instead = (sizes * spreads).max() / spreads
    sizes = np.where(sizes > 0, sizes, instead)
    return 1 / np.where((sizes > 0) & np.isfinite(sizes), sizes, 1)[:, None]


def _balanced(source: Chains, states: np.ndarray, weights: np.ndarray, degree: float) -> tuple[_Basis, np.ndarray]:
    """Thins out states where the basis is so steep that a few would decide the whole fit. It also says which stay."""
    run, kept = source.run, np.ones(states.shape[1], bool)
    for rounds_left in reversed(range(4)):
        left = states.compress(kept, axis=1)
        features = Features.fitted(run, left)
        slopes = np.multiply(features.slopes(left).swapaxes(0, 1), weights, order="C")
        slopes[features.degrees > degree] = 0
        whitening = features.whitening(slopes.swapaxes(0, 1), of_slopes=True)
        if not whitening.rank:
            message = "the basis is degenerate on the states that the chain visits: no feature varies there"
            raise SolveError(located(run.facts["basis"], message, "add noise, or choose other features"))
        slopes = product(whitening.matrix, slopes.reshape(len(slopes), -1)).reshape(-1, *left.shape).swapaxes(0, 1)
        pull = np.einsum("ikn,ikn->n", slopes, slopes)
        if not rounds_left or pull.max() < _MOST_PULL * pull.sum():
            break
        kept[kept] = source.generator().random(len(pull)) * pull < np.quantile(pull, 0.99) + 1e-3 * pull.mean()
    return _Basis(features, whitening, weights, left, slopes), kept
