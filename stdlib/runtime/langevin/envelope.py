"""The sensitivities of an optimum that langevin found."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..device import Paths
from ..finite.rollouts import Rollouts
from ..finite.sensitivities import Entry, by_entry, sensitivities
from ..model import Values
from ..result import Estimate, Result
from ..run import Run
from .network import stays_inside

_OFFSET, _GAIN, _OUTPUTS = "policy offset", "policy gain", "policy c"
_RESOLVED_CHANGE = 0.02  # of the value: well above the accuracy of a search


def sensitivities_of_optimum(point: Rollouts, paths: int, solve: Callable[[Run], Result]) -> dict[str, Estimate] | None:
    """Without noise an optimum may sit on a kink, and leave it if the policy is held. It is then solved for again."""
    run = point.run
    if not run.facts["kinks"]:
        return sensitivities(point, paths, _carried)
    found = by_entry(run, lambda entry: _by_solving(point, entry, solve))
    return None if run.watch.stopped else found  # differences of unfinished searches mean nothing


def _by_solving(point: Rollouts, entry: Entry, solve: Callable[[Run], Result]) -> Estimate:
    """The error given is half the difference between the slopes on the two sides."""
    one, step = Paths(1, point.run.seed, 0), 0.02 * entry.size
    here = point.cost_samples(one).item()
    for _ in range(12):  # a param far from the origin moves by less than its size suggests
        runs = filter(None, (entry.moved(step), entry.moved(-step)))
        changes = [abs(_carried(point, run).cost_samples(one).item() - here) for run in runs]
        if changes and (not here or np.max(changes) <= 4 * _RESOLVED_CHANGE * abs(here)):
            break
        step /= 2 if changes and np.max(changes) < abs(here) else 8
    slopes, options = [], point.run.options | {"sensitivities": [], "bound_paths": 0}
    for by in (step, -step):
        if (run := entry.moved(by)) and (value := solve(replace(run, options=options)).value):
            slopes.append((value.mean - run.facts["sign"] * here) / by)
    return Estimate(float(np.mean(slopes)), float(np.ptp(slopes)) / 2) if slopes else Estimate(math.nan, math.nan)


def _carried(point: Rollouts, run: Run) -> Rollouts:
    """The policy in a run with other params, with all that is trained moved as its bounds move."""
    facts, buffers = run.facts, dict(point.buffers)
    old, new = point.run.call("settings"), run.call("settings")
    for name, _, _ in (*facts["learned"], *facts["weights"]):
        stretch, shift = _between_boxes(name, old, new)
        buffers[name] = stretch * buffers[name] + shift
    if facts["network"]:
        stretch, shift = _between_boxes(_OFFSET, old, new)
        # An output that only approaches its bounds is already measured from them.
        relative = stays_inside(point)
        radii = [each.call("radii")["radii"] for each in (point.run, run)]
        stretch = np.where(relative, 1, stretch) * np.where(radii[0] > 0, radii[1] / radii[0], 1)
        buffers[_OFFSET] = stretch * buffers[_OFFSET] + np.where(relative, 0, shift)
        buffers[_GAIN], buffers[_OUTPUTS] = stretch[:, None] * buffers[_GAIN], stretch * buffers[_OUTPUTS]
    return replace(point, run=run, buffers=buffers)


def _between_boxes(name: str, old: Values, new: Values) -> tuple[np.ndarray, np.ndarray]:
    """The factor and the shift that take one box to the other."""
    (low, high), (new_low, new_high) = ((each[f"{name} low"], each[f"{name} high"]) for each in (old, new))
    stretch = (new_high - new_low) / (high - low)
    stretch = np.where(np.isfinite(stretch), stretch, 1)
    from_low, from_high = new_low - stretch * low, new_high - stretch * high
    return stretch, np.where(np.isfinite(from_low), from_low, np.where(np.isfinite(from_high), from_high, 0))
