"""A second search, for problems where a few paths cross a barrier and the rest say nothing of what lies beyond it.

With more noise, crossings are common and the policy learns how to make them. The noise is then brought back down.
A few knots at first let every time learn from the crossings at others.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..earlier import nearest_knots
from .flow import flow
from .network import OFFSET, PER_KNOT, add_neurons, output_box
from .search import Search
from .space import Space
from .trust import Slopes
from .units import refresh

_LADDER = ((10, 4), (5, 4), (2, 12), (0, 25), (0, None))  # tenths of extra noise, and knots
_PATHS = 4096  # to start with, as the few paths on the barrier carry most of the gradient
_MISMATCH = 0.2
_PATHS_COMPARED = 1 << 15


def meets_barrier(search: Search) -> bool:
    facts = search.run.facts
    if (
        not (facts["shakes"] and facts["mirrors"] and not (facts["stops"] or facts["law"]))
        or search.planned is not None
        or search.run.options.get("scheme") == "euler"
    ):
        return False
    here, found = search.point, False
    for extra in (0, _LADDER[0][0]):
        search.point = replace(here, sizes={**here.sizes, "extra noise": extra})
        slopes = Slopes(search)
        found |= slopes.mismatch > _MISMATCH and slopes.excess > 1.3
    search.point = here
    return found


def cross_barrier(search: Search, first: Search, neurons: int) -> None:
    """Searches again from the `first` place, and keeps the better end."""
    incumbent, knots = search.saved(), search.point.sizes["knots"]
    search.restore(first)
    for left, (extra, fewer) in zip(range(len(_LADDER), 0, -1), _LADDER, strict=True):
        _move_to(search, extra, min(fewer or knots, knots))
        if not np.isfinite(search.value + search.spread):
            return search.restore(incumbent)
        refresh(search)
        if not search.point.sizes["neurons"]:  # only now, so that they span both sides
            add_neurons(search, neurons)
        with search.portion(1 / left):
            flow(search, None, Space, _PATHS)
    search.keep_if_better(incumbent, _PATHS_COMPARED)
    return None


def _move_to(search: Search, extra: int, knots: int) -> None:
    point = search.point
    nearest = nearest_knots(knots, point.sizes["knots"])
    buffers = point.buffers | {name: point.buffers[name][nearest] for name in PER_KNOT}
    search.point = replace(point, buffers=buffers, sizes={**point.sizes, "knots": knots, "extra noise": extra})
    search.bounds[OFFSET] = output_box(search.point)
    search.measure()
