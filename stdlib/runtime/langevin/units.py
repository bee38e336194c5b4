"""Finds the problem's own units by experiment: how far each trained value must move to change the cost moderately."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator

import numpy as np

from ..finite.rollouts import Rollouts
from .law_space import priced
from .network import OFFSET, on_simplex, spread_units, standardise
from .search import Search, changed

Line = Callable[[float], Rollouts]  # the point some units along a direction

_MOST_PROBED_APART = 32  # more entries than this share one unit
_PROBE_PATHS = 128
_FACTOR, _MOST_PROBES = 4.0, 40
_LEVELLING = 1.3  # where a step `_FACTOR` times longer does less than this much more, the cost has levelled off


def find_units(search: Search) -> None:
    search.point = priced(search.point, search.fresh(2 * _PROBE_PATHS))
    facts, point = search.run.facts, search.point
    paths = search.fresh(_PROBE_PATHS)
    here = point.outputs(paths)["path cost"]
    if not (finite := np.isfinite(here)).any() and search.probed:
        return
    rounding, wanted = 1e-13 * np.abs(here[finite]).mean(), search.moderate_change()

    def change(name: str, direction: np.ndarray, step: float) -> float:
        low, high = search.bounds.get(name, (-math.inf, math.inf))
        ends = (np.clip(point.buffers[name] + sign * step * direction, low, high) for sign in (1, -1))
        moved = [changed(point, {name: end}).outputs(paths)["path cost"] for end in ends]
        found = float(np.max([np.abs(costs - here)[finite].mean() for costs in moved]))
        return math.inf if math.isnan(found) else found if found > rounding else 0.0

    shapes = {name: shape for name, shape, _ in (*facts["learned"], *facts["weights"])}
    if facts["network"]:
        shapes[OFFSET] = point.buffers[OFFSET].shape[1:]
    signs = search.directions(shapes)
    for name, shape in shapes.items():
        low, high = search.bounds.get(name, (-math.inf, math.inf))
        widths = np.broadcast_to(np.subtract(high, low), point.buffers[name].shape).reshape(-1, *shape).max(axis=0)
        if name == OFFSET:  # a longer step would leave a share too small to have a gradient
            widths = np.where(on_simplex(point), 2.0, widths)
        units = np.array(search.probed.get(name, np.ones(shape)))
        for group in _groups(shape, [each["size"] for each in facts["network"]] if name == OFFSET else None):
            longest = widths[group].max() / 2 or 1.0
            along = functools.partial(change, name, group * signs[name])
            units[group] = step_to_change(along, units[group].max(), longest, wanted)
        search.probed[name] = units
    search.remember_units()


def set_units(search: Search) -> None:
    """Gives every trained buffer its units, from those found by experiment and from where the paths now are."""
    search.units = dict(search.probed)
    if search.run.facts["network"]:
        standardise(search)
        spread_units(search)


def refresh(search: Search) -> None:
    point, change = search.refreshed
    if point is not search.point or change != search.moderate_change():
        find_units(search)
    set_units(search)
    search.refreshed = search.point, search.moderate_change()


def random_line(search: Search) -> Line:
    """Through the search's point, in a direction that shifts the learn values, the particles and the actions."""
    point, moves = search.point, search.directions({name: unit.shape for name, unit in search.probed.items()})
    for name, unit in search.probed.items():
        moves[name] *= unit * search.rng.uniform(0.5, 1, unit.shape)

    def moved(distance: float) -> Rollouts:
        ends = {name: point.buffers[name] + distance * move for name, move in moves.items()}
        inside = {name: np.clip(end, *search.bounds[name]) for name, end in ends.items() if name != OFFSET}
        return changed(point, ends | inside)

    return moved


def _groups(shape: tuple[int, ...], sizes: list[int] | None) -> Iterator[np.ndarray]:
    """Masks of the entries that share a unit. `sizes` are those of the declarations that the array joins."""
    numbers, start = np.arange(math.prod(shape)).reshape(shape), 0
    for size in sizes or [numbers.size]:
        width = 1 if size <= _MOST_PROBED_APART else size
        for first in range(start, start + size, width):
            yield (first <= numbers) & (numbers < first + width)
        start += size


def step_to_change(change: Callable[[float], float], guess: float, longest: float, wanted: float) -> float:
    """The step at which `change` reaches `wanted`, or at which it levels off if that is sooner."""
    step = guess = min(guess, longest)
    now = change(step)
    for _ in range(_MOST_PROBES):
        shorter = change(step / _FACTOR) if now else 0.0
        if now == 0 or (shorter < wanted and now > _LEVELLING * shorter):
            break
        step, now = step / _FACTOR, shorter
    else:
        return guess  # the cost jumps right here
    for _ in range(_MOST_PROBES):
        if now >= wanted:
            break
        longer = change(step * _FACTOR) if step < longest else now
        if longer <= _LEVELLING * now and (now or step >= longest):
            return min(step, longest)
        step, shorter, now = step * _FACTOR, now, longer
    if now == 0:
        return guess  # it has no effect yet
    if not (shorter > 0 and math.isfinite(now)):
        return step / _FACTOR
    return min(longest, step * _FACTOR ** (math.log(wanted / now) / math.log(now / shorter)))
