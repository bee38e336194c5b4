"""A search that starts where an earlier one ended."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ..earlier import misfit, nearest_knots, require_same
from ..finite.rollouts import Rollouts
from .network import LIMIT, at_knots
from .search import Search, changed

_PATHS_COMPARED = 4096


def moved_to(search: Search, earlier: Rollouts) -> Rollouts:
    """The search's point with the learn values, particles and policy of an earlier one."""
    run, point = search.run, search.point
    facts = run.facts
    require_same(run, earlier.run, ["learned", "weights", *(["states", "controls"] if facts["network"] else [])])
    flags = [each["flag"] for each in facts["network"]]
    if flags != [each["flag"] for each in earlier.run.facts["network"]]:
        raise misfit("other controls had a policy line")
    counted = ["particles"] * bool(facts["weights"]) + ["neurons"] * bool(flags)
    sizes = {name: earlier.sizes[name] for name in counted + flags}
    for count in (sizes[name] for name in counted):
        if count and run.options.get("particles", count) != count:
            raise misfit(f"it has {count} particles, and the option particles is {run.options['particles']}")
    knots = nearest_knots(point.sizes["knots"], earlier.sizes["knots"])
    buffers = {name: earlier.buffers[name] for name, _, _ in facts["learned"]}
    buffers |= {name: earlier.buffers[name][knots] for name, _, _ in facts["weights"]}
    buffers = {name: np.array(np.clip(values, *search.bounds[name])) for name, values in buffers.items()}
    if flags:
        buffers |= at_knots(earlier, knots) | {LIMIT: np.array(math.inf)}
    return replace(changed(point, buffers), sizes={**point.sizes, **sizes})


def resume(search: Search, point: Rollouts) -> None:
    """Tolerances go by what a search has gained, so this one is credited with the gain over a fresh start."""
    idle = replace(point, buffers=point.buffers | search.point.buffers, sizes={**point.sizes, "baseline": 1})
    if search.run.facts["weights"]:
        idle = replace(idle, sizes={**idle.sizes, "particles": search.point.sizes["particles"]})
    search.point = idle
    search.measure(256)
    fresh, search.point, search.resumed = search.value, point, True
    search.measure()
    search.gain = max(fresh - search.value, 0.0) if math.isfinite(fresh) else abs(search.value)
    search.first_value = search.value + search.gain


def keep_unless_beaten(search: Search, start: Rollouts) -> None:
    """Steps that were cut short add noise, which would pile up if each solve went on from the last."""
    if search.run.watch.stopped and (found := search.compare(start, _PATHS_COMPARED)).gain > -found.stderr:
        search.point = start
