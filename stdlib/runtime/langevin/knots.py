"""A default policy with few knots, each of which learns from the paths at many times."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace

import numpy as np

from ..earlier import nearest_knots
from ..finite.law import rollouts_of
from ..finite.rollouts import Rollouts
from .flow import flow
from .network import OFFSET, add_neurons, at_knots, output_box
from .search import Search, changed
from .space import Space
from .units import refresh

_FEW = (2, 8)
_PATHS_COMPARED = 1 << 14


def start_with_few_knots(search: Search, kind: type[Space]) -> None:
    """For a gradient so noisy that a knot of one step would learn little but the noise."""
    incumbent, knots, neurons = search.saved(), search.point.sizes["knots"], search.point.sizes["neurons"]
    ladder = [count for count in _FEW if count < knots]
    for left, fewer in zip(range(len(ladder), 0, -1), ladder, strict=True):
        if move_to(search, fewer, neurons):
            with search.portion(1 / left):
                flow(search, None, kind)
    if move_to(search, knots, neurons):
        search.keep_if_better(incumbent, _PATHS_COMPARED, surely=False)
    else:
        search.restore(incumbent)


def borrow_from_neighbours(search: Search) -> None:
    """From the end, gives each knot a neighbour's policy if that is surely better, which no gradient may show."""
    paths, knots = search.fresh(_PATHS_COMPARED), search.point.sizes["knots"]
    costs = search.point.cost_samples(paths).mean(axis=0)
    for knot, side in itertools.product(reversed(range(knots)), (1, -1)):
        if 0 <= knot + side < knots and search.used() < 1:
            lenders = np.where(np.arange(knots) == knot, knot + side, np.arange(knots))
            point = changed(search.point, at_knots(search.point, lenders))
            gains = costs - (after := point.cost_samples(paths).mean(axis=0))
            search.spend(paths, 1 / 3)
            if gains.mean() > 2 * gains.std() / math.sqrt(gains.size):
                search.point, costs = point, after
    search.measure()


def shortened(point: Rollouts, steps: int) -> Rollouts:
    """The same policy, which has a knot for each step, on a shorter horizon."""
    buffers = point.buffers | at_knots(point, slice(steps))
    return rollouts_of(point.run.with_timing(steps=steps), buffers, {**point.sizes, "knots": steps})


def with_knots_of(whole: Rollouts, part: Rollouts, last: int) -> Rollouts:
    """The knots at the end of a short horizon let go, so the rest of the whole one copies an earlier `last`."""
    knots = np.minimum(np.arange(whole.run.steps), last)
    return changed(whole, part.buffers | at_knots(part, knots))


def move_to(search: Search, knots: int, neurons: int, extra: int = 0) -> bool:
    """`extra` is tenths of extra noise. Returns whether the cost is finite there."""
    point = search.point
    buffers = point.buffers | at_knots(point, nearest_knots(knots, point.sizes["knots"]))
    search.point = replace(point, buffers=buffers, sizes={**point.sizes, "knots": knots, "extra noise": extra})
    search.bounds[OFFSET] = output_box(search.point)
    search.measure()
    if not np.isfinite(search.value + search.spread):
        return False
    refresh(search)
    if not point.sizes["neurons"]:  # only now, so that they span where the paths go
        add_neurons(search, neurons)
    return True
