"""Quasi-Newton rounds on fixed paths, each judged on fresh ones.

They solve a problem that has no noise or only learn values. In others they make the large, badly scaled moves
that the flow would be slow at.
"""

from __future__ import annotations

import numpy as np

from ..device import Paths
from ..rollouts import Rollouts
from .network import standardise
from .quasi_newton import minimise
from .search import Search
from .space import Space
from .units import find_units

_PATHS, _MOST_PATHS = 512, 1 << 18
_ROUND, _ROUND_WITHOUT_NOISE = 30, 1000  # iterations, after which units are found again
_EXACT = 1e-10  # the relative gain at which a search without noise stops
_KICKS = (0.1, 1.0, 1.0, 3.0)  # in units: restarts that leave a saddle, a plateau or a shallow minimum


def refresh(search: Search) -> None:
    if search.run.facts["network"]:
        standardise(search)
    find_units(search)


def solve_without_noise(search: Search) -> None:
    kicks, resting = list(_KICKS), False
    while search.used() < 1 and (kicks or search.planned):
        refresh(search)
        kick = (kicks.pop(0) if kicks else 1.0) if resting else 0.0
        point, rested = _round(search, search.fresh(1), kick, _ROUND_WITHOUT_NOISE, 1.0)
        found = search.compare(point, 1)
        if found.gain > 0:
            search.accept(point, found)
        if found.gain > 100 * _exact_tolerance(search, search.value):
            resting, kicks = False, kicks or [_KICKS[0]]
        else:
            resting = True
        search.converged = resting or rested or found.gain <= search.tolerance()


def warm_start(search: Search, whole_job: bool = False, until: float = 1 / 3) -> None:
    """Stops when fresh paths gain no more, or with `whole_job` goes on with more paths."""
    given = search.run.options.get("paths")
    count, kicked, quiet = given or _PATHS, False, 0
    while search.used() < until:
        refresh(search)
        kick = 0.3 if quiet and not kicked else 0.0
        point, rested = _round(search, search.fresh(count), kick, _ROUND * (4 if whole_job else 1), until)
        found, kicked = search.compare(point, given or 4 * count), kicked or kick > 0
        significant = found.gain > 2 * found.stderr + search.tolerance() * (1 if whole_job else 30)
        if significant or (whole_job and not kick and found.gain > -2 * found.stderr):
            search.accept(point, found)
        quiet = 0 if significant else quiet + 1
        if not whole_job:
            if quiet and (kicked or search.value != search.first_value):
                return
        elif quiet and not kick:
            search.converged = abs(found.gain) + found.stderr < 30 * search.tolerance()
            if abs(found.gain) + found.stderr < search.tolerance() / 4 and kicked and not search.planned:
                return
            if not given and count < _MOST_PATHS:
                count *= 4
            elif quiet > 3 and not search.planned:
                return


def _exact_tolerance(search: Search, value: float) -> float:
    return (
        _EXACT * min(abs(value), abs(search.first_value - value)) + 1e-15 * abs(value) + 1e-30 * abs(search.first_value)
    )


def _round(search: Search, paths: Paths, kick: float, iterations: int, until: float) -> tuple[Rollouts, bool]:
    space, last = Space(search), len(search.history) + iterations
    to_numpy, scale = search.run.device.to_numpy, search.moderate_change()
    box = (space.low - space.start) / space.unit, (space.high - space.start) / space.unit

    def function(moved: np.ndarray) -> tuple[float, np.ndarray]:
        vector = np.clip(space.start + moved * space.unit, space.low, space.high)
        cost, gradient = space.sweep(space.array(vector), paths)
        return float(cost) / scale, to_numpy(gradient) * space.unit / scale

    def tolerance(value: float) -> float:
        return (
            search.tolerance() / 30 if search.run.facts["random"] else _exact_tolerance(search, value * scale)
        ) / scale

    start = np.clip(kick * search.rng.standard_normal(space.start.size), *box)
    best, rested = minimise(
        function, start, box, tolerance, lambda: len(search.history) < last and search.used() < until
    )
    return space.point(space.start + best.x * space.unit), rested
