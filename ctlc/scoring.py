"""A Python policy measured against ctlc's, on common random numbers."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

import ctlc
from ctlc.compiler.arrays import read
from ctlc.stdlib.runtime.display.table import rows as table_rows
from ctlc.stdlib.runtime.errors import SpecError
from ctlc.stdlib.runtime.finite.rollouts import Moments
from ctlc.stdlib.runtime.options import COMMON, whole
from ctlc.stdlib.runtime.result import Estimate, Result
from ctlc.stdlib.runtime.solver import Solver
from ctlc.world import Source, World

Policy = Callable[[float, np.ndarray], Any]
_NEGLIGIBLE_DISCOUNT = 1e-6
_DEFAULT_STEPS_IN_ALL = 250_000  # about a second for a policy that is called state by state


@dataclass(frozen=True, repr=False)
class Score:
    """`value` and `rival` are costs, or rewards if the spec has them. `gap` is positive if the rival is better."""

    value: Estimate
    rival: Estimate
    gap: Estimate
    paths: int

    def __repr__(self) -> str:
        rows = [row for name in ("value", "rival", "gap") for row in table_rows(name, getattr(self, name))]
        return f"<score on {self.paths:,} paths: {', '.join(' '.join(row) for row in rows)}>"


def score(
    problem: Source,
    policy: Policy,
    *,
    against: Policy | None = None,
    params: Mapping[str, Any] | None = None,
    batched: bool = False,
    paths: int | None = None,
    steps: int | None = None,
    seed: int = 0,
) -> Score:
    """Runs `policy(t, x)` and a rival on the same noise. The rival is `against`, or ctlc's answer to `problem`.

    A policy maps all states (d,) to the open controls (p,), or, if `batched`, (n, d) to (n, p). On an infinite
    horizon a path has `steps` steps, and an average cost is taken over the second half of them.
    """
    if not callable(policy) or not (against is None or callable(against)):
        raise SpecError("a policy is a function of the time and the states, as in lambda t, x: -x[0]")
    world = World(problem, params)
    length = _length(world, steps)
    count = _checked("paths", whole(2, 10**8), paths or int(np.clip(_DEFAULT_STEPS_IN_ALL // length, 64, 4096)))
    seed = _checked("seed", COMMON["seed"], seed)
    costs = _costs(world, _on_batches(world, policy, batched), count, length, seed)
    rival = _on_batches(world, against, batched) if against else _answer(world, problem, params)
    rival_costs, sign = _costs(world, rival, count, length, seed), -1 if world.problem.maximise else 1
    return Score(_mean(sign * costs), _mean(sign * rival_costs), _mean(costs - rival_costs), count)


def _checked(name: str, rule: Callable[[Any], int], value: Any) -> int:
    try:
        return rule(value)
    except ValueError as wanted:
        raise SpecError(f"{name} must be {wanted}") from None


def _length(world: World, steps: int | None) -> int:
    if world.problem.stop and world.steps is None and world.discount >= 1:
        raise world.problem.stop.span.error("paths that stop have no average cost", "give a horizon or a discount")
    if steps is not None and world.steps:
        raise SpecError('steps is for an infinite horizon; change a finite one with params={"steps": ...}')
    if steps is not None:
        return _checked("steps", whole(2, 10**8), steps)
    if world.steps is None and world.discount >= 1:
        raise SpecError("an average cost needs steps=N, with N / 2 long enough for the states to forget their start")
    return world.steps or max(1, math.ceil(math.log(_NEGLIGIBLE_DISCOUNT) / math.log(max(world.discount, 1e-300))))


def _on_batches(world: World, policy: Policy, batched: bool) -> Policy:
    size = world.action_size

    def act(t: float, states: np.ndarray) -> np.ndarray:
        answer = policy(t, states) if batched else [policy(t, row) for row in states]
        try:
            actions = np.asarray(answer, float)
        except (TypeError, ValueError):
            raise SpecError(f"the policy's answers at t = {t:g} are not arrays of numbers of one shape") from None
        if actions.shape[:1] != (len(states),) or actions.size != len(states) * size:
            wanted, found = ((len(states), size), actions.shape) if batched else ((size,), actions.shape[1:])
            names = ", ".join(control.buffer.name for control in world.controls)
            raise SpecError(f"the policy must return the shape {wanted}, for {names}, but it returned {found}")
        return actions.reshape(-1, size)

    return act


def _answer(world: World, source: Source, params: Mapping[str, Any] | None) -> Policy:
    """The columns of ctlc's policy that an agent chooses."""
    problem = world.problem
    if problem.entropy_span and not problem.weights:
        message = "with entropy, ctlc's answer is a law of actions, which one action a step cannot follow"
        raise problem.entropy_span.error(message, "to compare with its mean action, give against=result.policy")
    if not isinstance(source, Result):
        source = (source if isinstance(source, Solver) else ctlc.compile(source)).solve(params=params)
    if (policy := source.policy) is None:
        raise SpecError(f"this result of {source.algorithm} has no policy; give another result, or against=")
    chosen = np.concatenate([[each in world.controls] * read(each.buffer).size for each in problem.controls])
    return lambda t, states: np.asarray(policy(t, states))[:, chosen]


def _costs(world: World, policy: Policy, paths: int, steps: int, seed: int) -> np.ndarray:
    random, total = np.random.default_rng(seed), np.zeros(paths)
    burn_in = steps // 2 if world.steps is None and world.discount >= 1 else 0
    carried = world.start(paths, random)
    for step in range(steps):
        actions = policy(step * world.dt, np.ascontiguousarray(world.observe(carried, paths).T))
        carried = world.step(step, carried, actions.T, random)
        if step >= burn_in:
            total += world.discount**step * carried["step cost"]
        if world.all_ended(carried):
            break
    return total / ((steps - burn_in) * world.dt) if burn_in else total


def _mean(samples: np.ndarray) -> Estimate:
    moments = Moments()
    moments.add(samples)
    return moments.estimate(random=True)
