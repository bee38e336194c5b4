"""Tests whether the average of the paths' own gradients is the gradient of the expected cost."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..device import Paths
from ..errors import Place, SolveError, located
from ..model import Values
from .network import OFFSET
from .search import Search, changed

Line = Callable[[float, Paths], Values]  # the forward kernel's outputs, some units along a direction

_PATHS = 2048
_SCAN = (0, 0.03, 0.3, 1, 3)  # in units, to either side
_DIRECTIONS, _PATHS_BISECTED, _BISECTIONS = 2, 3, 44
_HEAVY = 30  # how much larger slopes may be over a tiny step than over a small one


@dataclass(frozen=True)
class Trouble:
    error: SolveError
    smoothed: bool  # whether noise makes the expected cost smooth all the same


def find_trouble(search: Search) -> Trouble | None:
    facts = search.run.facts
    for attempt in range(_DIRECTIONS if facts["switches"] else 1):
        line = _line(search)
        if facts["switches"] and (jump := _jump(search, line)):
            hint = "smooth it, as with sigmoid((x - level) / width) in place of a test"
            message = "the cost jumps where this changes, and the gradient along a path cannot see a jump"
            return Trouble(SolveError(located(jump[0], message, hint)), facts["random"] and not jump[1])
        if facts["random"] and not attempt and _has_heavy_tails(search, line):
            if facts["roots"]:
                message = "paths come so close to a zero of this root that their gradient has no useful average"
                error = located(facts["roots"][0], message, "keep it away from zero, as in sqrt(max(v, 0) + 1e-3)")
            else:
                message = "paths that start close together part so fast that their gradient has no useful average"
                error = located(facts["states"][0][2], message, "shorten the horizon, or use more steps if it is stiff")
            return Trouble(SolveError(error), True)
    return None


def _line(search: Search) -> Line:
    point, moves = search.point, {}
    for name, unit in search.probed.items():
        moves[name] = unit * search.rng.uniform(0.5, 1, unit.shape) * search.direction(name, unit.shape)

    def outputs(distance: float, paths: Paths) -> Values:
        ends = {name: point.buffers[name] + distance * move for name, move in moves.items()}
        inside = {name: np.clip(end, *search.bounds[name]) for name, end in ends.items() if name != OFFSET}
        return changed(point, ends | inside).outputs(paths)

    return outputs


def _jump(search: Search, line: Line) -> tuple[Place, bool] | None:
    """The first test or rounding in the spec across which a path's cost is seen to jump."""
    paths = search.fresh(_PATHS // 4)
    distances = sorted({sign * distance for distance in _SCAN for sign in (1, -1)})
    scans = [line(distance, paths) for distance in distances]
    for number, switch in enumerate(search.run.facts["switches"]):
        key, crossings = f"switch {number}", []
        for n in sorted(range(len(scans) - 1), key=lambda n: abs(distances[n] + distances[n + 1])):
            if search.run.facts["grazing"][number] and abs(distances[n] + distances[n + 1]) > 1:
                break
            finite = np.isfinite(scans[n]["path cost"] + scans[n + 1]["path cost"])
            crossed = np.flatnonzero((scans[n][key] != scans[n + 1][key]) & finite)
            crossings += [(path, distances[n], distances[n + 1]) for path in crossed[:2]]
        for path, left, right in crossings[: 2 * _PATHS_BISECTED]:
            if _jumps_between(
                line, replace(paths, count=1, first=int(path)), key, left, right, search.moderate_change()
            ):
                return switch
    return None


def _jumps_between(line: Line, path: Paths, key: str, left: float, right: float, scale: float) -> bool:
    at_left, at_right, gaps = line(left, path), line(right, path), []
    for _ in range(_BISECTIONS):
        middle = (left + right) / 2
        found = line(middle, path)
        if found[key] == at_left[key]:
            left, at_left = middle, found
        else:
            right, at_right = middle, found
        gaps.append(abs(at_right["path cost"][0] - at_left["path cost"][0]))
        if gaps[-1] <= 1e-7 * scale + 1e-12 * abs(found["path cost"][0]):
            return False
    return bool(gaps[-1] > gaps[-12] / 2)  # across a kink or a root, the gap would still be closing


def _has_heavy_tails(search: Search, line: Line) -> bool:
    paths = search.fresh(_PATHS)
    here = line(0, paths)["path cost"]
    tiny, small = ((line(step, paths)["path cost"] - here) / step for step in (1e-7, 1e-2))
    usable = np.isfinite(tiny + small)
    rounding = 1e-6 * np.abs(here[usable]).mean() + 1e-3 * search.moderate_change()
    return bool(np.sqrt(np.square(tiny[usable]).mean()) > _HEAVY * np.sqrt(np.square(small[usable]).mean()) + rounding)
