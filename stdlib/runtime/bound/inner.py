"""The problem on each path for one who knows its noise and pays the penalty, and lower bounds on its optimum.

The unknowns are deviations from the policy's points, of shape (steps + 1, paths, entries), that obey the dynamics.
Every bound here is weak duality: it holds at any deviations and multipliers, however far from the optimum.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from .stages import Sample, Stages, times, transposed

_ROUNDING = 1e-10  # of a sum, as a share of its terms
_RIDGE = 1e-13


def total(values: np.ndarray) -> np.ndarray:
    return values.sum(axis=(0, 2))


def _usable(bounds: np.ndarray) -> np.ndarray:
    """A point where the cost is undefined or infinite proves nothing."""
    return np.where(np.isfinite(bounds), bounds, -np.inf)


class Regulator:
    """Minimises quadratics with these Hessians under linear dynamics, by Riccati's recursion."""

    def __init__(self, dynamics: np.ndarray, hessians: Sequence[np.ndarray]) -> None:
        self._dynamics, self._steered = dynamics, dynamics.shape[-2]
        d, steps = self._steered, []
        value, identity = hessians[-1][:, :d, :d], np.eye(dynamics.shape[-1] - d)
        for step in reversed(range(len(dynamics))):
            joint = hessians[step] + transposed(dynamics[step]) @ value @ dynamics[step]
            # An action without curvature gets next to none, so that any slope in it shows as a boundless fall.
            own = joint[:, d:, d:] + identity * (_RIDGE * np.abs(joint[:, d:, d:]) + 1e-150)
            inverse = 1 / own if len(identity) == 1 else np.linalg.inv(own)
            gain = -inverse @ joint[:, d:, :d]
            value = joint[:, :d, :d] + transposed(joint[:, d:, :d]) @ gain
            value = (value + transposed(value)) / 2
            steps.append((inverse, gain))
        self._steps = steps[::-1]

    def fall(self, gradients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How far below zero the quadratic with these gradients goes, and the open-loop part of its best actions."""
        d = self._steered
        slopes, pushes = (np.empty_like(gradients[:-1, :, d:]) for _ in range(2))
        adjoint = gradients[-1, :, :d]
        for step, (inverse, gain) in reversed(list(enumerate(self._steps))):
            joint = gradients[step] + times(transposed(self._dynamics[step]), adjoint)
            slopes[step], pushes[step] = joint[:, d:], -times(inverse, joint[:, d:])
            adjoint = joint[:, :d] + times(transposed(gain), joint[:, d:])
        return np.abs((slopes * pushes).sum(axis=2)).sum(axis=0) / 2, pushes

    def minimiser(self, pushes: np.ndarray) -> np.ndarray:
        d, moves = self._steered, np.zeros((len(pushes) + 1, pushes.shape[1], self._dynamics.shape[-1]))
        for step, (_, gain) in enumerate(self._steps):
            moves[step, :, d:] = pushes[step] + times(gain, moves[step, :, :d])
            moves[step + 1, :, :d] = times(self._dynamics[step], moves[step])
        return moves


class Inner:
    def __init__(self, stages: Stages, sample: Sample, penalty: np.ndarray) -> None:
        self.stages, self.sample, self.penalty = stages, sample, penalty
        self.count, before = penalty.shape[1], sample[:-1]
        self.costs = stages.cost(sample)
        self.dynamics = stages.slopes("move slopes", before, stages.steered)
        limits = len(stages.signs) * stages.actions
        slacks = stages.call("slacks", before) if limits else np.zeros((stages.steps, self.count, 0))
        self.limited = slacks != np.inf
        self.first_slacks = np.where(self.limited, slacks, 1)
        self.tilts = (
            stages.slopes("slack slopes", before, limits) if limits else np.zeros((stages.steps, 1, 0, stages.size))
        )
        self._kink_weights = {}
        for name, rows in stages.rows.items():
            sizes = np.array(stages.facts["kinks"][name], float)
            if sizes.size:
                slopes = stages.call(f"{name} kink weights", sample[rows], kink_widths=1 + 0 * sizes, kink_shifts=sizes)
                sizes = np.abs(slopes).mean(axis=(0, 1)) / sizes
            self._kink_weights[name] = np.where(sizes > 0, sizes, 1)
        kinks = {name: sum(sizes) for name, sizes in stages.facts["kinks"].items()}
        self.corners = int(total(self.limited).max()) + stages.steps * kinks["running"] + kinks["terminal"]

    def _parts(self, moves: np.ndarray, blur: np.ndarray) -> Iterator[tuple[str, Sample, np.ndarray]]:
        """Each kink is rounded off over a width that changes the cost by about `blur`."""
        at = Sample(self.sample.points + moves, self.sample.given)
        for name, rows in self.stages.rows.items():
            yield name, at[rows], blur[:, None] / self._kink_weights[name]

    def value(self, moves: np.ndarray, blur: np.ndarray) -> np.ndarray:
        parts = self._parts(moves, blur)
        costs = (self.stages.call(f"{name} smooth", at, kink_widths=widths).sum(axis=0) for name, at, widths in parts)
        return sum(costs) - total(self.penalty * moves)

    def saving(self, moves: np.ndarray) -> np.ndarray:
        """What some feasible deviations save, with no kink rounded off."""
        at = Sample(self.sample.points + moves, self.sample.given)
        return self.costs - self.stages.cost(at) + total(self.penalty * moves)

    def gradients(self, moves: np.ndarray, blur: np.ndarray) -> np.ndarray:
        """By each step's point, with the other steps held."""
        parts = self._parts(moves, blur)
        found = [self.stages.call(f"{name} gradient", at, kink_widths=widths) for name, at, widths in parts]
        return np.concatenate(found) - self.penalty

    def hessians(self, moves: np.ndarray, blur: np.ndarray) -> list[np.ndarray]:
        """The running costs' and the terminal cost's."""
        if self.stages.facts["quadratic"]:
            return self._floors
        matrices, size = self.stages.matrices, self.stages.size
        return [matrices(f"{name} hessian", at, size, kink_widths=w) for name, at, w in self._parts(moves, blur)]

    def slacks(self, moves: np.ndarray) -> np.ndarray:
        return self.first_slacks + self.limited * times(self.tilts, moves[:-1])

    def with_forces(self, gradients: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
        """The gradients of the Lagrangian, value - multipliers . slacks."""
        return np.concatenate([gradients[:-1] - times(transposed(self.tilts), multipliers), gradients[-1:]])

    def by_side(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(*values.shape[:-1], len(self.stages.signs), self.stages.actions)

    @functools.cached_property
    def _floors(self) -> list[np.ndarray]:
        stages = self.stages
        return [stages.slopes(f"{name} floor", self.sample[rows], stages.size) for name, rows in stages.rows.items()]

    @functools.cached_property
    def _floor(self) -> Regulator:
        return Regulator(self.dynamics, [*self._floors[0], *self._floors[1]])

    def bound_by_curvature(self, value: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        """A convex Lagrangian is above its tangent plus the curvature of its quadratic terms."""
        return _usable(value - self._floor.fall(gradients)[0])

    def bound_by_limits(
        self, moves: np.ndarray, value: np.ndarray, gradients: np.ndarray, multipliers: np.ndarray
    ) -> np.ndarray:
        """The least value of the tangent: going back in time, each action's slope is passed to its limits.

        The bound is -inf where a slope beyond rounding is left, with no limit to stop the fall.
        """
        stages, d, slacks = self.stages, self.stages.steered, self.slacks(moves)
        kinds = [kind for kind, _ in stages.facts["controls"]]
        ends = np.cumsum([0, *(size for _, size in stages.facts["controls"])])
        boxed, actions = np.repeat(np.equal(kinds, "box"), np.diff(ends)), (self.sample.points + moves)[:-1, :, d:]
        slopes, forces, left = np.empty_like(actions), np.empty_like(slacks), np.empty_like(actions)
        adjoint = gradients[-1, :, :d]
        for step in reversed(range(stages.steps)):
            joint = gradients[step] + times(transposed(self.dynamics[step]), adjoint)
            slopes[step] = joint[:, d:]
            forces[step] = self._balanced(step, joint[:, d:], multipliers[step], slacks[step])
            joint -= times(transposed(self.tilts[step]), forces[step])
            adjoint, left[step] = joint[:, :d], joint[:, d:]
        terms = np.abs(gradients[:-1, :, d:]) + np.abs(slopes)
        stationary = np.abs(left) <= _ROUNDING * terms.max(axis=(0, 1))
        bound = np.where(stationary[..., boxed].all(axis=(0, 2)), value - total(forces * slacks), -np.inf)
        for n, kind in enumerate(kinds):
            if kind != "box":
                own, now = slopes[..., ends[n] : ends[n + 1]], actions[..., ends[n] : ends[n + 1]]
                radius = stages.call("radii", self.sample[:-1])[..., n]
                least = own.min(axis=2) if kind == "simplex" else -np.abs(radius) * np.linalg.norm(own, axis=2)
                bound = bound + least.sum(axis=0) - total(own * now)
        return _usable(bound)

    def _balanced(self, step: int, slope: np.ndarray, multipliers: np.ndarray, slacks: np.ndarray) -> np.ndarray:
        """Multipliers near those given, none negative, that cancel each action's slope if its limits can."""
        signs, forces = self.stages.signs, self.by_side(multipliers)
        if not signs.size:
            return multipliers
        excess = (slope + (signs * forces).sum(axis=1))[:, None]
        feeding = signs * excess > 0
        fed = (forces * feeding).sum(axis=1, keepdims=True)
        taken = np.minimum(fed, np.abs(excess))
        room = np.where(self.by_side(self.limited[step]) & ~feeding, self.by_side(slacks), np.inf)
        nearest = (np.arange(len(signs))[:, None] == room.argmin(axis=1)[:, None]) & (room < np.inf)
        forces = forces * (1 - feeding * taken / np.where(fed > 0, fed, 1)) + nearest * (np.abs(excess) - taken)
        return forces.reshape(multipliers.shape)
