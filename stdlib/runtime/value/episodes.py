"""Fits the gradient of h to that of the cost of episodes, which start at visited states and end with the last h."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ..endless.chains import FLOAT32_RANGE, Chains, NotFinite, fits_float32
from ..endless.features import Features
from ..errors import UNDEFINED, located
from ..run import Run
from .critic import Critic
from .fitting import Fit
from .function import ValueFunction
from .regression import Form, Regression, Samples, balanced


@dataclass(frozen=True)
class Evaluation:
    regression: Regression
    fit: Fit
    share: float  # of the fit that is due to the last h

    @property
    def noise(self) -> float:
        return self.fit.relative_error(len(self.fit.unknowns))


def episode_work(run: Run) -> float:
    """Roughly the arithmetic operations of one step."""
    return 2 * run.facts["cost work"] + run.facts["size"] * (run.facts["push work"] + 2 * run.facts["size"])


def evaluate(
    source: Chains, states: np.ndarray, count: int, length: int, critic: Critic | None, form: Form
) -> Evaluation:
    """From `count` episodes under the policy of `source`, for shuffled states."""
    run = source.run
    last = critic or Critic.unbounded(ValueFunction(Features.fitted(run, states), np.zeros(run.facts["features"])))
    found = balanced(source, _episodes(source, states, count, length, last), last, form)
    return Evaluation(found, *found.solved())


def _episodes(source: Chains, states: np.ndarray, count: int, length: int, last: Critic) -> Samples:
    """The states start episodes in turn."""
    size, starts = states.shape
    rounds, rest = divmod(count, starts)
    chains = replace(source, precision=_precision(source, states, length, last.h))
    chains = chains.at(np.concatenate([states] * rounds + [states[:, :rest]], axis=1, dtype=chains.precision))
    chains.set("sensitivity", np.eye(size, dtype=chains.precision)[..., None].repeat(count, axis=2))
    chains.set("cost gradient", np.zeros((size, count), chains.precision))
    chains.advance(length, "episodes", last.buffers())

    def by_start(values: np.ndarray) -> np.ndarray:
        sums = values[:, : count - rest].reshape(size, rounds, starts).sum(axis=1)
        sums[:, :rest] += values[:, count - rest :]
        return sums

    with np.errstate(all="ignore"):
        ends = by_start(chains.get("inherited")) if last.h.theta.any() else np.zeros((size, starts))
        gradients = by_start(chains.get("cost gradient")) + ends
    if not np.isfinite(gradients).all():
        message = "the cost or its gradient is not finite on states that the chain visits"
        raise NotFinite(located(source.run.facts["costs"][0], message, UNDEFINED))
    return Samples(states, gradients, ends, rounds + 1.0 * (np.arange(starts) < rest))


def _precision(source: Chains, states: np.ndarray, length: int, h: ValueFunction) -> str:
    """float32 if it is asked for, and neither the states nor the terms of the policy or of h are lost in it."""
    if source.run.options.get("precision") != "float32" or not fits_float32(states, length):
        return "float64"
    terms, slopes = (np.abs(source.buffers[f"policy {name}"]).sum(axis=1) for name in ("weights", "slope"))
    with np.errstate(all="ignore"):
        parts = h.features.slopes(states[:, :64]) * h.theta[:, None]
        cancels = not (np.abs(parts).sum(axis=(1, 2)) <= FLOAT32_RANGE * np.abs(parts.sum(axis=1)).sum(axis=1)).all()
    return "float32" if (terms <= FLOAT32_RANGE * slopes).all() and not cancels else "float64"
