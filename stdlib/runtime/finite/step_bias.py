"""How much of a value is owed to the time step."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..device import Paths
from ..result import Estimate
from ..run import Run
from .rollouts import ESTIMATES, Rollouts
from .tallies import Moments, widened

_FEWEST_PATHS, _MOST_PATHS = 512, 1 << 14
_SHARE = 64  # of the estimate's paths. Each pair of runs costs as much as four of those.
_ROUNDING = 1e-13
_TOO_COARSE = 0.02  # of the value


def step_bias(point: Rollouts, paths: int) -> Estimate | None:
    """The change in value when the step is halved, with the same policy and noise. `paths` is the estimate's count."""
    return point.run.watch.extra("step bias", lambda: _change(point, paths)) if point.run.facts["halves"] else None


def halved(run: Run) -> Run:
    return run.with_timing(2 * run.steps, run.dt / 2)


def _fine_and_coarse(point: Rollouts) -> tuple[Rollouts, Rollouts]:
    """Two runs on the same noise."""
    return replace(point, run=halved(point.run)), replace(point, sizes={**point.sizes, "halves": 2})


def follows_its_equation(point: Rollouts) -> bool:
    """False if halving the step takes many paths somewhere else altogether, as when a step can flip wealth's sign."""
    facts = point.run.facts
    if not (facts["halves"] and facts["random"]) or facts["law"]:
        return True
    fine, coarse = (
        each.outputs(Paths(64, point.run.seed, ESTIMATES))["state size"] for each in _fine_and_coarse(point)
    )
    return not np.mean(np.abs(np.log(fine / coarse)) > 2) > 0.25


def _change(point: Rollouts, paths: int) -> Estimate | None:
    run, facts, (fine, coarse) = point.run, point.run.facts, _fine_and_coarse(point)
    count = max(2, min(paths, _FEWEST_PATHS), min(paths // _SHARE, _MOST_PATHS)) if facts["random"] else 1
    chosen = Paths(count, run.seed, ESTIMATES)
    after, before = (
        np.ravel(each.cost_samples(chosen)) if facts["law"] else each.outputs(chosen)["path cost"]
        for each in (fine, coarse)
    )
    if not np.isfinite(after - before).all():
        return None  # as where an index is whole only on the spec's own grid
    changes = Moments()
    changes.add(np.where(np.abs(after - before) > _ROUNDING * np.abs(before).max(), after - before, 0))
    return widened(changes.estimate(facts["random"], facts["sign"]), changes.count)


def coarse_step_warnings(bias: Estimate | None, value: Estimate, steps: int) -> list[str]:
    if bias is None or not abs(bias.mean) - 2 * bias.stderr > max(_TOO_COARSE * abs(value.mean), 2 * value.stderr):
        return []
    return [
        f"the time step is too coarse: halving it changes the value by {bias.mean:+.2g}, and continuous time is about "
        f"twice as far; try {4 * steps} steps"
    ]
