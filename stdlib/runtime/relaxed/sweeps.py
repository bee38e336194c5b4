"""One iteration: the state forward under the present laws, then the adjoint back, renewing each law on the way."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..device import Paths
from ..errors import SolveError, located
from ..memory import require_room
from .law import PILOTS, TRAINING, Engine, Journey, Step
from .regression import Choice, Regression, Targets
from .samples import Samples
from .tuning import Tuner, unbounded

_SURVEY_GAP = 4  # steps
_CHECKS = 6  # times in a sweep at which the effort is tested


class Laws(NamedTuple):
    steps: list[Step]
    choices: dict[int, Choice]  # of kinks, by time


def forward(
    engine: Engine, steps: Sequence[Step], count: int, before: Samples | None, spare: Samples | None = None
) -> tuple[np.ndarray, Journey]:
    """The moves that make `Samples`. Every iteration meets the same noise, so that their objectives can be compared.

    `before` sizes the kicks. `spare` may be overwritten, which is much quicker than touching fresh memory.
    """
    run = engine.run
    journey = Journey(engine, Paths(count, run.seed, TRAINING))
    shape = (len(steps), 3, sum(math.prod(shape) for _, shape, _ in run.facts["states"]), count)
    require_room(math.prod(shape), engine.precision)
    moves = spare.moves if spare and spare.moves.shape == shape else np.empty(shape, engine.precision)
    for time, found in enumerate(journey.through(steps, before.kicks(count) if before else None)):
        moves[time] = engine.on_host(found["step moves"])
    return moves, journey


def backward(tuner: Tuner, samples: Samples, last: Step, earlier: Laws | None) -> Laws:
    """New laws, from the last step to the first. `last` says how to start looking for the law of the last one.

    The kinks and the tuned clouds of `earlier` laws are kept where they pass a check.
    Y at a step is the regression, on where the drift lands, of the next step's adjoint. It is therefore a function
    of the present state alone, and no action sees the noise that is still to come.
    """
    steps, run = list[Step](), tuner.engine.run
    regression = Regression(run, samples, tuner.engine.precision, earlier.choices if earlier else {})
    try:
        for step in _renewed(tuner, regression, samples, last, earlier.steps if earlier else ()):
            steps.append(step)
    except SolveError:
        if len(steps) > 1 and steps[-1].fit.size > 5 * steps[-2].fit.size > 0:  # as a Riccati equation blows up
            raise unbounded(
                run, f"before t = {(run.steps - len(steps) + 1) * run.dt:g}", steps[len(steps) // 2].fit
            ) from None
        raise
    return Laws(steps[::-1], regression.choices)


def _renewed(
    tuner: Tuner, regression: Regression, samples: Samples, step: Step, earlier: Sequence[Step]
) -> Iterator[Step]:
    engine, run, trusted = tuner.engine, tuner.engine.run, False
    checks = np.round(np.linspace(0, 1, _CHECKS) ** 1.5 * (run.steps - 1)).astype(int).tolist()
    searches = (checks[0], checks[len(checks) // 2], checks[-1])
    # A correlation that can change must follow the law closely, but a window has room to spare.
    restless = engine.shape.together > 1 and (not (row := run.facts["common row"]) or row["timed"])
    for done, time in enumerate(reversed(range(run.steps))):
        fit = regression.fit(time, _targets(engine, time + 1, step if done else None, *samples.at(time)))
        if fit is None:
            raise _undefined(engine, time + 1)
        if earlier and done in searches:
            trusted = tuner.holds(time, earlier[time].under(fit), samples.pilots(time), search=not time)
        step = (earlier[time] if trusted else step).under(fit)
        if not trusted and (restless or done in checks or done % _SURVEY_GAP == 1):
            step = tuner.survey(time, step, pilots := samples.pilots(time))
            if done in checks:
                step = tuner.survey(time, tuner.tune(time, step, pilots, done in searches), pilots)
        yield step


def _targets(engine: Engine, time: int, step: Step | None, points: np.ndarray, arrivals: np.ndarray) -> Targets:
    """The cost to go from `time`, and the adjoint."""
    run, shape = engine.run, arrivals.shape
    sides = run.device.array(arrivals, engine.precision)
    flat = sides.reshape(shape[0], -1)
    if step:
        found = engine.launch(time, step, flat, Paths(flat.shape[1], run.seed, PILOTS), "backward")
        values, unit = found["least hamiltonian"], run.dt
    else:
        found = engine.end(flat)
        values, unit = found["path cost"], 1.0
    return Targets(points, sides, found["state gradient"].reshape(shape), values.reshape(shape[1:]), unit)


def _undefined(engine: Engine, time: int) -> SolveError:
    message = f"the cost to go from t = {time * engine.run.dt:g} has no finite gradient"
    hint = "look for a log or root of a negative number, a state that blows up, or a cost that is unbounded below"
    hint += "; if there is none, the fit of the value has failed, so try solve langevin"
    return SolveError(located(engine.run.facts["costs"][0], message, hint))
