"""A control problem as a Gymnasium environment."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ctlc.stdlib.runtime.errors import SpecError
from ctlc.stdlib.runtime.model import Values
from ctlc.world import Source, World

try:
    import gymnasium
except ImportError as error:
    raise ImportError("ctlc.gym needs Gymnasium: pip install gymnasium, or install ctlc with its extra gym") from error

ID, _ENTRY = "ctlc/Problem-v0", "ctlc.gym:Environment"


class Environment(gymnasium.Env[np.ndarray, np.ndarray]):
    """An observation is all states in the order declared, and then the time. An action is the open controls.

    The sum of an episode's rewards, discounted by `discount` at each step, is the spec's reward or its cost's negative.
    """

    def __init__(
        self, problem: Source, params: Mapping[str, Any] | None = None, render_mode: str | None = None
    ) -> None:
        """Training libraries pass a `render_mode`, but there is nothing to draw."""
        self._world = world = World(problem, params)
        self.discount, self.dt = world.discount, world.dt
        seen = [world.box(state.buffer, state.domain) for state in world.problem.states]
        if world.timed:
            seen.append(np.array([[0], [world.steps * world.dt if world.steps else np.inf]]))
        self.observation_space = _space(seen)
        self.action_space = _space([world.box(control.buffer, control.domain) for control in world.controls])
        self.spec = gymnasium.envs.registration.EnvSpec(ID, _ENTRY, kwargs={"problem": problem, "params": params})
        self._carried: Values | None = None
        self._step = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._carried, self._step = self._world.start(1, self.np_random), 0
        return self._observation(self._carried), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        """An action outside the controls' domain is projected on it, and `info["action"]` is what was taken."""
        world, before = self._world, self._carried
        if before is None:
            raise gymnasium.error.ResetNeeded("no episode is running; call reset")
        chosen = np.asarray(action, float)
        if chosen.size != world.action_size:
            raise SpecError(f"an action has the shape ({world.action_size},), not {chosen.shape}")
        after = world.step(self._step, before, chosen.reshape(-1, 1), self.np_random)
        self._step += 1
        ended = world.all_ended(after)
        self._carried = None if ended else after
        info = {"action": after["taken actions"][:, 0]}
        return self._observation(after), -float(after["step cost"][0]), ended, False, info

    def _observation(self, carried: Values) -> np.ndarray:
        states = self._world.observe(carried, 1)[:, 0]
        return np.append(states, self._step * self.dt) if self._world.timed else states


def _space(boxes: list[np.ndarray]) -> gymnasium.spaces.Box:
    low, high = np.concatenate(boxes, axis=1)
    return gymnasium.spaces.Box(low, high, dtype=np.float64)


gymnasium.register(ID, _ENTRY)
