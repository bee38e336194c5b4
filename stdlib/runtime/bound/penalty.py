"""The price of seeing the future: a penalty whose mean is zero under every policy that does not.

Let h be the gradient of a step's Hamiltonian, cost + Y(next states) . next states, on the learnt policy's own path.
The penalty's slope is h at the step's draws, less its mean over independent draws of the same law. That has
conditional mean zero whatever Y is, so an error in Y loosens the bound and cannot break it.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .stages import Sample, Stages, times, transposed

Adjoint = Callable[[np.ndarray], np.ndarray]
_MOST_BENT_STATES = 8  # beyond these, each entry of the adjoint bends along one direction of its own
_RIDGE = 1e-7
_NEAR = 0.1  # deviations of an action


def _bends(stages: Stages) -> bool:
    return not stages.is_regulator or stages.others > 0


def neuron_count(stages: Stages) -> int:
    states = len(stages.order)
    return min(12 * states, 36) if _bends(stages) and states <= _MOST_BENT_STATES else 0


def _regression(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    gram = transposed(features) @ features
    return np.linalg.solve(gram + _RIDGE * features.shape[-2] * np.eye(gram.shape[-1]), transposed(features) @ targets)


def _standardiser(values: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    centre, spread = values.mean(axis=0), values.std(axis=0)
    scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 1e-12 * np.abs(centre))
    return lambda new: (new - centre) * scale


def _soft_sign(values: np.ndarray) -> np.ndarray:
    return values / np.sqrt(1 + values * values)


def _fit(states: np.ndarray, targets: np.ndarray, directions: np.ndarray, shifts: np.ndarray, bent: bool) -> Adjoint:
    """An affine map and bounded bends, so that it grows no faster than linearly beyond the paths."""
    standard, mean = _standardiser(states), targets.mean(axis=0)

    def features(new: np.ndarray) -> np.ndarray:
        z = standard(new)
        return np.concatenate([np.ones((*z.shape[:-1], 1)), z, _soft_sign(z @ directions + shifts)], axis=-1)

    known = features(states)
    weights = _regression(known, targets - mean)
    if shifts.size or not bent:
        return lambda new: mean + features(new) @ weights
    fitted = known @ weights
    index = _standardiser(fitted)

    def bends(linear: np.ndarray) -> list[np.ndarray]:
        z = index(linear)
        return [np.ones_like(z), z, *(_soft_sign(z + shift) for shift in (-1.5, 0, 1.5))]

    design = np.stack([each.T for each in bends(fitted)], axis=-1)
    own = _regression(design, (targets - mean - fitted).T[..., None])[..., 0].T

    def adjoint(new: np.ndarray) -> np.ndarray:
        linear = features(new) @ weights
        return mean + linear + sum(bend * weight for bend, weight in zip(bends(linear), own, strict=True))

    return adjoint


class Penalty:
    """Fits the adjoint Y backwards in time, on paths that serve nothing else."""

    def __init__(self, stages: Stages, training: Sample, rng: np.random.Generator, pairs: int) -> None:
        self._stages, self._rng = stages, rng
        d, count = stages.steered, neuron_count(stages)
        directions = rng.standard_normal((len(stages.order), count))
        directions *= rng.uniform(1, 2, count) / np.linalg.norm(directions, axis=0)
        shifts = np.linalg.norm(directions, axis=0) * np.linspace(-2.5, 2.5, count) * np.sign(directions[0])
        self._adjoints: dict[int, Adjoint] = {
            stages.steps: lambda x: stages.call("terminal exact gradient", stages.at_states(x, stages.steps))[..., :d]
        }
        for step in range(stages.steps - 1, 0, -1):
            gradient = self._gradients(step, training[step], self._other_draws(training[step], pairs)).mean(axis=0)
            if stages.facts["moving limits"]:
                gradient = gradient + self._reaction(training[step : step + 1], gradient[:, d:])
            states = stages.states(training[step])
            self._adjoints[step] = _fit(states, gradient[:, :d], directions, shifts, _bends(stages))

    def slopes(self, sample: Sample, pairs: int) -> np.ndarray:
        """The penalty on a path is minus the sum of these times its deviations from the policy's points."""
        stages, slopes = self._stages, np.zeros_like(sample.points)
        for step in range(stages.steps):
            now = sample[step]
            draws = np.concatenate([now.given[None, :, stages.others : -1], self._other_draws(now, pairs)])
            gradients = self._gradients(step, now, draws)
            slopes[step] = gradients[0] - gradients[1:].mean(axis=0)
        return slopes

    def _gradients(self, step: int, now: Sample, draws: np.ndarray) -> np.ndarray:
        stages = self._stages
        at = Sample(now.points, np.repeat(now.given[None], len(draws), axis=0))
        at.given[..., stages.others : -1] = draws
        following = stages.call("move", at)
        adjoint = self._adjoints[step + 1](following.reshape(-1, following.shape[-1])).reshape(*draws.shape[:2], -1)
        return stages.call("running exact gradient", at) + stages.call("move slopes", at, direction=adjoint)

    def _other_draws(self, now: Sample, pairs: int) -> np.ndarray:
        """Stratified and in mirrored pairs, which lowers the noise of a mean and leaves it unbiased."""
        from scipy.special import ndtri

        stages, rng = self._stages, self._rng
        shape = (pairs, len(now.points), stages.draws)
        strata = rng.permuted(np.broadcast_to(np.arange(pairs)[:, None, None], shape), axis=0)
        tails = (strata + 1 - rng.random(shape)) / (2 * pairs)
        laws = stages.facts["step laws"]
        normal = np.repeat([law == "normal" for law, _ in laws], [size for _, size in laws])
        centred = np.where(normal, ndtri(tails), tails - 0.5) * (2 * rng.integers(2, size=shape) - 1)
        return np.concatenate([centred, -centred]) + np.where(normal, 0, 0.5)

    def _reaction(self, now: Sample, gradient: np.ndarray) -> np.ndarray:
        """What the nearest limit adds to the adjoint, where the Hamiltonian presses an action against it."""
        stages = self._stages
        slacks = stages.call("slacks", now)[0].reshape(len(gradient), -1, stages.actions)
        pressed = np.where(stages.signs * gradient[:, None] < 0, slacks, np.inf)
        reach = _NEAR * now.points[0, :, stages.steered :].std(axis=0)
        nearest = (pressed == pressed.min(axis=1, keepdims=True)) & (pressed <= reach)
        forces = nearest * np.abs(gradient[:, None]) / np.maximum(nearest.sum(axis=1, keepdims=True), 1)
        tilts = stages.slopes("slack slopes", now, slacks[0].size)[0]
        return -times(transposed(tilts), forces.reshape(len(gradient), -1))
