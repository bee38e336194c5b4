"""Leads paths to a `stop when` that none of them reaches, as `stdlib/finite/lures.py` describes."""

from __future__ import annotations

import numpy as np

from .search import Search, changed
from .units import refresh
from .warm_start import one_round

LURES = "lure weights"
_STRENGTHS = (30, 3, 0.3, 0.03, 0.003)  # what the lure costs at first, in moderate changes
_PATHS, _PATHS_COMPARED = 256, 2048
_ITERATIONS, _ITERATIONS_WITHOUT_NOISE = 60, 500


def never_stops(search: Search) -> bool:
    """The first switch of a problem that can be lured says whether a path is still going at the horizon."""
    return bool(search.run.facts["lures"] and search.point.outputs(search.fresh(_PATHS))["switch 0"].all())


def follow_lures(search: Search) -> None:
    """Tries each way to stop, with a lure that fades. The best point on the way is kept."""
    here, length = search.saved(), _ITERATIONS if search.run.facts["random"] else _ITERATIONS_WITHOUT_NOISE
    for way in np.eye(search.run.facts["lures"]):
        best, paths = search.saved(), search.fresh(_PATHS)
        search.restore(here)
        costs = [changed(here.point, {LURES: w}).launch("sweep", paths, "float64")["path cost"] for w in (0 * way, way)]
        weight, passed = search.moderate_change() / np.mean(costs[1] - costs[0]), []
        for strength in _STRENGTHS if 0 < weight < np.inf else ():
            refresh(search)
            search.point = changed(search.point, {LURES: strength * weight * way})
            search.point = changed(one_round(search, search.fresh(_PATHS), length, 1)[-1], {LURES: 0 * way})
            passed.append(search.point)
        if passed:
            gains = [each.gain for each in search.compare_all(passed, _PATHS_COMPARED)]
            search.point = passed[int(np.argmax(gains))]
            search.measure()
        search.keep_if_better(best, _PATHS_COMPARED)
