"""The start of a default policy whose noise is small, as in swinging a pendulum up.

One path without noise is so cheap that many starts can be tried, and its actions meet their bounds exactly.
"""

from __future__ import annotations

import math
from dataclasses import fields, replace
from typing import Any

import numpy as np

from ..finite.rollouts import Rollouts
from ..run import Run
from .knots import shortened, with_knots_of
from .network import GAIN, OFFSET, affine, output_box
from .search import Search, changed
from .space import Space
from .steps import run_stage
from .units import set_units
from .warm_start import kicked, one_round, short_descent

_SMALL = 0.1  # the spread of the cost, as a share of what the search has gained
_KICKS = (0.0, 3.0, 1.0, 0.3, 3.0, 1.0, 10.0, 3.0, 1.0, 0.3, 0.1, 0.0)  # in units
_ITERATIONS, _EXACTNESS, _PATHS_COMPARED = 200, 1e-4, 4096
_ASTRAY = 0.05  # of the range that a state covers in the plan
_EXTENSIONS = 40  # to a whole horizon
_RATE, _PATHS, _STAGE = 0.03, 64, 50


class _CalmRun(Run):
    @property
    def facts(self) -> dict[str, Any]:
        return super().facts | {"random": False}


def is_nearly_calm(search: Search) -> bool:
    facts, each_step = search.run.facts, search.point.sizes["knots"] == search.run.steps
    suits = each_step and facts["mirrors"] and not (facts["law"] or facts["weights"]) and search.planned is None
    return suits and 0 < search.spread < _SMALL * search.gain


def start_without_noise(search: Search) -> None:
    """Learns feedback around the best plan for one path, if that beats the policy by more than the noise explains."""
    point = search.point
    run = replace(_CalmRun(**{field.name: getattr(search.run, field.name) for field in fields(Run)}), callback=None)
    calm = replace(point, run=run, sizes={**point.sizes, "extra noise": -10})
    recorded = calm.record(search.fresh(2))
    if not math.isclose(*recorded["path cost"]):  # only normal draws can be turned off
        return
    to_beat = recorded["path cost"][0] - search.spread - 100 * search.tolerance()
    if best := _best_plan(search, calm, recorded["recorded raw"][:-1, :, 0], to_beat):
        incumbent = search.saved()
        search.point, search.bounds = changed(point, best.point.buffers), best.bounds
        _hold_to_plan(search, best.point.record(best.fresh(1))["recorded states"])
        if math.isfinite(search.value + search.spread):
            short_descent(search)
        search.keep_if_better(incumbent, _PATHS_COMPARED)


def _best_plan(search: Search, point: Rollouts, outputs: np.ndarray, to_beat: float) -> Search | None:
    box, (knots, _, states) = output_box(point), point.buffers[GAIN].shape
    plan = affine(knots, states, outputs[0]) | {OFFSET: np.clip(outputs, *box)}
    calm = Search(changed(point, plan), search.bounds | {OFFSET: box}, search.rng)
    calm.units = calm.probed = calm.first_units = search.first_units
    calm.measure()
    ends = []
    for kick in _KICKS:
        best = calm.saved()
        calm.point = changed(calm.point, kicked(calm, kick))
        calm.point = one_round(calm, calm.fresh(1), _ITERATIONS, 1, _EXACTNESS)[-1]
        calm.measure()
        ends.append(calm.value)
        if not calm.value < best.value:
            calm.restore(best)
        if len(ends) == 2 and abs(ends[1] - ends[0]) < search.gain / 100:  # there seems to be one basin
            break
    return calm if calm.value < to_beat else None


def _hold_to_plan(search: Search, planned: np.ndarray) -> None:
    """Paths that have left an unstable plan teach nothing, so the horizon grows from the time when they leave it."""
    whole, steps, reach = search.point, search.run.steps, np.ptp(planned, axis=(0, 2))
    gaps = np.abs(whole.record(search.fresh(_PATHS))["recorded states"] - planned).mean(axis=2)
    astray = np.flatnonzero((gaps > _ASTRAY * reach)[:, reach > 0].any(axis=1))
    stride = math.ceil(steps / _EXTENSIONS)
    for count in range(max(astray[0], 2 * stride), steps + stride, stride) if astray.size else ():
        search.point, search.bounds[OFFSET] = shortened(whole, min(count, steps)), output_box(whole)
        search.measure(_PATHS)
        if search.used() >= 1 or not math.isfinite(search.value + search.spread):
            break
        set_units(search)
        space = Space(search)
        part = space.point(run_stage(space, _RATE, _PATHS, _STAGE, None).average)
        whole = with_knots_of(whole, part, last=min(count - 1 - 3 * stride // 2, steps - 1))
    search.point, search.bounds[OFFSET] = whole, output_box(whole)
    search.measure()
