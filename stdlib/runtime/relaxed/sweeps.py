"""One iteration: the state forward under the present laws, then the adjoint back, renewing each law on the way."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..device import Paths
from ..errors import SolveError, located
from .law import PILOTS, TRAINING, Engine, Journey, Step
from .regression import fit
from .tuning import Tuner

_SPREAD_SAMPLES = 256
_CHECKS = 6  # times in a sweep at which the effort is tested


@dataclass(frozen=True)
class Samples:
    """For each step (steps, d, paths): where the drift took each path, and two mirrored shocks from there."""

    landings: np.ndarray
    shocks: np.ndarray
    mirrored: np.ndarray

    def mixed(self, other: Samples) -> Samples:
        """Every other path from each."""
        odd = np.arange(self.landings.shape[-1]) % 2 > 0
        return Samples(*(np.where(odd, a, b) for a, b in zip(vars(other).values(), vars(self).values(), strict=True)))


def forward(engine: Engine, steps: Sequence[Step], count: int) -> tuple[Samples, Journey]:
    """Every iteration meets the same noise, so that their objectives can be compared."""
    journey = Journey(engine, Paths(count, engine.run.seed, TRAINING))
    size = sum(int(np.prod(shape)) for _, shape, _ in engine.run.facts["states"])
    samples = Samples(*np.empty((3, len(steps), size, count)))
    for time, found in enumerate(journey.through(steps)):
        samples.landings[time] = landings = found["landing point"]
        np.subtract(found["next state"], landings, out=samples.shocks[time])
        np.subtract(found["mirrored next"], landings, out=samples.mirrored[time])
    return samples, journey


class _Scatter:
    """Spreads samples that lie close together, as all do at the start, so that a fit holds around them too."""

    def __init__(self, engine: Engine, samples: Samples, rng: np.random.Generator) -> None:
        self._run, self._samples = engine.run, samples
        few = samples.landings[..., :_SPREAD_SAMPLES]
        ordered = np.sort(np.where(np.isfinite(few), few, np.nan), axis=-1)
        counts = np.isfinite(ordered).sum(axis=-1, keepdims=True)
        ranks = (np.array([0, 0.16, 0.5, 0.84, 1]) * (counts - 1)).astype(int)
        least, low, self._middles, high, most = np.moveaxis(np.take_along_axis(ordered, ranks, -1), -1, 0)
        self._spreads = (high - low) / 2
        first, last = np.nanquantile(self._middles, [0.1, 0.9], axis=0)
        typical = np.maximum(np.nanmedian(self._spreads, axis=0), (last - first) / 4)
        level = np.abs(np.nanmedian(self._middles, axis=0))
        self._typical = np.where(typical > 1e-9 * level, typical, np.where(level > 0, 0.1 * level, 1))
        # A state that keeps its sign may have no meaning beyond zero.
        least, most = np.nanmin(least, axis=0), np.nanmax(most, axis=0)
        self._floor, self._ceiling = np.where(least > 0, least / 2, -np.inf), np.where(most < 0, most / 2, np.inf)
        # Most samples stay close to their path, where the fit matters most.
        lengths = 1.5 * np.exp(-3 * rng.random(samples.landings.shape[-1]))
        self._normals = lengths * rng.standard_normal(samples.landings.shape[1:])
        self._last_sound = int(np.flatnonzero(np.isfinite(few).all(axis=1).mean(axis=-1) > 0.1).max(initial=0))

    def at(self, time: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Points, and the two shocks at each. Paths that have blown up or strayed far are left out."""
        row = min(time, self._last_sound)
        landings, shocks, mirrored = (each[row] for each in vars(self._samples).values())
        spread, typical = self._spreads[row][:, None], self._typical[:, None]
        near = np.abs(landings - self._middles[row][:, None]) <= 30 * np.maximum(spread, typical)
        extra = np.sqrt(np.maximum(np.square(typical) - np.square(spread), 0.1 * np.square(spread)))
        points = landings + extra * self._normals
        bounds = self._run.call("state bounds", {}, {"step": time + 1, "paths": 1})
        low, high = np.maximum(bounds["low"], self._floor[:, None]), np.minimum(bounds["high"], self._ceiling[:, None])
        if np.isfinite(low).any() or np.isfinite(high).any():
            points = np.where((points < low) | (points > high), landings - 0.5 * (points - landings), points)
            points = np.where((points < low) | (points > high), landings, points)
        kept = near.all(axis=0)
        return (points, shocks, mirrored) if kept.all() else (points[:, kept], shocks[:, kept], mirrored[:, kept])


def backward(tuner: Tuner, samples: Samples, last: Step, tune: bool = True) -> list[Step]:
    """New laws, from the last step to the first. `last` says how to start looking for the law of the last one.

    Y at a step is the regression, on where the drift lands, of the next step's adjoint. It is therefore a function
    of the present state alone, and no action sees the noise that is still to come.
    """
    engine, run = tuner.engine, tuner.engine.run
    scatter, steps = _Scatter(engine, samples, np.random.default_rng(run.seed)), list[Step]()
    checks = np.round(np.linspace(0, 1, _CHECKS) ** 1.5 * (run.steps - 1)).astype(int).tolist()
    for time in reversed(range(run.steps)):
        points, shocks, mirrored = scatter.at(time)
        paired = bool(shocks.any())
        arrivals = np.concatenate([points + shocks, points + mirrored], axis=1) if paired else points
        if not points.size:
            raise _undefined(engine, time)
        on_device = run.device.array(arrivals, engine.precision)
        if steps:
            found = engine.launch(
                time + 1, steps[-1], on_device, Paths(arrivals.shape[1], run.seed, PILOTS), "backward"
            )
        else:
            found = engine.end(on_device)
        adjoints = run.device.to_numpy(found["state gradient"])
        if paired:
            adjoints = (adjoints[:, : points.shape[1]] + adjoints[:, points.shape[1] :]) / 2
        sound = np.isfinite(adjoints).all(axis=0)
        if sound.mean() < 0.2:
            raise _undefined(engine, time + 1)
        if not sound.all():
            points, adjoints = points[:, sound], adjoints[:, sound]
        step = replace(steps[-1] if steps else last, fit=fit(run, points, adjoints, engine.precision))
        if not all(np.isfinite(each).all() for each in step.fit.buffers.values()):
            raise _undefined(engine, time + 1)
        pilots = scatter.at(time - 1)[0] if time and tune and len(steps) in checks else points
        pilots = pilots if pilots.size else points
        step = tuner.survey(time, step, pilots)
        if tune and len(steps) in checks:
            search = len(steps) in (checks[0], checks[len(checks) // 2], checks[-1])
            step = tuner.survey(time, tuner.tune(time, step, pilots, search), pilots)
        steps.append(step)
    return steps[::-1]


def _undefined(engine: Engine, time: int) -> SolveError:
    message = f"the cost to go from t = {time * engine.run.dt:g} has no finite gradient"
    hint = "look for a log or root of a negative number, a state that blows up, or a cost that is unbounded below"
    return SolveError(located(engine.run.facts["costs"][0], message, hint))
