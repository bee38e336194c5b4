"""The state of a search: where it stands, what it has spent, and how it compares two points."""

from __future__ import annotations

import contextlib
import copy
import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ..device import Paths
from ..errors import Place, SolveError, located
from ..finite.rollouts import FIRST_FREE_SWEEP, Rollouts
from ..finite.step_bias import follows_its_equation
from ..model import Values
from ..numpy_ops import Tensor
from ..run import Run

Box = tuple[np.ndarray, np.ndarray]

_BUDGET = 1e12  # arithmetic operations: some ten seconds on two cores
_FEWEST_PATHS = 1_500_000  # that a large problem may sweep, whatever they cost
_FEWEST_WITHOUT_NOISE = 3000
_ITERATION_OVERHEAD = 1e7  # the time spent outside the kernels, as operations
_MOST_IN_A_HURRY = 1024  # paths of a comparison
_TOLERANCE = 1e-4
_WILD = 20  # typical costs from the median
_RUNAWAY = 1e14  # in the units found at the start


@dataclass(frozen=True)
class Comparison:
    """How much less a new point costs than the current one, on the same fresh paths."""

    gain: float  # minus infinity if the new point's cost is not finite
    stderr: float
    value: float  # of the new point
    spread: float  # of the cost between its paths


def _typical(costs: np.ndarray) -> tuple[float, float]:
    """The median and the size of a path's cost, whatever a few wild paths do."""
    ordered = np.sort(costs, axis=None)  # quicker than numpy's quantiles
    low, middle, high = np.interp(np.array([0.1, 0.5, 0.9]) * (ordered.size - 1), np.arange(ordered.size), ordered)
    return float(middle), float(abs(middle) + high - low)


def _summary(costs: np.ndarray) -> tuple[float, float]:
    """The mean and the deviation, with wild paths reined in, or they would set every tolerance and unit."""
    middle, size = _typical(costs)
    reach = _WILD * size or math.inf
    tame = np.clip(costs, middle - reach, middle + reach)
    return float(tame.mean()), float(tame.std())


def _compared(old: np.ndarray, new: np.ndarray) -> Comparison:
    gains = np.atleast_2d(old - new).mean(axis=0)
    if not np.isfinite(new.std()):
        return Comparison(-math.inf, 0.0, math.inf, math.inf)
    if not np.isfinite(gains.std()):
        return Comparison(math.inf, 0.0, *_summary(new))
    gain, stderr = gains.mean(), gains.std() / math.sqrt(gains.size)
    # One path that crashes moves the mean by just one standard error, however much it costs.
    worse = old if gain > 0 else new
    if worse.mean() - _summary(worse)[0] > max(abs(gain) / 2, _typical(worse)[1] / 100):
        stderr = min(stderr, abs(gain) / 4)
    return Comparison(gain, stderr, *_summary(new))


def changed(point: Rollouts, buffers: Values) -> Rollouts:
    return replace(point, buffers={**point.buffers, **buffers})


class Search:
    def __init__(self, point: Rollouts, bounds: dict[str, Box], rng: np.random.Generator) -> None:
        self.point, self.bounds, self.rng = point, bounds, rng
        self.units: Values = {}  # for each trained buffer, a change of each entry that moves the cost moderately
        self.probed: Values = {}  # the units found by experiment, from which those follow
        self.refreshed: tuple[Rollouts | None, float] = (None, 0.0)  # where they were found, and for what change
        self.first_units: Values = {}  # those found at the start
        self.output_spread = np.zeros(())  # of the network's output between paths, by knot
        self.value = self.spread = self.first_value = math.nan
        self.least_change = 0.0  # that counts as moderate, where constraints call for more than the start costs
        self.converged = self.resumed = False
        self.fineness = 1.0  # the share of their full length that the flow's steps have
        self.open_loop = False  # whether the default policy's feedback is left as it is
        self.guided = False  # whether clipped actions get a gradient, and so may stay far beyond their bounds
        self.history: list[tuple[Tensor, int]] = []  # each iteration's mean cost and paths
        self.planned: int | None = self.run.options.get("iterations")
        self._first_sizes: dict[str, float] = {}
        self._spent = self._swept = self.gain = 0.0
        self._portion = (0.0, 1.0)
        self._sweeps = itertools.count(FIRST_FREE_SWEEP)

    @property
    def run(self) -> Run:
        return self.point.run

    def fresh(self, count: int) -> Paths:
        """Paths that nothing has used. A problem without noise has only one."""
        return Paths(count if self.run.facts["random"] else 1, self.run.seed, next(self._sweeps))

    def spend(self, paths: Paths, sweeps: float) -> None:
        self._swept += sweeps * paths.count
        self._spent += 3 * sweeps * self.point.work() * paths.count

    def note(self, cost: Tensor, paths: Paths) -> None:
        """Counts one iteration, with its sweep."""
        self.history.append((cost, paths.count))
        self.spend(paths, 1)
        self._spent += 300 * sum(self.point.buffers[name].size for name in self.units) + _ITERATION_OVERHEAD
        self.run.tell("optimising", self._used_in_all(), len(self.history), self.run.facts["sign"] * self.value)

    @contextlib.contextmanager
    def portion(self, share: float) -> Iterator[None]:
        """Within it, a share of what is left counts as all that there is."""
        outer, now = self._portion, self._used_in_all()
        self._portion = (now, now + share * (outer[1] - now))
        yield
        self._portion = outer

    def used(self) -> float:
        """The share of the iterations asked for, or else of the budget, or of the time, that has been spent."""
        start, end = self._portion
        return max((self._used_in_all() - start) / (end - start) if end > start else 1.0, self.run.watch.used())

    def iterations_left(self) -> int | None:
        return None if self.planned is None else math.ceil(self._portion[1] * self.planned) - len(self.history)

    def _used_in_all(self) -> float:
        if self.planned is not None:
            return len(self.history) / self.planned if self.planned else 1.0
        fewest = _FEWEST_PATHS if self.run.facts["random"] else _FEWEST_WITHOUT_NOISE
        return min(self._spent / _BUDGET, self._swept / fewest)

    def restart_budget(self, multiple: float = 1) -> None:
        if self.planned is None:
            self._spent, self._swept, self._portion = 0.0, 0.0, (0.0, multiple)

    def directions(self, shapes: Mapping[str, tuple[int, ...]]) -> Values:
        """Signs to probe buffers with. Particles take their gradient's, as random ones would cancel on average."""
        run, point = self.run, self.point
        weights = [name for name, _, _ in run.facts["weights"] if name in shapes]
        signs = {name: self.rng.choice([-1.0, 1.0], shape) for name, shape in shapes.items() if name not in weights}
        found = point.launch("sweep", self.fresh(64), "float64") if weights else {}
        for name in weights:
            slope = found[f"{name} gradient"]
            signs[name], flat = np.sign(slope), ~(np.abs(slope) > 0)
            signs[name][flat] = self.rng.choice([-1.0, 1.0], np.count_nonzero(flat))
        return signs

    def measure(self, count: int = 1024) -> None:
        costs = self.point.cost_samples(self.fresh(count))
        finite = costs[np.isfinite(costs)]
        self.value, self.spread = _summary(finite) if finite.size else (math.inf, math.inf)
        if math.isnan(self.first_value):
            self.first_value = self.value

    def compare(self, point: Rollouts, count: int) -> Comparison:
        return self.compare_all([point], count)[0]

    def compare_all(self, points: list[Rollouts], count: int) -> list[Comparison]:
        count = min(count, _MOST_IN_A_HURRY) if self.run.watch.hurried else count
        paths = self.fresh(count + count % 2)
        old = self.point.cost_samples(paths)
        return [self._unless_spurious(point, _compared(old, point.cost_samples(paths))) for point in points]

    def _unless_spurious(self, point: Rollouts, found: Comparison) -> Comparison:
        """Actions so wild that Euler's scheme breaks down may look better than any that the equation allows."""
        if found.gain > 100 * self.tolerance() and not follows_its_equation(point) and follows_its_equation(self.point):
            return replace(found, gain=-math.inf, stderr=0.0)
        return found

    def saved(self) -> Search:
        """A copy that later steps leave alone."""
        copied = copy.copy(self)
        copied.bounds, copied.probed = dict(self.bounds), dict(self.probed)
        return copied

    def restore(self, saved: Search) -> None:
        """Goes back to a saved place. What has been spent stays spent."""
        vars(self).update(vars(saved.saved()), _spent=self._spent, _swept=self._swept, _portion=self._portion)

    def keep_if_better(self, incumbent: Search, count: int, surely: bool = True) -> Comparison:
        """Goes back to a saved place, unless this one costs less: `surely`, or on the whole."""
        challenger = self.saved()
        self.restore(incumbent)
        found = self.compare(challenger.point, count)
        if found.gain > 3 * surely * found.stderr + self.tolerance() / 100:
            self.restore(challenger)
            self.gain = incumbent.gain
            self.accept(challenger.point, found)
        return found

    def accept(self, point: Rollouts, comparison: Comparison) -> None:
        self.point, self.value, self.spread = point, comparison.value, comparison.spread
        self.gain += max(comparison.gain, 0) if math.isfinite(comparison.gain) else 0
        for name, unit in self.first_units.items():
            if np.abs(point.buffers[name]).max() > _RUNAWAY * (unit.max() + self._first_sizes[name]):
                self.refuse_as_unbounded(name)

    def remember_units(self) -> None:
        if not self.first_units:
            self.first_units = dict(self.probed)
            self._first_sizes = {name: np.abs(self.point.buffers[name]).max() for name in self.probed}

    def refuse_as_unbounded(self, name: str) -> None:
        facts = self.run.facts
        places: dict[str, Place] = {each: place for each, _, place in (*facts["learned"], *facts["weights"])}
        subject, place = (name, places[name]) if name in places else ("the control", facts["controls"][0][2])
        trend = "the cost falls" if facts["sign"] > 0 else "the reward rises"
        message = f"the problem is unbounded: {trend} for as long as {subject} grows"
        raise SolveError(located(place, message, "check the signs, charge for its size, or give it bounds"))

    def tolerance(self) -> float:
        """A gain too small to search for. A constant added to the cost must not widen it much."""
        gain, floor = self.gain, self.spread / 10
        patience = min(4, 1 + 2 * self._spent / _BUDGET)  # the last digits are not worth as much where they cost more
        return patience * _TOLERANCE * min(max(abs(self.value), floor), 20 * gain + floor, 10 * self.spread + gain / 10)

    def moderate_change(self) -> float:
        """The change in the cost by which units are set."""
        gain = self.gain or math.inf
        rounding = 1e-9 * abs(self.first_value) * (not self.spread)
        return max(self.spread, min(abs(self.value) / 4, gain), rounding, self.least_change) or 1
