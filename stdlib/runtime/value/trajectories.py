"""Recorded paths of a chain with no end."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..endless.chains import Chains
from ..endless.time_step import has_step
from ..errors import SolveError, SpecError
from ..memory import path_width, require_room
from ..model import Values, host_draws
from ..options import COMMON, whole
from ..result import Trajectories
from ..run import Run
from .equations import discount_factor


def simulate(
    solved: Run,
    buffers: Values,
    paths: int = 1000,
    params: Mapping[str, Any] | None = None,
    seed: int | None = None,
    steps: int = 1000,
) -> Trajectories:
    """Fresh paths from the start. Their cost is the discounted total, or with no discount the average over time."""
    try:
        paths, steps = COMMON["paths"](paths), whole(1, 10**9)(steps)
        seed = solved.seed if seed is None else COMMON["seed"](seed)
    except ValueError as wanted:
        raise SpecError(f"paths, seed and steps must be whole numbers; one of them is not {wanted}") from None
    run = solved.with_params(params)
    run = replace(run if has_step(run) else run.with_timing(dt=solved.dt), options={"seed": seed})
    require_room(3 * paths * steps * path_width(run.facts))
    chains, facts, alpha = Chains(run, buffers=buffers).started(paths), run.facts, discount_factor(run)
    generator, states, actions, cost = chains.generator(), [chains.states], [], np.zeros(paths)
    for step in range(steps):
        cost += alpha**step * chains.call("cost", states[-1])["cost"]
        actions.append(chains.call("policy", states[-1])["actions"] if facts["controls"] else np.zeros((0, paths)))
        states.append(chains.call("step", states[-1], host_draws(facts["step draws"], paths, generator))["states"])
        if not np.isfinite(states[-1]).all():
            raise SolveError(f"the states blew up or became undefined at t = {(step + 1) * run.dt:g}")

    def by_name(rows: list[np.ndarray], key: str) -> Values:
        table, pieces = np.transpose(rows, (2, 0, 1)), {}
        for name, shape, _ in facts[key]:
            pieces[name] = table[..., : math.prod(shape)].reshape(paths, len(rows), *shape)
            table = table[..., math.prod(shape) :]
        return pieces

    cost /= steps * run.dt if alpha == 1 else 1
    return Trajectories(np.arange(steps + 1) * run.dt, by_name(states, "states"), by_name(actions, "controls"), cost)
