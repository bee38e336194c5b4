"""The Gibbs feedback law as functions of the time and the state."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..device import Paths
from ..errors import SolveError, SpecError
from ..model import Values
from ..policy import Inexportable
from ..queries import Query, columns
from .law import QUERIES, Engine, Step

_DRAW_MOVES = 32


class Policy(Inexportable):
    why_not = "it finds each action with a cloud of particles"

    def __init__(self, engine: Engine, steps: Sequence[Step]) -> None:
        self._engine, self._run, self._steps = engine, engine.run, steps

    def _generous(self, time: int) -> Step:
        """A step with effort to spare, because a caller may ask about states that paths seldom reach."""
        step, shape = self._steps[time], self._engine.shape
        effort = replace(
            step.effort,
            particles=step.effort.particles * (2 if shape.on_grid or shape.gaussian else 8),
            rounds=2 * step.effort.rounds + 3 if self._run.facts["continuous"] else 1,
            flows=step.effort.flows and 2 * step.effort.flows + (0 if shape.gaussian else 8),
            looks=step.effort.looks + 2 * (step.effort.wide and shape.on_grid),
        )
        return replace(step, effort=effort)

    def _found(self, t: float, x: Any) -> tuple[Query, Step, Values]:
        query = Query.of(self._run, t, x)
        step = self._generous(query.step)
        return query, step, self._engine.at(query.step, step, query.states, "detailed")

    def __call__(self, t: float, x: Any) -> Any:
        """The mean action at time t. `x` is all states, (d,) or (n, d); the answer is (p,) or (n, p)."""
        query, _, found = self._found(t, x)
        return query.answer(_defined(found["mean action"]))

    def sample(self, t: float, x: Any, n: int, seed: int | None = None) -> Any:
        """n draws of the action at one state, (n, p)."""
        query, engine = Query.of(self._run, t, x), self._engine
        states, seed = query.draws(n, seed)
        step, arrivals = self._generous(query.step), self._run.device.array(states, engine.precision)
        if not engine.shape.on_grid:  # each draw has a cloud to itself, and its own moves make up for a small one
            step = replace(step, effort=replace(step.effort, particles=self._steps[query.step].effort.particles))
        paths = Paths(states.shape[1], seed, QUERIES)
        found = engine.fetch(engine.launch(query.step, step, arrivals, paths, "drawing", draw_moves=_DRAW_MOVES))
        _defined(found["mean action"])
        return replace(query, single=False).answer(found["drawn action"])

    def q(self, t: float, x: Any, a: Any) -> Any:
        """dH/dm at actions: one at each state, or many at one state. It is a reward if the spec has one."""
        (query, step, found), (actions, single) = self._found(t, x), columns(self._run, a, "controls")
        counts = (query.states.shape[1], actions.shape[1])
        if counts[0] != counts[1] and 1 not in counts:
            raise SpecError(f"q was given {counts[0]} states but {counts[1]} actions")
        actions = np.broadcast_to(actions, (len(actions), max(counts)))
        values = self._engine.call("q", query.step, step, found, all_actions=actions)["value"]
        return replace(query, single=query.single and single).answer(self._run.facts["sign"] * values)

    def adjoint(self, t: float, x: Any) -> tuple[Any, Any]:
        """Y, the expected gradient of the value after this step, and Z, its slope by each Brownian motion."""
        query, step, found = self._found(t, x)
        run, size = self._run, len(query.states)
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
