"""Quasi-Newton rounds on fixed paths, each judged on fresh ones.

They solve a problem that has no noise or only learn values. In others they make the large, badly scaled moves
that the flow would be slow at.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ..device import Paths
from ..finite.rollouts import Rollouts
from ..model import Values
from .law_space import FixedCrowdSpace
from .network import OFFSET, on_simplex
from .quasi_newton import minimise
from .search import Search, changed
from .space import Space
from .units import refresh

KINK_WIDTHS = "kink widths"
_KINK_SHARES = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5)  # of the typical distance from a kink, within which it is rounded off
_LOG_SHARES = (1, 2, 3, 5)  # the furthest from zero that the outputs for a simplex may go
_PATHS, _MOST_PATHS = 512, 1 << 18
_ROUND, _LONGEST_ROUND, _ROUND_WITHOUT_NOISE = 30, 240, 1000  # iterations, after which units are found again
_EXACT = 1e-10  # the relative gain at which a search without noise stops
# In units: restarts that leave a saddle, a plateau or a shallow minimum.
_KICKS = (1.0, 3.0, 0.3, 3.0, 1.0, 3.0, 10.0, 1.0)
_SHARE, _SHARE_OF_KICKS = 1 / 3, 0.03  # of the budget
_WAVES = 4
_MANY_WEIGHTS = 1 << 15


def solve_without_noise(search: Search) -> None:
    descend_without_noise(search)
    kicks = () if search.resumed else _KICKS[:2]
    elsewhere = [_restart(search, kick, descend_without_noise, 1 / 4) for kick in kicks]
    for kick in _KICKS[2:] if any(elsewhere) else ():
        _restart(search, kick, descend_without_noise, 1 / 4)
    while search.planned and search.used() < 1:
        _restart(search, 1.0, descend_without_noise, 1)


def descend_without_noise(search: Search) -> None:
    if search.run.facts["network"] and on_simplex(search.point).any():
        _approach_corners(search)
    kinks = [f"kink {number}" for number in range(search.run.facts["kinks"])]
    if kinks:
        refresh(search)
        nearby = [changed(search.point, kicked(search, size)).outputs(search.fresh(1)) for size in (0, 0.3)]
        distances = np.nan_to_num([[outputs[name][0] for name in kinks] for outputs in nearby], posinf=0).max(axis=0)
        start = search.point
        for share in _KINK_SHARES:
            search.point = changed(search.point, {KINK_WIDTHS: share * distances})
            if search.used() < 1:
                search.point = one_round(search, search.fresh(1), _ROUND_WITHOUT_NOISE, 1, 1e-4 * share)[-1]
        rounded, search.point = changed(search.point, {KINK_WIDTHS: 0 * distances}), start
        if (found := search.compare(rounded, 1)).gain > 0:
            search.accept(rounded, found)
    resting = False
    while not resting and search.used() < 1:
        refresh(search)
        point = one_round(search, search.fresh(1), _ROUND_WITHOUT_NOISE, 1)[-1]
        found = search.compare(point, 1)
        if found.gain > 0:
            search.accept(point, found)
        resting = found.gain <= (search.tolerance() / 100 if kinks else 1e4 * _exact_tolerance(search, search.value))
        search.converged = found.gain <= 10 * search.tolerance()


def _approach_corners(search: Search) -> None:
    """A share near zero has no gradient to bring it back, so shares are let near it by degrees."""
    incumbent, shares = search.saved(), on_simplex(search.point)
    for reach in _LOG_SHARES:
        refresh(search)
        low, high = search.bounds[OFFSET]
        search.bounds[OFFSET] = np.where(shares, -reach, low), np.where(shares, reach, high)
        search.point = one_round(search, search.fresh(1), _ROUND_WITHOUT_NOISE, 1, 1e-6)[-1]
    search.bounds[OFFSET] = low, high
    search.keep_if_better(incumbent, 1)


def warm_start(search: Search, until: float = _SHARE, restarts: int = 2) -> None:
    """Starts on few paths, takes more when those mislead, and stops when even then fresh paths gain little."""
    given = search.run.options.get("paths")
    states = sum(math.prod(shape) for _, shape, _ in search.run.facts["states"])

    def descend(branch: Search) -> None:
        count, length = given or min(_PATHS, 64 * math.ceil(states / 8)), _ROUND
        while branch.used() < until:
            refresh(branch)
            points = one_round(branch, branch.fresh(count), length, until)
            # Where noise outweighs signal, later iterates only fit the fixed paths better.
            checked = branch.compare_all(points, min(given or _MOST_PATHS, 4 * _PATHS))
            point, found = max(zip(points, checked, strict=True), key=lambda pair: pair[1].gain - 3 * pair[1].stderr)
            if found.gain > 3 * found.stderr:
                branch.accept(point, found)
            if found.gain > 3 * found.stderr + 30 * branch.tolerance():
                length = min(2 * length, _LONGEST_ROUND) if point is points[-1] else _ROUND
            elif given or count == _PATHS:
                return
            else:
                count, length = _PATHS, _ROUND

    descend(search)
    limit = min(until, search.used() + _SHARE_OF_KICKS)
    for kick in _KICKS[:restarts] if search.planned is None and not search.resumed else ():
        _restart(search, kick, descend, limit)


def short_descent(search: Search) -> None:
    if search.run.facts["random"]:
        warm_start(search, until=1, restarts=0)
    else:
        search.point = one_round(search, search.fresh(1), _LONGEST_ROUND, 1)[-1]
        search.measure()


def solve_learn_values(search: Search) -> None:
    """Fits ever more paths, until more make no difference."""
    given = search.run.options.get("paths")
    count, quiet = given or 4 * _PATHS, 0
    while search.used() < 1 and (search.planned or quiet < 3):
        refresh(search)
        point = one_round(search, search.fresh(count), _LONGEST_ROUND, 1)[-1]
        found = search.compare(point, given or 4 * count)
        if found.gain > -2 * found.stderr:
            search.accept(point, found)
        search.converged = found.gain < 2 * found.stderr + 10 * search.tolerance()
        if found.gain < 2 * found.stderr + search.tolerance():
            quiet += (
                3 if abs(found.gain) + found.stderr < search.tolerance() / 4 else bool(given or count == _MOST_PATHS)
            )
            count = given or min(4 * count, _MOST_PATHS)


def _restart(search: Search, kick: float, descend: Callable[[Search], None], until: float) -> bool:
    """Descends from a point some way off, and keeps the end if it is better. Returns whether it ended elsewhere."""
    if search.used() >= until:
        return False
    incumbent = search.saved()
    search.point = changed(search.point, kicked(search, kick))
    search.measure()
    if math.isfinite(search.value + search.spread):
        descend(search)
    found = search.keep_if_better(incumbent, 4 * _PATHS)
    return abs(found.gain) > 3 * found.stderr + search.tolerance()


def kicked(search: Search, size: float) -> Values:
    """Values that have a knot for each time move smoothly over time, since jitter would cancel."""
    buffers, learned = {}, {name for name, _, _ in search.run.facts["learned"]}
    for name, unit in search.first_units.items():
        values = search.point.buffers[name]
        if name in learned:
            move = search.rng.standard_normal(values.shape)
        else:
            waves = np.cos(np.pi * np.outer(np.linspace(0, 1, len(values)), np.arange(_WAVES)))
            move = np.einsum("kw,w...->k...", waves, search.rng.standard_normal((_WAVES, *values.shape[1:])))
        unit = np.hypot(unit, search.probed[name]) if name == OFFSET else unit
        buffers[name] = np.clip(values + size * unit * move, *search.bounds[name])
    return buffers


def _exact_tolerance(search: Search, value: float, exactness: float = _EXACT) -> float:
    rounding = 1e-15 * abs(value) + 1e-30 * abs(search.first_value)
    return exactness * min(abs(value), abs(search.first_value - value)) + rounding


def one_round(search: Search, paths: Paths, iterations: int, until: float, exactness: float = _EXACT) -> list[Rollouts]:
    """Some of the points that L-BFGS passes, ending with its last."""
    space, last = (FixedCrowdSpace if search.run.facts["law"] else Space)(search), len(search.history) + iterations
    to_numpy, scale = search.run.device.to_numpy, search.moderate_change()
    # With many weights the time goes into moving vectors, so they get no more digits than the gradient has.
    precision = space.precision if space.start.size > _MANY_WEIGHTS else "float64"
    start, unit, to_units = (each.astype(precision) for each in (space.start, space.unit, space.unit / scale))

    def function(moved: np.ndarray) -> tuple[float, np.ndarray]:
        vector = moved * unit
        vector += start
        cost, gradient = space.sweep(space.array(space.clipped(vector)), paths)
        slopes = np.asarray(gradient if isinstance(gradient, np.ndarray) else to_numpy(gradient), precision)
        slopes *= to_units
        return float(cost) / scale, slopes

    def tolerance(value: float) -> float:
        random = search.run.facts["random"]
        return (search.tolerance() / 30 if random else _exact_tolerance(search, value * scale, exactness)) / scale

    low, high = (((end - space.start) / space.unit).astype(precision) for end in (space.low, space.high))
    passed = minimise(function, (low, high), tolerance, lambda: len(search.history) < last and search.used() < until)
    return [space.point(space.start + moved * space.unit) for moved in passed]
