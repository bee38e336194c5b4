"""One iteration: the state forward under the present laws, then the adjoint back, renewing each law on the way."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..device import Paths
from ..errors import SolveError, located
from .law import TRAINING, Engine, Journey, Step
from .regression import fit
from .tuning import Tuner, unbounded

_SPREAD_SAMPLES = 256
_CHECKS = 6  # times in a sweep at which the effort is tested


@dataclass(frozen=True)
class Samples:
    """For each step (steps, d, paths): where the drift took each path, and two mirrored shocks from there."""

    landings: np.ndarray
    shocks: np.ndarray
    mirrored: np.ndarray

    def held(self) -> Samples:
        """The first few steps' samples at every step, as if a policy had kept the paths where they start."""
        steps, _, count = self.landings.shape
        paths = np.arange(count)
        early = [each[paths % -(-steps // 8), :, paths].T for each in vars(self).values()]
        return Samples(*(np.broadcast_to(each, self.landings.shape) for each in early))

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
        self._last_sound = int(np.flatnonzero(np.isfinite(few).all(axis=1).mean(axis=-1) > 0.1).max(initial=0))
        self.knees = _knees(engine, samples)
        self._by_factors = self.knees[:, None] > 0
        few = np.where(self._by_factors, np.log(few), few)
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
        self._floor = np.where((least > 0) & (self.knees == 0), least / 2, -np.inf)
        self._ceiling = np.where((most < 0) & (self.knees == 0), most / 2, np.inf)
        # Most samples stay close to their path, where the fit matters most.
        lengths = 1.5 * np.exp(-3 * rng.random(samples.landings.shape[-1]))
        self._normals = lengths * rng.standard_normal(samples.landings.shape[1:])

    def at(self, time: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Points, and the two shocks at each. Paths that have blown up or strayed far are left out."""
        row = min(time, self._last_sound)
        landings, shocks, mirrored = (each[row] for each in vars(self._samples).values())
        spread, typical = self._spreads[row][:, None], self._typical[:, None]
        scaled = np.where(self._by_factors, np.log(landings), landings) if self.knees.any() else landings
        near = np.abs(scaled - self._middles[row][:, None]) <= 30 * np.maximum(spread, typical)
        extra = np.sqrt(np.maximum(np.square(typical) - np.square(spread), 0.1 * np.square(spread)))
        points = scaled + extra * self._normals
        if self.knees.any():
            points = np.where(self._by_factors, np.exp(points), points)
        bounds = self._run.call("state bounds", {}, {"step": time + 1, "paths": 1})
        low, high = np.maximum(bounds["low"], self._floor[:, None]), np.minimum(bounds["high"], self._ceiling[:, None])
        if np.isfinite(low).any() or np.isfinite(high).any():
            points = np.where((points < low) | (points > high), landings - 0.5 * (points - landings), points)
            points = np.where((points < low) | (points > high), landings, points)
        if self.knees.any():
            shocks, mirrored = (each * np.where(self._by_factors, points / landings, 1) for each in (shocks, mirrored))
        kept = near.all(axis=0)
        return (points, shocks, mirrored) if kept.all() else (points[:, kept], shocks[:, kept], mirrored[:, kept])


def _knees(engine: Engine, samples: Samples) -> np.ndarray:
    """For each state that moves by factors, as wealth does, a level far below all its values; 0 for the others."""
    landings, facts = samples.landings, engine.run.facts
    if not facts["warps"] or not (sound := np.isfinite(landings).all(axis=(0, 1))).any():
        return np.zeros(landings.shape[1])
    landings = landings[..., sound]
    (least, most), ends = np.quantile(landings[..., :1024], [0.001, 1], axis=(0, 2)), np.abs(landings[-1]) + 1e-300
    skewed = (_skew(ends) > 0.15) & (np.abs(_skew(np.log(ends))) < 0.7 * _skew(ends))
    suited = facts["proportional"] | ~samples.shocks[..., sound].any(axis=(0, 2))
    return np.where(suited & (landings.min(axis=(0, 2)) > 0) & (skewed | (most > 3 * least)), least / 1000, 0)


def _skew(rows: np.ndarray) -> np.ndarray:
    gaps = rows - rows.mean(axis=1, keepdims=True)
    return (gaps * gaps * gaps).mean(axis=1) / gaps.std(axis=1) ** 3


def backward(tuner: Tuner, samples: Samples, last: Step, tune: bool = True, kinks: bool = True) -> list[Step]:
    """New laws, from the last step to the first. `last` says how to start looking for the law of the last one.

    Y at a step is the regression, on where the drift lands, of the next step's adjoint. It is therefore a function
    of the present state alone, and no action sees the noise that is still to come.
    """
    steps, run = list[Step](), tuner.engine.run
    try:
        _renew(tuner, samples, last, tune, kinks, steps)
    except SolveError:
        if len(steps) > 1 and steps[-1].fit.size > 5 * steps[-2].fit.size > 0:  # as a Riccati equation blows up
            raise unbounded(run, f"before t = {(run.steps - len(steps) + 1) * run.dt:g}") from None
        raise
    return steps[::-1]


def _renew(tuner: Tuner, samples: Samples, last: Step, tune: bool, kinks: bool, steps: list[Step]) -> None:
    engine, run = tuner.engine, tuner.engine.run
    scatter = _Scatter(engine, samples, np.random.default_rng(run.seed))
    checks = np.round(np.linspace(0, 1, _CHECKS) ** 1.5 * (run.steps - 1)).astype(int).tolist()
    for time in reversed(range(run.steps)):
        points, shocks, mirrored = scatter.at(time)
        values, adjoints = _targets(engine, time + 1, steps[-1] if steps else None, points, shocks, mirrored)
        sound = np.isfinite(adjoints).all(axis=0) & np.isfinite(values)
        if not sound.mean() > 0.2:
            raise _undefined(engine, time + 1)
        if not sound.all():
            points, adjoints, values = points[:, sound], adjoints[:, sound], values[sound]
        step = replace(
            steps[-1] if steps else last,
            fit=fit(run, (points, adjoints, values), scatter.knees, engine.precision, kinks),
        )
        if not all(np.isfinite(each).all() for each in step.fit.buffers.values()):
            raise _undefined(engine, time + 1)
        pilots = scatter.at(time - 1)[0] if time and tune and len(steps) in checks else points
        pilots = pilots if pilots.size else points
        step = tuner.survey(time, step, pilots)
        if tune and len(steps) in checks:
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
    arrivals = np.concatenate([points + shocks, points + mirrored], axis=1) if paired else points
    if step:
        found = engine.at(time, step, arrivals, "backward")
        values = run.dt * found["least hamiltonian"]
    else:
        found = engine.fetch(engine.end(run.device.array(arrivals, engine.precision)))
        values = found["path cost"]
    adjoints = found["state gradient"]
    if not paired:
        return values, adjoints
    values, first, second = (values[:count] + values[count:]) / 2, adjoints[:, :count], adjoints[:, count:]
    if run.facts["fits values"]:  # what the shocks add through the mean Hessian is noise about a constant
        gaps, changes = (shocks - mirrored)[:, :_SPREAD_SAMPLES], (first - second)[:, :_SPREAD_SAMPLES]
        unit = np.abs(gaps).max(axis=1, keepdims=True) + 1e-300
        hessian = np.linalg.lstsq((gaps / unit).T, np.nan_to_num(changes, posinf=0, neginf=0).T, 1e-8)[0] / unit
        values = (
            values - sum((np.einsum("ij,jn->in", hessian, each) * each).sum(axis=0) for each in (shocks, mirrored)) / 4
        )
    return values, (first + second) / 2


def _undefined(engine: Engine, time: int) -> SolveError:
    message = f"the cost to go from t = {time * engine.run.dt:g} has no finite gradient"
    hint = "look for a log or root of a negative number, a state that blows up, or a cost that is unbounded below"
    return SolveError(located(engine.run.facts["costs"][0], message, hint))
