"""Derivatives of the value by params, as differences on common random numbers.

The policy is held: at an optimum, its own change has no effect to first order (the envelope theorem). That needs the
policy to stay on the bounds that it is on, so it is carried along where they move.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..device import Paths
from ..errors import SpecError, located
from ..model import unknown
from ..result import Estimate
from ..run import Run
from .rollouts import ESTIMATES, RECORDINGS, Rollouts
from .tallies import Moments, widened

Carry = Callable[[Rollouts, Run], Rollouts]  # a policy, into a run with other params
Stencil = dict[float, float]  # weights, by the multiple of the step at which the cost is taken

_CENTRAL: Stencil = {1: 0.5, -1: -0.5}
_FORWARD: Stencil = {0: -3.0, 0.5: 4.0, 1: -1.0}
_PILOT_PATHS, _BATCH = 2048, 1 << 16
_BUDGET = 3e10  # arithmetic operations, for all entries together
_RUNGS, _RATIO = 24, 4
_SETTLED = 1e-5  # the relative change in the paths' slopes at which a smaller step would gain nothing


def param_names(value: Any) -> list[str]:
    """The rule of the option."""
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise ValueError('a list of params\' names in quotes, such as ["spot", "vol"]')
    return list(dict.fromkeys(names))


@dataclass(frozen=True)
class Entry:
    """One number of a param."""

    run: Run
    name: str
    index: tuple[int, ...]

    @property
    def size(self) -> float:
        values = np.abs(self.run.values[self.name])
        return float(values[self.index] or values[np.isfinite(values)].max() or 1)

    def moved(self, by: float) -> Run | None:
        """None where the spec does not allow that value."""
        values = np.array(self.run.values[self.name], float)
        values[self.index] += by
        try:
            run = self.run.with_params({self.name: values})
        except SpecError:
            return None
        return run if np.isfinite(values[self.index]) and run.steps == self.run.steps else None


def entries_of(run: Run) -> dict[str, list[Entry]]:
    """What the option asks for. It refuses a mistake, so it is worth calling before a long search."""
    rules, found = {rule.name: rule for rule in run.model.params if rule.settable}, {}
    for name in run.options.get("sensitivities", ()):
        if name not in rules:
            known = f"{name} is a const, not a param" if name in run.model.consts else unknown("param", name, rules)
            raise SpecError(f"{run.model.name}: in the option sensitivities, {known}")
        if not run.facts["costs"]:
            raise SpecError(f"{run.model.name}: sensitivities are those of the value, and the spec has no cost")
        found[name] = [Entry(run, name, index) for index in np.ndindex(rules[name].shape)]
        if not all(any(entry.moved(sign * 1e-4 * entry.size) for sign in (1, -1)) for entry in found[name]):
            message = f"the value has no derivative by {name}, as a small change in one of its numbers is not allowed"
            raise SpecError(located(rules[name].place, message, "define it from a param that can change freely"))
    return found


def sensitivities(point: Rollouts, paths: int, carry: Carry | None = None) -> dict[str, Estimate] | None:
    """`paths` is the number behind the value."""
    run, asked = point.run, entries_of(point.run)
    affordable = _BUDGET / (2 * point.work() * max(sum(map(len, asked.values())), 1))
    chosen = run.options.get("paths" if run.algorithm == "simulate" else "eval_paths")
    count = max(4, chosen or int(min(paths, max(affordable, _PILOT_PATHS)))) // 2 * 2 if run.facts["random"] else 1
    return by_entry(run, lambda entry: _Differences(point, entry, carry).estimate(count))


def by_entry(run: Run, slope: Callable[[Entry], Estimate]) -> dict[str, Estimate] | None:
    def every() -> dict[str, Estimate]:
        asked = entries_of(run).items()
        return {name: _gathered(list(map(slope, entries)), run.values[name].shape) for name, entries in asked}

    return run.watch.extra("sensitivities", every) or None


def _gathered(estimates: list[Estimate], shape: tuple[int, ...]) -> Estimate:
    means, errors = (np.reshape(each, shape) for each in zip(*((e.mean, e.stderr) for e in estimates), strict=True))
    return Estimate(means, errors) if shape else estimates[0]


def missing_slope_warnings(found: dict[str, Estimate] | None) -> list[str]:
    return [
        f"the value has no derivative by {name} here: it jumps, or is not finite close by"
        for name, estimate in (found or {}).items()
        if np.isnan(estimate.mean).any()
    ]


class _Differences:
    def __init__(self, point: Rollouts, entry: Entry, carry: Carry | None) -> None:
        self._point, self._entry = point, entry
        self._carry = carry or (lambda policy, run: replace(policy, run=run))
        self._random = point.run.facts["random"]
        self._pilot_paths = Paths(_PILOT_PATHS if self._random else 1, point.run.seed, RECORDINGS)
        self._pilot = functools.cache(lambda by: self._costs(by, self._pilot_paths))

    def estimate(self, count: int) -> Estimate:
        run, slopes, weights = self._point.run, Moments(), self._weights()
        if weights is None:
            return Estimate(math.nan, math.nan)
        for first in range(0, count, _BATCH):
            paths = Paths(min(_BATCH, count - first), run.seed, ESTIMATES, first)
            slopes.add(np.asarray(sum(weight * self._costs(by, paths) for by, weight in weights.items())).mean(axis=0))
        return widened(slopes.estimate(self._random, run.facts["sign"]), slopes.count)

    def _costs(self, by: float, paths: Paths) -> np.ndarray:
        """Samples in shape (mirrors, independent ones)."""
        run = self._entry.moved(by)
        return np.atleast_2d(self._carry(self._point, run).cost_samples(paths) if run else math.nan)

    def _weights(self) -> Stencil | None:
        """The weight of the cost at each change in the entry, from a ladder of ever smaller steps on pilot paths.

        If paths' costs are continuous, their slopes settle as the step shrinks, and a tiny step is as good as exact.
        If they jump, slopes only grow noisier. Then the largest step that shows no bias is taken, and extrapolated.
        """
        sides = [side for side in (1, -1) if np.isfinite(self._pilot(side * 1e-7 * self._entry.size)).all()]
        if not sides:
            return None
        stencil = _CENTRAL if len(sides) == 2 else _FORWARD
        here = self._pilot(0)
        spread, size = float(here.std()), float(np.abs(here).max())

        def weights(step: float) -> Stencil:
            return {multiple * step: weight / step for multiple, weight in stencil.items()}

        def slopes(step: float) -> np.ndarray:
            return np.asarray(sum(weight * self._pilot(by) for by, weight in weights(step).items()))

        def effect(step: float) -> float:
            return float(np.max([_rms(self._pilot(multiple * step) - here) for multiple in stencil]))

        step = sides[0] * self._entry.size / 8
        for _ in range(_RUNGS):  # the param's own size may be far below its natural scale, and hide a jump
            if not (effect(step) < 0.1 * spread and effect(_RATIO * step) < 0.5 * spread):
                break
            step *= _RATIO
        for wide in (step / _RATIO**n for n in range(_RUNGS)):
            if not effect(wide) <= (max(0.5 * spread, 1e-4 * size) or math.inf):
                continue
            first, second, third = (slopes(wide / _RATIO**n) for n in range(3))
            gap, next_gap, rounding = _rms(first - second), _rms(second - third), 1e-14 * size * _RATIO / abs(wide)
            if max(gap, next_gap) <= _SETTLED * _rms(second) + _RATIO * rounding:
                return weights(wide / _RATIO)
            if self._random and next_gap > gap and not _differs_from_zero((first - second).mean(axis=0)):
                near, far = weights(wide / 2), weights(wide)
                return {by: (4 * near.get(by, 0) - far.get(by, 0)) / 3 for by in near | far}
        return None


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.square(values).mean()))


def _differs_from_zero(samples: np.ndarray) -> bool:
    return bool(abs(samples.mean()) > 3 * samples.std() / math.sqrt(samples.size))
