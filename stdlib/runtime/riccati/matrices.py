"""Reads the matrices of a linear-quadratic problem from its generated functions."""

from __future__ import annotations

import copy
import functools

import numpy as np

from ..errors import SolveError, located
from ..model import Values
from ..run import Run
from .noise import Draws, Entangled
from .recursions import Stage, is_definite

_SAMPLED_STARTS, _NUMBERS_AT_ONCE = 1 << 22, 1 << 17


class Matrices:
    """States are measured from `centre`, their initial mean, so that no digits are lost far from the origin."""

    def __init__(self, run: Run) -> None:
        self.run, facts = run, run.facts
        self.states, self.actions = facts["state count"], facts["action count"]
        self._draws = Draws(facts["step laws"], facts["plain noise"])
        self._latest: tuple[range, Stage] | None = None  # all stages may not fit in memory
        self.starts: np.ndarray | None = None  # samples of (1, x), where the initial law has no exact moments
        self.centre, factors = self._start()
        self.initial_moments = np.zeros((1 + self.states, 1 + self.states))
        self.initial_moments[0, 0], self.initial_moments[1:, 1:] = 1, factors.T @ factors

    def _start(self) -> tuple[np.ndarray, np.ndarray]:
        def start(draws: np.ndarray) -> np.ndarray:
            return self.run.call("start", {"start draws": draws}, {"paths": draws.shape[1]})["value"]

        draws = Draws(self.run.facts["start laws"], self.run.facts["plain start"])
        try:
            mean, factors = draws.moments(start)
        except Entangled:
            count = self.run.options.get("paths", _SAMPLED_STARTS // (1 + len(draws.centre) + self.states))
            points = start(draws.sample(count, np.random.default_rng(self.run.seed))).T
            mean = points.mean(axis=0)
            self.starts, factors = np.insert(points - mean, 0, 1, axis=1), (points - mean) / count**0.5
        self._require_finite([mean, factors], "the initial state", self.run.facts["states"][0][2])
        return mean, factors

    def retimed(self, run: Run) -> Matrices:
        """The same problem on another grid."""
        other = copy.copy(self)
        other.run, other._latest = run, None
        return other

    def at(self, name: str, steps: range, points: np.ndarray, **buffers: np.ndarray) -> Values:
        """A generated function at some steps and at states that come one to a column, as (steps, ..., columns).

        Actions are zero. Buffers have as many columns as each other, and a single state serves them all.
        """
        columns = max(each.shape[1] for each in (points, *buffers.values()))
        shape, given = (len(steps), columns), Values()
        points = np.concatenate([points, np.zeros((self.actions, points.shape[1]))])
        for key, values in {"states and actions": points, **buffers}.items():
            spread = np.empty((len(values), *shape))
            spread[:] = values[:, None]
            given[key.replace("_", " ")] = spread.reshape(len(values), len(steps) * columns)
        given["step number"] = np.arange(steps.start, steps.stop, dtype=float).repeat(columns)
        found = self.run.call(name, given, {"paths": len(steps) * columns})
        return {key: np.rollaxis(each.reshape(*each.shape[:-1], *shape), -2) for key, each in found.items()}

    def _along_axes(self, name: str, steps: range, size: int, draws: np.ndarray) -> Values:
        """A function at the centre, for each unit direction and column of `draws`, as (steps, ..., size, columns)."""
        count = draws.shape[1]
        directions, draws = np.eye(size).repeat(count, axis=1), np.tile(draws, size)
        found = self.at(name, steps, self.centre[:, None], unit_direction=directions, step_draws=draws)
        return {key: values.reshape(*values.shape[:-1], size, count) for key, values in found.items()}

    def _forms(self, name: str, steps: range, draws: np.ndarray) -> np.ndarray:
        size = self.states + self.actions
        found = self._along_axes(name, steps, size, draws)
        forms = np.empty((len(steps), 1 + size, 1 + size, draws.shape[1]))
        forms[:, 0, 0], forms[:, 1:, 1:] = found["value"][:, 0], found["curvature"] / 2
        forms[:, 0, 1:] = forms[:, 1:, 0] = found["gradient"][:, :, 0] / 2
        return forms

    def _form(self, name: str, step: int) -> np.ndarray:
        return self._forms(name, range(step, step + 1), self._draws.centre)[0, ..., 0]

    @functools.cached_property
    def terminal(self) -> np.ndarray:
        form = self._form("terminal", self.run.steps)[: 1 + self.states, : 1 + self.states].copy()
        self._require_finite([form], "the terminal cost", self.run.facts["costs"][-1])
        return form

    @functools.cached_property
    def _reference(self) -> np.ndarray:
        """Minus the log density of the reference law, normalised here because gibbs(U) comes without its constant."""
        form, size = self._form("reference", 0), 1 + self.states
        precision, slope = 2 * form[size:, size:], 2 * form[size:, 0]
        if not (np.isfinite(form).all() and is_definite(precision)):
            place = self.run.facts["reference"]
            raise SolveError(located(place, "exp(-U) cannot be normalised", "U must grow in every direction"))
        form[0, 0] = (slope @ np.linalg.solve(precision, slope) - np.linalg.slogdet(precision / (2 * np.pi))[1]) / 2
        return form

    def blocks(self) -> list[range]:
        """All steps of a finite horizon, in runs whose matrices fit in the processor's cache if they differ."""
        facts, steps, numbers = self.run.facts, self.run.steps, (1 + self.states + self.actions) ** 2
        if facts["multiplicative"] or facts["noisy cost"]:
            numbers *= 1 + 2 * len(self._draws.centre)
        most = _NUMBERS_AT_ONCE * (facts["plain noise"] if facts["varies"] else 16)
        length = max(1, most // numbers)
        return [range(first, min(first + length, steps)) for first in range(0, steps, length)]

    def stage(self, step: int) -> Stage:
        return self.stages(range(step, step + 1))[0]

    def stages(self, steps: range) -> Stage:
        """With a leading dimension for the steps, if they differ."""
        varies = self.run.facts["varies"]
        steps = steps if varies else range(1)
        if self._latest is None or self._latest[0] != steps:
            try:
                stage = self._read(steps)
            except Entangled:
                message = "riccati cannot find the exact moments of this noise, which combines several draws"
                hint = "write it as a sum of terms with one noise each, or use solve langevin"
                raise SolveError(located(self.run.facts["states"][0][2], message, hint)) from None
            self._latest = steps, stage if varies else stage[0]
        return self._latest[1]

    def _read(self, steps: range) -> Stage:
        facts, settings, size = self.run.facts, self.run.call("settings"), 1 + self.states
        instant, dt, centre = not facts["stepped"], self.run.dt if facts["stepped"] else 1.0, self.centre[:, None]

        def offsets(draws: np.ndarray) -> np.ndarray:
            found = self.at("move", steps, centre, step_draws=draws)["value"]
            return (found if instant else found - centre)[:, :, None]

        def slopes(draws: np.ndarray) -> np.ndarray:
            return self._along_axes("move slopes", steps, self.states, draws)["value"].swapaxes(1, 2)

        move, scatter = np.zeros((len(steps), size, size + self.actions)), np.zeros((len(steps), size, size))
        move[:, 0, 0] = not instant
        if facts["multiplicative"]:
            move[:, 1:], noise = self._draws.moments(lambda each: np.concatenate([offsets(each), slopes(each)], axis=2))
            shocks = np.insert(noise.swapaxes(0, 1), 0, 0, axis=2)
        else:
            move[:, 1:, :1], noise = self._draws.moments(offsets)
            move[:, 1:, 1:], loadings = slopes(self._draws.centre)[..., 0], noise[..., 0].swapaxes(0, 1)
            scatter[:, 1:, 1:], shocks = loadings.mT @ loadings, np.zeros((len(steps), 0, *move.shape[1:]))
        if facts["noisy cost"]:
            cost = self._draws.moments(functools.partial(self._forms, "running", steps), curved=True)[0]
        else:
            cost = self._forms("running", steps, self._draws.centre)[..., 0]
        for what, place, arrays in (
            ("the running cost", facts["costs"][0], [cost]),
            ("the dynamics", facts["states"][0][2], [move, shocks, scatter]),
        ):
            for n, step in enumerate(steps if not all(np.isfinite(each).all() for each in arrays) else ()):
                when = f" at t = {step * dt:g}" if facts["varies"] else ""
                self._require_finite([each[n] for each in arrays], what + when, place)
        heat, discount = float(settings["entropy"]) * dt, float(settings["discount"])
        reference = self._reference if heat else 0.0
        return Stage(cost, move, shocks, scatter, discount, heat, reference, not facts["continuous"], instant)

    @staticmethod
    def _require_finite(arrays: list[np.ndarray], what: str, place: tuple[str, str]) -> None:
        if not all(np.isfinite(each).all() for each in arrays):
            hint = "look for a log or root of a negative number, or a division by zero"
            raise SolveError(located(place, f"a coefficient of {what} is not finite", hint))
