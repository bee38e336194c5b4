"""Reads the matrices of a linear-quadratic problem from its generated functions."""

from __future__ import annotations

import functools

import numpy as np

from ..errors import SolveError, located
from ..model import Values
from ..run import Run
from .noise import Draws, Entangled
from .recursions import Stage

_SAMPLED_STARTS = 1 << 22  # numbers


class Matrices:
    """States are measured from `centre`, their initial mean, so that no digits are lost far from the origin."""

    def __init__(self, run: Run) -> None:
        self.run, facts = run, run.facts
        self.states, self.actions = facts["state count"], facts["action count"]
        self._draws = Draws(facts["step laws"], facts["plain noise"])
        self._stages: dict[int, Stage] = {}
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

    def at(self, name: str, step: int, points: np.ndarray, **buffers: np.ndarray) -> Values:
        """A generated function at states, or states and actions, one to a column."""
        padded = np.pad(points, ((0, self.states + self.actions - len(points)), (0, 0)))
        given = {"states and actions": padded} | {key.replace("_", " "): each for key, each in buffers.items()}
        return self.run.call(name, given, {"step": step, "paths": points.shape[1]})

    def _along_axes(self, name: str, step: int, size: int, draws: np.ndarray) -> Values:
        """A function at the centre, for each unit direction and each column of `draws`, as (..., size, columns)."""
        count = draws.shape[1]
        centres, directions = np.tile(self.centre[:, None], size * count), np.repeat(np.eye(size), count, axis=1)
        found = self.at(name, step, centres, unit_direction=directions, step_draws=np.tile(draws, size))
        return {key: values.reshape(*values.shape[:-1], size, count) for key, values in found.items()}

    def _forms(self, name: str, step: int, draws: np.ndarray) -> np.ndarray:
        size = self.states + self.actions
        found, forms = self._along_axes(name, step, size, draws), np.empty((1 + size, 1 + size, draws.shape[1]))
        forms[0, 0], forms[1:, 1:] = found["value"][0], found["curvature"] / 2
        forms[0, 1:] = forms[1:, 0] = found["gradient"][:, 0] / 2
        return forms

    def _form(self, name: str, step: int) -> np.ndarray:
        return self._forms(name, step, self._draws.centre)[..., 0]

    @functools.cached_property
    def terminal(self) -> np.ndarray:
        form = self._form("terminal", self.run.steps)[: 1 + self.states, : 1 + self.states]
        self._require_finite([form], "the terminal cost", self.run.facts["costs"][-1])
        return form

    @functools.cached_property
    def _reference(self) -> np.ndarray:
        """Minus the log density of the reference law, normalised here because gibbs(U) comes without its constant."""
        form, size = self._form("reference", 0), 1 + self.states
        precision, slope = 2 * form[size:, size:], 2 * form[size:, 0]
        if not (np.isfinite(form).all() and (np.linalg.eigvalsh(precision) > 0).all()):
            place = self.run.facts["reference"]
            raise SolveError(located(place, "exp(-U) cannot be normalised", "U must grow in every direction"))
        form[0, 0] = (slope @ np.linalg.solve(precision, slope) - np.linalg.slogdet(precision / (2 * np.pi))[1]) / 2
        return form

    def stage(self, step: int) -> Stage:
        step = step if self.run.facts["varies"] else 0
        if step not in self._stages:
            try:
                self._stages = {step: self._read(step)}  # only the latest, as all of them may not fit in memory
            except Entangled:
                message = "riccati cannot find the exact moments of this noise, which combines several draws"
                hint = "write it as a sum of terms with one noise each, or use solve langevin"
                raise SolveError(located(self.run.facts["states"][0][2], message, hint)) from None
        return self._stages[step]

    def _read(self, step: int) -> Stage:
        facts, settings = self.run.facts, self.run.call("settings")
        instant, dt = not facts["stepped"], self.run.dt if facts["stepped"] else 1.0

        def offsets(draws: np.ndarray) -> np.ndarray:
            found = self.at("move", step, np.tile(self.centre[:, None], draws.shape[1]), step_draws=draws)["value"]
            return (found if instant else found - self.centre[:, None])[:, None]

        def slopes(draws: np.ndarray) -> np.ndarray:
            return self._along_axes("move slopes", step, self.states, draws)["value"].swapaxes(0, 1)

        if facts["multiplicative"]:
            move, shocks = self._draws.moments(lambda draws: np.concatenate([offsets(draws), slopes(draws)], axis=1))
        else:
            offset, shocks = self._draws.moments(offsets)
            move = np.concatenate([offset, slopes(self._draws.centre)[..., 0]], axis=1)
        if facts["noisy cost"]:
            cost = self._draws.moments(functools.partial(self._forms, "running", step))[0]
        else:
            cost = self._form("running", step)
        when = f" at t = {step * dt:g}" if facts["varies"] else ""
        self._require_finite([cost], f"the running cost{when}", facts["costs"][0])
        self._require_finite([move, shocks], f"the dynamics{when}", facts["states"][0][2])
        move, shocks = np.insert(move, 0, 0, axis=0), np.insert(shocks, 0, 0, axis=1)
        move[0, 0], heat = not instant, float(settings["entropy"]) * dt
        reference = self._reference if heat else 0.0
        return Stage(cost, move, shocks, float(settings["discount"]), heat, reference, not facts["continuous"], instant)

    @staticmethod
    def _require_finite(arrays: list[np.ndarray], what: str, place: tuple[str, str]) -> None:
        if not all(np.isfinite(each).all() for each in arrays):
            hint = "look for a log or root of a negative number, or a division by zero"
            raise SolveError(located(place, f"a coefficient of {what} is not finite", hint))
