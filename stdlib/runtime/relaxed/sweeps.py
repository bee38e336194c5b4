"""One iteration: the state forward under the present laws, then the adjoint back, renewing each law on the way."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..device import Paths
from ..errors import SolveError, located
from .law import TRAINING, Engine, Journey, Step
from .regression import fit
from .samples import Samples, Scatter
from .tuning import Tuner, unbounded

_SPREAD_SAMPLES = 256
_SURVEY_GAP = 4  # steps
_CHECKS = 6  # times in a sweep at which the effort is tested


def forward(
    engine: Engine, steps: Sequence[Step], count: int, before: Samples | None, spare: Samples | None = None
) -> tuple[Samples, Journey]:
    """Every iteration meets the same noise, so that their objectives can be compared. `before` sizes the kicks.

    `spare` may be overwritten, which is much quicker than touching fresh memory.
    """
    run = engine.run
    journey = Journey(engine, Paths(count, run.seed, TRAINING))
    size = sum(math.prod(shape) for _, shape, _ in run.facts["states"])
    shape = (len(steps), size, count)
    samples = spare if spare and spare.landings.shape == shape else Samples(*np.empty((3, *shape), engine.precision))
    for time, found in enumerate(journey.through(steps, Scatter(run, before).kicked if before else None)):
        samples.landings[time] = landings = found.raw("landing point")
        np.subtract(found.raw("next state"), landings, out=samples.shocks[time])
        np.subtract(found.raw("mirrored next"), landings, out=samples.mirrored[time])
    return samples, journey


def backward(tuner: Tuner, samples: Samples, last: Step) -> list[Step]:
    """New laws, from the last step to the first. `last` says how to start looking for the law of the last one.

    Y at a step is the regression, on where the drift lands, of the next step's adjoint. It is therefore a function
    of the present state alone, and no action sees the noise that is still to come.
    """
    steps, run = list[Step](), tuner.engine.run
    try:
        _renew(tuner, samples, last, steps)
    except SolveError:
        if len(steps) > 1 and steps[-1].fit.size > 5 * steps[-2].fit.size > 0:  # as a Riccati equation blows up
            raise unbounded(
                run, f"before t = {(run.steps - len(steps) + 1) * run.dt:g}", steps[len(steps) // 2].fit
            ) from None
        raise
    return steps[::-1]


def _renew(tuner: Tuner, samples: Samples, last: Step, steps: list[Step]) -> None:
    engine, run = tuner.engine, tuner.engine.run
    scatter = Scatter(run, samples)
    checks = np.round(np.linspace(0, 1, _CHECKS) ** 1.5 * (run.steps - 1)).astype(int).tolist()
    for time in reversed(range(run.steps)):
        points, shocks, mirrored = scatter.at(time)
        values, adjoints = _targets(engine, time + 1, steps[-1] if steps else None, points, shocks, mirrored)
        sound = np.isfinite(adjoints).all(axis=0) & np.isfinite(values)
        if not sound.all():
            if not sound.mean() > 0.2:
                raise _undefined(engine, time + 1)
            points, adjoints, values = points[:, sound], adjoints[:, sound], values[sound]
        step = replace(
            steps[-1] if steps else last,
            fit=fit(run, points, adjoints, values, scatter.knees, engine.precision),
        )
        if not np.isfinite(np.concatenate([*step.fit.buffers.values()], axis=None)).all():
            raise _undefined(engine, time + 1)
        pilots = scatter.at(time - 1)[0] if time and len(steps) in checks else points
        pilots = pilots if pilots.size else points
        # A correlation must follow the law closely, but a window has room to spare.
        if engine.shape.together > 1 or len(steps) in checks or len(steps) % _SURVEY_GAP == 1:
            step = tuner.survey(time, step, pilots)
        if len(steps) in checks:
            search = len(steps) in (checks[0], checks[len(checks) // 2], checks[-1])
            step = tuner.survey(time, tuner.tune(time, step, pilots, search), pilots)
        steps.append(step)


def _targets(
    engine: Engine, time: int, step: Step | None, points: np.ndarray, shocks: np.ndarray, mirrored: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The cost to go from `time`, up to a constant, and the adjoint, each averaged over the two shocks."""
    run, count, paired = engine.run, points.shape[1], bool(shocks.any())
    if not count:
        raise _undefined(engine, time)
    arrivals = np.empty((len(points), 2 * count), points.dtype) if paired else points
    if paired:
        np.add(points, shocks, out=arrivals[:, :count])
        np.add(points, mirrored, out=arrivals[:, count:])
    if step:
        found = engine.at(time, step, arrivals, "backward")
        values, unit = found.raw("least hamiltonian"), run.dt
    else:
        found = engine.fetch(engine.end(run.device.array(arrivals, engine.precision)))
        values, unit = found.raw("path cost"), 1.0
    adjoints = found.raw("state gradient")
    if not paired:
        return unit * values, adjoints
    values, first, second = (values[:count] + values[count:]) * (unit / 2), adjoints[:, :count], adjoints[:, count:]
    if run.facts["fits values"]:  # what the shocks add through the mean Hessian is noise about a constant
        few = np.s_[:, :_SPREAD_SAMPLES]
        quarter = (_slopes(shocks[few] - mirrored[few], first[few] - second[few]) / 4).astype(shocks.dtype)
        for each in (shocks, mirrored):
            values -= np.einsum("in,in->n", np.einsum("ij,jn->in", quarter, each), each)
    return values, (first + second) * 0.5


def _slopes(causes: np.ndarray, effects: np.ndarray) -> np.ndarray:
    """The matrix that best maps columns of causes to those of effects. The causes need not span the space."""
    both = np.concatenate([causes, effects], dtype=float)
    both[~np.isfinite(both)] = 0
    size = len(causes)
    sums = both[:size] @ both.T
    sums.flat[:: 2 * size + 1] += 1e-12 * sums.diagonal() + 1e-200
    return np.linalg.solve(sums[:, :size], sums[:, size:])


def _undefined(engine: Engine, time: int) -> SolveError:
    message = f"the cost to go from t = {time * engine.run.dt:g} has no finite gradient"
    hint = "look for a log or root of a negative number, a state that blows up, or a cost that is unbounded below"
    hint += "; if there is none, the fit of the value has failed, so try solve langevin"
    return SolveError(located(engine.run.facts["costs"][0], message, hint))
