"""A second search of the default policy, where most paths say nothing of what a better one would do.

It has few knots at first, so that every time learns from the telling paths at others. Such paths are rare where few
cross a barrier, and where nearly all actions are on their bounds and have no gradient.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..earlier import nearest_knots
from .flow import flow
from .network import OFFSET, PER_KNOT, add_neurons, output_box
from .search import Search
from .space import ShakenSpace, Space
from .trust import Slopes
from .units import refresh

_BARRIER_LADDER = ((10, 4), (5, 4), (2, 12), (0, 25), (0, None))  # tenths of extra noise, and knots
_BARRIER_PATHS = 4096  # to start with, as the few paths on the barrier carry most of the gradient
_MISMATCH = 0.2
_FEW_KNOTS, _SHARE_OF_FEW, _PATHS = (2, 6), 0.02, 1024
_MOSTLY = 0.75
_PROMISING = 0.05  # of the first search's gain, by which few knots may fall short of it
_PATHS_COMPARED = 1 << 15


def search_again(search: Search, first: Search, kind: type[Space]) -> None:
    """From the `first` place, if the problem calls for it. The better end is kept."""
    run, facts, neurons = search.run, search.run.facts, search.point.sizes["neurons"]
    if not neurons or facts["law"] or facts["weights"] or run.options.get("scheme") == "euler":
        return
    if search.planned is not None or search.resumed or run.watch.used() >= 1:
        return
    incumbent = search.saved()
    if kind is Space and _meets_barrier(search):
        search.restore(first)
        search.restart_budget(3)
        finished = _cross_barrier(search, neurons)
    elif search.point.sizes["knots"] > _FEW_KNOTS[0] and _is_bang_bang(search):
        search.restore(first)
        search.restart_budget()
        finished = _refine_knots(search, incumbent, kind)
    else:
        return
    if finished:
        search.keep_if_better(incumbent, _PATHS_COMPARED)
    else:
        search.restore(incumbent)


def _meets_barrier(search: Search) -> bool:
    facts = search.run.facts
    if not (facts["shakes"] and facts["mirrors"]) or facts["stops"]:
        return False
    here, found = search.point, False
    for extra in (0, _BARRIER_LADDER[0][0]):
        search.point = replace(here, sizes={**here.sizes, "extra noise": extra})
        slopes = Slopes(search)
        found |= slopes.mismatch > _MISMATCH and slopes.excess > 1.3
    search.point = here
    return found


def _cross_barrier(search: Search, neurons: int) -> bool:
    """With more noise, crossings are common and the policy learns how to make them. It is then brought back down."""
    knots = search.point.sizes["knots"]
    for left, (extra, fewer) in zip(range(len(_BARRIER_LADDER), 0, -1), _BARRIER_LADDER, strict=True):
        if not _move_to(search, extra, min(fewer or knots, knots), neurons):
            return False
        with search.portion(1 / left):
            flow(search, None, Space if extra else ShakenSpace, _BARRIER_PATHS)
    return True


def _is_bang_bang(search: Search) -> bool:
    low, high = output_box(search.point)
    if not np.isfinite([low, high]).any():
        return False
    raw = search.point.record(search.fresh(64))["recorded raw"][:-1]
    return bool(((raw <= low[:, None]) | (raw >= high[:, None])).mean() > _MOSTLY)


def _refine_knots(search: Search, incumbent: Search, kind: type[Space]) -> bool:
    knots, neurons = search.point.sizes["knots"], incumbent.point.sizes["neurons"]
    # Where a policy switches sharply, a few paths carry the whole gradient. Shaking needs no slopes.
    is_sharp = search.run.facts["shakes"] and Slopes(incumbent).mismatch > _MISMATCH
    for fewer in (count for count in _FEW_KNOTS if count < knots):
        if not _move_to(search, 0, fewer, neurons):
            return False
        with search.portion(_SHARE_OF_FEW):
            flow(search, None, kind, _PATHS)
    behind = search.compare(incumbent.point, 8 * _PATHS)
    if behind.gain > _PROMISING * incumbent.gain + 2 * behind.stderr or not _move_to(search, 0, knots, neurons):
        return False
    flow(search, None, ShakenSpace if is_sharp else kind, _PATHS)
    return True


def _move_to(search: Search, extra: int, knots: int, neurons: int) -> bool:
    """Returns whether the cost is finite there."""
    point = search.point
    nearest = nearest_knots(knots, point.sizes["knots"])
    buffers = point.buffers | {name: point.buffers[name][nearest] for name in PER_KNOT}
    search.point = replace(point, buffers=buffers, sizes={**point.sizes, "knots": knots, "extra noise": extra})
    search.bounds[OFFSET] = output_box(search.point)
    search.measure()
    if not np.isfinite(search.value + search.spread):
        return False
    refresh(search)
    if not point.sizes["neurons"]:  # only now, so that they span where the paths go
        add_neurons(search, neurons)
    return True
