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
from ..model import Values
from ..queries import Query
from ..result import Trajectories
from ..run import Run
from . import Inexportable, repeated


@dataclass(frozen=True)
class Policy(Inexportable):
    """One replica's policy. With `seed` it explores, and its random draws are fixed by the seed and the step."""

    run: Run
    plans: Plans
    seed: tuple[int, ...] | None = None
    why_not = "a learner acts through a kernel"

    @property
    def exploring(self) -> bool:
        return self.seed is not None

    @property
    def estimate(self) -> Values:
        """The values of the unknowns that this policy was planned for."""
        return by_name(self.run.facts["unknowns"], self.plans.estimates[:, 0].copy())

    def __call__(self, t: float, x: Any) -> Any:
        """The action at time t. `x` is all states in the order declared, (d,) or (n, d); the answer (p,) or (n, p)."""
        run, query = self.run, Query.of(self.run, t, x)
        rng = np.random.default_rng([*(self.seed or ()), query.step])
        draws = {
            name: rng.standard_normal((*shape, 1)) if law == "normal" else rng.random((*shape, 1))
            for name, shape, law in [*run.facts["step draws"], ("dither draws", (run.facts["free actions"],), "normal")]
        }
        world = self.plans.rollouts(run, explores=self.exploring)
        inputs = run.upload(world.buffers | draws | by_name(run.facts["states"], query.states), "float64")
        paths = Paths(query.states.shape[1], run.seed, 0)
        found = run.launch("act", "float64", paths, inputs, world.integers(step=query.step))
        return query.answer(run.device.to_numpy(found["all actions"]))

    def sample(self, t: float, x: Any, n: int, seed: int | None = None) -> Any:
        return repeated(self, self.run, t, x, n, seed)

    def simulate(
        self, paths: int = 1000, params: Mapping[str, Any] | None = None, seed: int | None = None
    ) -> Trajectories:
        """Fresh paths under this policy, perhaps in a world with other params."""
        if (steps := self.run.with_params(params).steps) != self.run.steps:
            raise SpecError(f"this policy is for {self.run.steps} steps, so it cannot be simulated with {steps}")
        return self.plans.rollouts(self.run, explores=self.exploring).simulate(paths, params, seed)
