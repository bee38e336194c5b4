"""A value that no policy can beat, for linear dynamics with convex costs, by information relaxation.

On each of a few paths, a planner who knows all its noise, and pays a penalty for that, saves at most some amount on
the policy's cost. The bound is the policy's value less the mean saving, which varies far less than either cost.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ..numerics.replicas import skewed_mean
from ..result import Estimate
from ..run import Run
from .inner import Inner
from .penalty import Penalty, neuron_count
from .solvers import BOUNDLESS, interior_point, projected_gradient
from .stages import Policy, Stages

# Effort is counted, not timed, so that a seed fixes the result. Its unit is roughly a microsecond of one core.
_EFFORT = 1.5e5  # of the search, and of the penalty
_MOST_EFFORT = 6e6
_STEP_EFFORT = 1500  # of all the array calls for one step, however few the paths
_FEWEST_PATHS, _MOST_PATHS = 32, 256
# A planner with unlimited actions may turn an error in the penalty into a boundless gain. A smaller one is safer.
_PENALTY_SHARES = (1.0, 0.95, 0.88, 0.75, 0.5, 0.0)
_STREAM = 0xB0D

Solver = Callable[[Inner, float, float, int], np.ndarray]


def dual_bound(run: Run, policy: Policy, value: Estimate) -> Estimate | None:
    """None if the problem is not proved convex, the bound is infinite, or it would cost far more than a solve."""
    if "bound" not in run.facts or run.options.get("bound_paths") == 0:
        return None
    stages = Stages(run)
    try:
        with np.errstate(all="ignore"):
            savings = _savings(stages, policy, abs(value.mean))
    except np.linalg.LinAlgError:
        return None
    if savings is None:
        return None
    saving = skewed_mean(savings) if savings.size > 1 else Estimate(float(savings[0]), 0.0)
    return Estimate(value.mean - run.facts["sign"] * saving.mean, math.hypot(value.stderr, saving.stderr))


def _savings(stages: Stages, policy: Policy, size: float) -> np.ndarray | None:
    run = stages.run
    random, given = run.facts["random"], run.options.get("bound_paths")
    # Over many entries, a path's saving is itself an average.
    fewest = (_FEWEST_PATHS if stages.size <= 16 else _FEWEST_PATHS // 2) if random else 1
    solver, effort = _method(stages, fewest)
    count = max(given or int(np.clip(_EFFORT / effort, fewest, _MOST_PATHS)), 2) if random else 1
    too_costly = count * effort + _STEP_EFFORT * stages.steps > _MOST_EFFORT
    if effort == math.inf or (too_costly and not given) or not stages.is_convex():
        return None
    rng = np.random.default_rng([run.seed, _STREAM])
    penalty, pairs = _penalty(stages, policy, rng, count) if stages.draws else (None, 0)
    for share in _PENALTY_SHARES if penalty else (0.0,):
        sample = stages.sample(policy, rng, count)
        slopes = share * penalty.slopes(sample, pairs) if penalty and share else np.zeros_like(sample.points)
        inner = Inner(stages, sample, slopes)
        if (inner.first_slacks < -1e-9 * np.abs(sample.points).max()).any():
            return None  # the limits cross on this path, so the policy itself is outside them
        scale = max(size, float(inner.costs.std())) or 1.0
        iterations = (60 if solver is interior_point else 96) * (1 if random else 4)
        savings = inner.costs - solver(inner, scale, (1e-4 if random else 1e-7) * scale, iterations)
        if (savings < BOUNDLESS * scale).all():
            return np.maximum(savings, 0)
    return None


def _exactly(inner: Inner, scale: float, tolerance: float, iterations: int) -> np.ndarray:
    """A regulator without limits is its own tangent plus curvature."""
    moves, blur = np.zeros_like(inner.penalty), np.ones(inner.count)
    return inner.bound_by_curvature(inner.value(moves, blur), inner.gradients(moves, blur))


def _method(stages: Stages, fewest: int) -> tuple[Solver, float]:
    """The solver that suits the problem, and its effort on one path."""
    facts, size = stages.facts, stages.size
    recursion = stages.steps * (0.5 + size**2 / 20 + size**3 / 5000)
    sweep = stages.steps * (0.1 + size / 25 + facts["work"] / 1000)
    own = recursion if "path" in facts["varies"].values() else 0
    if stages.is_regulator:
        return _exactly, 10 * sweep + own
    newton = 20 * (recursion + sweep * (1 if facts["quadratic"] else size))
    if facts["moving limits"]:
        return interior_point, newton if stages.boxed else math.inf
    allowed = _EFFORT * (10 if any(facts["kinks"].values()) else 3)
    if stages.boxed and fewest * newton <= allowed:
        return interior_point, newton
    return projected_gradient, 40 * sweep + 3 * own


def _penalty(stages: Stages, policy: Policy, rng: np.random.Generator, count: int) -> tuple[Penalty, int]:
    """The fitted penalty, and the pairs of draws that it can afford for each mean on `count` paths."""
    features = 1 + len(stages.order) + neuron_count(stages)
    draws = _EFFORT / (stages.steps * (0.2 + features / 50 + stages.size / 20 + stages.facts["work"] / 1000))
    fewest = max(256, (3 if stages.is_regulator else 5) * features)
    training = max(min(int(draws / 8), 2048), fewest)
    fitted = Penalty(stages, stages.sample(policy, rng, training), rng, int(np.clip(draws / 4 / training, 1, 16)))
    return fitted, int(np.clip(draws / 2 / count, 4, 64))
