"""The Gibbs feedback law as functions of the time and the state."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..device import Paths
from ..errors import SolveError, SpecError
from ..model import Values
from ..policy import Deployable
from ..policy.decision import Arguments, Coefficients
from ..queries import Query, columns
from ..run import Run
from .law import QUERIES, Engine, Step
from .quick import quick_arguments

_DRAW_MOVES = 32


class _Rehearsal(Run):
    """Keeps the arguments of a launch, and makes none."""

    arguments: Arguments

    def upload(self, arrays: Mapping[str, Any], precision: str) -> Values:
        return dict(arrays)

    def launch(
        self, kernel: str, precision: str, paths: Paths, inputs: Mapping[str, Any], sizes: Mapping[str, int]
    ) -> Values:
        self.arguments = dict(inputs), {**sizes, "seed": paths.seed, "sweep": paths.sweep}
        return {}


class Policy(Deployable):
    """Called, it gives the mean action. That comes from the solve's own cloud unless it is `quick`, or that fails."""

    def __init__(self, engine: Engine, steps: Sequence[Step], quick: bool = False) -> None:
        self._engine, self.run, self._steps, self._quick = engine, engine.run, steps, quick

    def _generous(self, time: int) -> Step:
        """A step with effort to spare, because a caller may ask about states that paths seldom reach."""
        step, shape = self._steps[time], self._engine.shape
        effort = replace(
            step.effort,
            particles=step.effort.particles * (2 if shape.on_grid or shape.gaussian else 8),
            rounds=2 * step.effort.rounds + 3 if self.run.facts["continuous"] else 1,
            flows=step.effort.flows and 2 * step.effort.flows + (0 if shape.gaussian else 8),
            looks=step.effort.looks + 2 * (step.effort.wide and shape.on_grid),
        )
        return replace(step, effort=effort)

    def _found(self, t: float, x: Any) -> tuple[Query, Step, Values]:
        query = Query.of(self.run, t, x)
        step = self._generous(query.step)
        return query, step, self._engine.at(query.step, step, query.states, "detailed")

    def actions(self, step: int, states: np.ndarray) -> np.ndarray:
        def by_cloud(points: np.ndarray) -> np.ndarray:
            return _defined(self._engine.at(step, self._generous(step), points, "detailed")["mean action"])

        if not self._quick:
            return by_cloud(states)
        found = self._shortcuts(step, states)
        if (left := np.isnan(found[0])).any():
            found[:, left] = by_cloud(np.ascontiguousarray(states[:, left]))
        return found

    def shortcuts(self) -> list[Coefficients]:
        return [
            self.coefficients(
                "quick", [quick_arguments(self._engine, *each, second) for each in enumerate(self._steps)]
            )
            for second in ((False, True) if self._quick else ())
        ]

    def arguments(self) -> list[Arguments]:
        rehearsal, found = _Rehearsal(**vars(self.run)), []
        engine = replace(self._engine, run=rehearsal)
        for time in range(self.run.steps):
            engine.at(time, self._generous(time), np.zeros((self.size, 1)), "detailed")
            found.append(rehearsal.arguments)
        return found

    def drawn(self, step: int, states: np.ndarray, seed: int) -> np.ndarray:
        engine, law = self._engine, self._generous(step)
        if not engine.shape.on_grid:  # each draw has a cloud to itself, and its own moves make up for a small one
            law = replace(law, effort=replace(law.effort, particles=self._steps[step].effort.particles))
        arrivals, paths = self.run.device.array(states, engine.precision), Paths(states.shape[1], seed, QUERIES)
        found = engine.fetch(engine.launch(step, law, arrivals, paths, "drawing", draw_moves=_DRAW_MOVES))
        _defined(found["mean action"])
        return found["drawn action"]

    def q(self, t: float, x: Any, a: Any) -> Any:
        """dH/dm at actions: one at each state, or many at one state. It is a reward if the spec has one."""
        (query, step, found), (actions, single) = self._found(t, x), columns(self.run, a, "controls")
        counts = (query.states.shape[1], actions.shape[1])
        if counts[0] != counts[1] and 1 not in counts:
            raise SpecError(f"q was given {counts[0]} states but {counts[1]} actions")
        actions = np.broadcast_to(actions, (len(actions), max(counts)))
        values = self._engine.call("q", query.step, step, found, all_actions=actions)["value"]
        return replace(query, single=query.single and single).answer(self.run.facts["sign"] * values)

    def adjoint(self, t: float, x: Any) -> tuple[Any, Any]:
        """Y, the expected gradient of the value after this step, and Z, its slope by each Brownian motion."""
        query, step, found = self._found(t, x)
        run, size = self.run, len(query.states)
        count, weight = query.states.shape[1], run.facts["sign"] * float(run.call("settings")["discount"])

        def call(name: str, **given: np.ndarray) -> Values:
            return self._engine.call(name, query.step, step, found, **given)

        if run.facts["summed shocks"]:
            variances, axes = np.linalg.eigh(np.moveaxis(call("covariance")["value"], -1, 0))
            diffusion = np.moveaxis((axes * np.sqrt(variances.clip(0))[:, None]) @ axes.mT, 0, -1)
        elif run.facts["continuous"] and (noises := len(run.facts["draw laws"])):
            diffusion = call("shock", all_draws=np.repeat(np.eye(noises), count, axis=1))["value"]
        else:
            diffusion = np.zeros((size, 0))
        directions = diffusion.reshape(size, -1) if diffusion.size else np.zeros((size, count))
        derivatives = call("value", unit_direction=directions)
        slopes = derivatives["curvature"].reshape(size, -1, count)[:, : diffusion.size // (size * count)]
        return query.answer(weight * _defined(derivatives["gradient"][:, :count])), query.answer(weight * slopes)


def _defined(values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        raise SolveError("the law of actions is undefined at this state; the cost or the dynamics are not finite there")
    return values
