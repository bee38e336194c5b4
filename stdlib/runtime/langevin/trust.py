"""Tests whether the average of the paths' own gradients is the gradient of the expected cost."""

from __future__ import annotations

import bisect
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from ..device import Paths
from ..errors import Place, SolveError, located
from ..finite.law import LawRollouts
from ..finite.rollouts import Rollouts
from .search import Search
from .units import Line, random_line

_PATHS = 2048
_SCAN = (-3, -1, -0.3, -0.03, 0, 0.03, 0.3, 1, 3)  # in units
_DIRECTIONS, _PATHS_BISECTED, _BISECTIONS = 2, 3, 44
_STEPS = (1e-7, 0.03)  # in units
_HEAVY = 30  # how much larger slopes may be over the first of those than over the second


@dataclass(frozen=True)
class Trouble:
    error: SolveError
    smoothed: bool  # whether noise makes the expected cost smooth all the same


def find_trouble(search: Search) -> Trouble | None:
    facts = search.run.facts
    # A move may shift a mean together with the paths that are compared with it, so means are also held still.
    for follows in _DIRECTIONS * [True, False][: 1 + bool(facts["law"])] if facts["switches"] else ():
        if jump := _jump(search, follows):
            hint = "smooth it, as with sigmoid((x - level) / width) in place of a test"
            if facts["stops"] and jump[0] == facts["switches"][0][0]:
                hint = "add a little noise to the states, so that the chance of stopping changes gradually"
            message = "the cost jumps where this changes, and the gradient along a path cannot see a jump"
            return Trouble(SolveError(located(jump[0], message, hint)), facts["random"] and not jump[1])
    if search.guided and not facts["roots"]:  # its sharp switches would fail the test, and do it no harm
        return None
    if not (facts["random"] and Slopes(search).mislead(bool(facts["roots"]))):
        return None
    if facts["roots"]:
        message = "paths come so close to a zero of this root that their gradient has no useful average"
        error = located(facts["roots"][0], message, "keep it away from zero, as in sqrt(max(v, 0) + 1e-3)")
    else:
        message = "paths that start close together part so fast that their gradient has no useful average"
        error = located(facts["states"][0][2], message, "shorten the horizon, or use more steps if it is stiff")
    return Trouble(SolveError(error), True)


def _in_crowd(line: Line, trained: Iterable[str], paths: Paths, follows: bool) -> Line:
    """A line on which one path can run alone: it reads the means of a whole crowd, which change gradually."""
    if not isinstance(here := line(0), LawRollouts):
        return line
    crowd = here.settled(paths)
    moved = (replace(here, buffers=line(distance).buffers) for distance in _SCAN)
    tables = [(each.settled(paths) if follows else crowd).tables_as_found() for each in moved]

    def held(distance: float) -> Rollouts:
        n = min(bisect.bisect(_SCAN, distance), len(_SCAN) - 1)
        share = (distance - _SCAN[n - 1]) / (_SCAN[n] - _SCAN[n - 1])
        between = {name: table + share * (tables[n][name] - table) for name, table in tables[n - 1].items()}
        return crowd.held({name: line(distance).buffers[name] for name in trained} | between)

    return held


def _jump(search: Search, follows: bool) -> tuple[Place, bool] | None:
    """The first test or rounding in the spec across which a path's cost, or its share of a mean, is seen to jump."""
    facts, paths = search.run.facts, search.fresh(_PATHS // 4)
    line = _in_crowd(random_line(search), search.probed, paths, follows)
    scans = [line(distance).outputs(paths) for distance in _SCAN]
    scales = {"path cost": search.moderate_change()}
    for name in (f"{each} means total" for each in (facts["law"]["priced"] if facts["law"] else ())):
        scales[name] = np.nan_to_num([np.abs(each[name]).max() for each in scans[3:-3]], posinf=0).max() / paths.count
    for number, switch in enumerate(facts["switches"]):
        key, crossings = f"switch {number}", []
        for n in sorted(range(len(scans) - 1), key=lambda n: abs(_SCAN[n] + _SCAN[n + 1])):
            if facts["grazing"][number] and abs(_SCAN[n] + _SCAN[n + 1]) > 1:
                break
            finite = np.isfinite(scans[n]["path cost"] + scans[n + 1]["path cost"])
            crossed = np.flatnonzero((scans[n][key] != scans[n + 1][key]) & finite)
            crossings += [(path, _SCAN[n], _SCAN[n + 1]) for path in crossed[:2]]
        for path, left, right in crossings[: 2 * _PATHS_BISECTED]:
            if _jumps_between(line, replace(paths, count=1, first=int(path)), key, left, right, scales):
                return switch
    return None


def _jumps_between(line: Line, path: Paths, key: str, left: float, right: float, scales: dict[str, float]) -> bool:
    """Whether any of the outputs that have `scales` jumps where the output `key` changes."""
    at_left, at_right, gaps = line(left).outputs(path), line(right).outputs(path), []
    for _ in range(_BISECTIONS):
        middle = (left + right) / 2
        found = line(middle).outputs(path)
        if found[key] == at_left[key]:
            left, at_left = middle, found
        else:
            right, at_right = middle, found
        gaps.append(np.array([np.abs(at_right[name] - at_left[name]).max() for name in scales]))
        closed = gaps[-1] <= [1e-7 * scale + 1e-12 * np.abs(found[name]).max() for name, scale in scales.items()]
        if closed.all():
            return False
    return bool((~closed & (gaps[-1] > gaps[-12] / 2)).any())  # across a kink or a root, a gap would still be closing


class Slopes:
    """How well each path's own slope foretells the change in its cost over a small step."""

    def __init__(self, search: Search) -> None:
        line, paths = random_line(search), search.fresh(_PATHS)
        ends = [[line(sign * step).outputs(paths)["path cost"] for sign in (1, -1)] for step in _STEPS]
        own, true = ((above - below) / (2 * step) for (above, below), step in zip(ends, _STEPS, strict=True))
        self.mismatch = self.excess = 0.0
        if not (usable := np.isfinite(own + true)).any():
            return
        own, true = own[usable], true[usable]
        floor = 1e-2 * search.moderate_change() + 1e-7 * np.abs(ends[0][0][usable]).mean()  # curvature, and rounding
        self.mismatch = float(np.abs(own - true).mean() / (np.abs(true).mean() + floor))
        self.excess = float(np.sqrt(np.square(own).mean()) / (np.sqrt(np.square(true).mean()) + floor))

    def mislead(self, near_roots: bool) -> bool:
        """Near a root most slopes collapse, and the rare huge ones that make up their mean may not be sampled."""
        return self.excess > _HEAVY or (near_roots and self.mismatch > 0.5)
