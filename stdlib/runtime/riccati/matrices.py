"""Reads the matrices of a linear-quadratic problem from its generated functions."""

from __future__ import annotations

import numpy as np

from ..errors import SolveError, located
from ..model import Values
from ..result import replaced
from ..run import Run
from .noise import Draws, Entangled
from .recursions import Stage, are_finite, is_definite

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
        return replaced(self, run=run, _latest=None)

    def about(self, centre: np.ndarray) -> Matrices:
        """The same steps, with the states measured from elsewhere."""
        return replaced(self, centre=centre, _latest=None)

    def _form(self, name: str, step: int) -> np.ndarray:
        return self.run.call(name, {"centre": self.centre}, {"step": step})["value"]

    def terminal(self) -> np.ndarray:
        form = self._form("terminal", self.run.steps)
        self._require_finite([form], "the terminal cost", self.run.facts["costs"][-1])
        return form

    def _reference(self) -> np.ndarray:
        """Minus the log density of the reference law, normalised here because gibbs(U) comes without its constant."""
        form, size = self._form("reference", 0), 1 + self.states
        precision, slope = 2 * form[size:, size:], 2 * form[size:, 0]
        if not (are_finite(form) and is_definite(precision)):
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
            self._latest = steps, stage
        return self._latest[1]

    def _read(self, steps: range) -> Stage:
        run, facts = self.run, self.run.facts
        if facts["varies"]:
            found = self._call("stage", steps, self._draws.centre)
            found = {name: values[..., 0] for name, values in found.items()}
        else:
            found = run.call("stage", {"centre": self.centre})
        if facts["noisy cost"]:
            found["cost"] = self._moments("noisy cost", steps, curved=True)[0]
        cost, (move, shocks, scatter) = found["cost"], self._motion(found, steps)
        dt = run.dt if facts["stepped"] else 1.0
        for n, step in enumerate(() if are_finite(cost, move, shocks, scatter) else steps):
            own, when = (n, f" at t = {step * dt:g}") if facts["varies"] else (..., "")
            self._require_finite([cost[own]], f"the running cost{when}", facts["costs"][0])
            self._require_finite([move[own], shocks[own], scatter[own]], f"the dynamics{when}", facts["states"][0][2])
        heat, discount = found["entropy"].item(0) * dt, found["discount"].item(0)
        settings = heat, self._reference() if heat else 0.0, not facts["continuous"], not facts["stepped"]
        return Stage(cost, move, shocks, scatter, discount, *settings)

    def _motion(self, found: Values, steps: range) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The move, the shocks and the scatter."""
        if self.run.facts["multiplicative"]:
            move, factors = self._moments("noisy move", steps)
            return move, np.moveaxis(factors, 0, -3), np.zeros((*move.shape[:-1], 1 + self.states))
        move, loadings = found["move"], found.get("loadings")
        if loadings is None:
            move[..., :1], factors = self._moments("noisy move", steps)
            loadings = np.moveaxis(factors[..., 0], 0, -1)
        loadings = np.ascontiguousarray(loadings)  # for BLAS
        return move, np.zeros((*move.shape[:-2], 0, *move.shape[-2:])), loadings @ loadings.mT

    def _moments(self, name: str, steps: range, curved: bool = False) -> tuple[np.ndarray, np.ndarray]:
        own = ... if self.run.facts["varies"] else 0
        return self._draws.moments(lambda draws: self._call(name, steps, draws)["value"][own], curved)

    def _call(self, name: str, steps: range, draws: np.ndarray) -> Values:
        """A generated function at some steps and for draws that come one to a column, as (steps, ..., columns)."""
        count, columns = len(steps), draws.shape[1]
        given = {
            "step draws": np.tile(draws, count),
            "step number": np.arange(steps.start, steps.stop, dtype=float).repeat(columns),
        }
        found = self.run.call(name, given | {"centre": self.centre}, {"paths": count * columns})
        return {key: np.rollaxis(each.reshape(*each.shape[:-1], count, columns), -2) for key, each in found.items()}

    @staticmethod
    def _require_finite(arrays: list[np.ndarray], what: str, place: tuple[str, str]) -> None:
        if not are_finite(*arrays):
            hint = "look for a log or root of a negative number, or a division by zero"
            raise SolveError(located(place, f"a coefficient of {what} is not finite", hint))
