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
_STEPS = (1e-7, 0.03)  # in units
_HEAVY = 30  # how much larger slopes may be over the first of those than over the second


@dataclass(frozen=True)
class Trouble:
    error: SolveError
    smoothed: bool  # whether noise makes the expected cost smooth all the same


def find_trouble(search: Search) -> Trouble | None:
    facts = search.run.facts
    for _ in range(_DIRECTIONS if facts["switches"] else 0):
        if jump := _jump(search, _line(search)):
            hint = "smooth it, as with sigmoid((x - level) / width) in place of a test"
            message = "the cost jumps where this changes, and the gradient along a path cannot see a jump"
            return Trouble(SolveError(located(jump[0], message, hint)), facts["random"] and not jump[1])
    if not (facts["random"] and Slopes(search).mislead(bool(facts["roots"]))):
        return None
    if facts["roots"]:
        message = "paths come so close to a zero of this root that their gradient has no useful average"
        error = located(facts["roots"][0], message, "keep it away from zero, as in sqrt(max(v, 0) + 1e-3)")
    else:
        message = "paths that start close together part so fast that their gradient has no useful average"
        error = located(facts["states"][0][2], message, "shorten the horizon, or use more steps if it is stiff")
    return Trouble(SolveError(error), True)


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


class Slopes:
    """How well each path's own slope foretells the change in its cost over a small step."""

    def __init__(self, search: Search) -> None:
        line, paths = _line(search), search.fresh(_PATHS)
        ends = [[line(sign * step, paths)["path cost"] for sign in (1, -1)] for step in _STEPS]
        own, true = ((above - below) / (2 * step) for (above, below), step in zip(ends, _STEPS, strict=True))
        usable = np.isfinite(own + true)
        own, true = own[usable], true[usable]
        floor = 1e-2 * search.moderate_change() + 1e-7 * np.abs(ends[0][0][usable]).mean()  # curvature, and rounding
        self.mismatch = float(np.abs(own - true).mean() / (np.abs(true).mean() + floor))
        self.excess = float(np.sqrt(np.square(own).mean()) / (np.sqrt(np.square(true).mean()) + floor))

    def mislead(self, near_roots: bool) -> bool:
        """Near a root most slopes collapse, and the rare huge ones that make up their mean may not be sampled."""
        return self.excess > _HEAVY or (near_roots and self.mismatch > 0.5)
