"""A second search of the default policy, where few paths cross a barrier and the rest say nothing of it.

It has few knots at first, so that every time learns from the telling paths at others.
"""

from __future__ import annotations

from dataclasses import replace

from .flow import flow
from .knots import move_to
from .search import Search
from .space import ShakenSpace, Space
from .trust import Slopes

_BARRIER_LADDER = ((10, 4), (5, 4), (2, 12), (0, 25), (0, None))  # tenths of extra noise, and knots
_BARRIER_PATHS = 4096  # to start with, as the few paths on the barrier carry most of the gradient
_MISMATCH = 0.2
_PATHS_COMPARED = 1 << 15


def search_again(search: Search, first: Search, kind: type[Space]) -> None:
    """From the `first` place, if the problem calls for it. The better end is kept."""
    run, facts, neurons = search.run, search.run.facts, search.point.sizes["neurons"]
    if not neurons or facts["law"] or facts["weights"] or run.options.get("scheme") == "euler":
        return
    if search.planned is not None or search.resumed or search.guided or run.watch.used() >= 1:
        return
    if kind is Space and _meets_barrier(search):
        incumbent = search.saved()
        search.restore(first)
        search.restart_budget(3)
        if _cross_barrier(search, neurons):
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
        if not move_to(search, min(fewer or knots, knots), neurons, extra):
            return False
        with search.portion(1 / left):
            flow(search, None, Space if extra else ShakenSpace, _BARRIER_PATHS)
    return True
