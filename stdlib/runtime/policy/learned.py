"""The policy of a learner, and of fit."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..device import Paths
from ..errors import SpecError
from ..learning.plans import Plans
from ..learning.posterior import by_name
from ..model import Values, host_draws
from ..result import Trajectories
from ..run import Run
from . import Deployable
from .decision import Arguments


@dataclass(frozen=True, eq=False, repr=False)
class Policy(Deployable):
    """One replica's policy. With `seed` it explores, and its random draws are fixed by the seed and the step."""

    run: Run
    plans: Plans
    seed: tuple[int, ...] | None = None

    @property
    def exploring(self) -> bool:
        return self.seed is not None

    @property
    def estimate(self) -> Values:
        """The values of the unknowns that this policy was planned for."""
        return by_name(self.run.facts["unknowns"], self.plans.estimates[:, 0].copy())

    def actions(self, step: int, states: np.ndarray) -> np.ndarray:
        run, (buffers, sizes) = self.run, self._arguments_at(step)
        inputs = run.upload(buffers | by_name(run.facts["states"], states), "float64")
        found = run.launch("act", "float64", Paths(states.shape[1], run.seed, 0), inputs, sizes)
        return run.device.to_numpy(found["all actions"])

    def arguments(self) -> list[Arguments]:
        return [self._arguments_at(step) for step in range(self.run.steps if self.exploring else 1)]

    def _arguments_at(self, step: int) -> Arguments:
        facts, rng = self.run.facts, np.random.default_rng([*(self.seed or ()), step])
        draws = host_draws([*facts["step draws"], ("dither draws", (facts["free actions"],), "normal")], 1, rng)
        world = self.plans.rollouts(self.run, explores=self.exploring)
        return world.buffers | draws, world.integers(step=step)

    def simulate(
        self, paths: int = 1000, params: Mapping[str, Any] | None = None, seed: int | None = None
    ) -> Trajectories:
        """Fresh paths under this policy, perhaps in a world with other params."""
        if (steps := self.run.with_params(params).steps) != self.run.steps:
            raise SpecError(f"this policy is for {self.run.steps} steps, so it cannot be simulated with {steps}")
        return self.plans.rollouts(self.run, explores=self.exploring).simulate(paths, params, seed)
