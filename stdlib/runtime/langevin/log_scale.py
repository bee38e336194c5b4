"""The start of a default policy whose states grow by factors, such as wealth over decades.

How widely such a state spreads depends on the actions, so feedback that is learnt at an idle start soon makes wild
ones. And measured in deviations, a widely spread state is hundreds of them out on a few paths.
"""

from __future__ import annotations

import numpy as np

from .network import GAIN, SCALE
from .search import Search, changed
from .warm_start import short_descent

_WIDE = 0.5  # the deviation of a state's logarithm
_PATHS, _PATHS_COMPARED = 128, 4096


def start_without_feedback(search: Search) -> None:
    """Finds the actions' level, then their feedback: on the logarithms of wide states, unless that is surely worse."""
    search.open_loop = True
    short_descent(search)
    search.open_loop = False
    level, wide = search.saved(), _is_widely_spread(search)
    short_descent(search)
    if wide.any():
        plain = search.saved()
        search.restore(level)
        scale, gain = (search.point.buffers[name] for name in (SCALE, GAIN))
        search.point = changed(search.point, {SCALE: np.where(wide, -1.0, scale), GAIN: gain * ~wide})
        search.measure()
        if np.isfinite(search.value):
            short_descent(search)
        in_logs = search.saved()
        search.restore(plain)
        search.keep_if_better(in_logs, _PATHS_COMPARED)


def _is_widely_spread(search: Search) -> np.ndarray:
    found = np.array(search.run.facts["grows by factors"])
    states = search.point.record(search.fresh(_PATHS))["recorded states"][:, found]
    found[found] = np.log(states).std(axis=2).max(axis=0) > _WIDE  # never if some are not positive
    return found
