"""The policy of policy_iteration on a horizon with no step."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..model import Values
from ..run import Run
from . import Deployable, Formula
from .decision import STATES, Arguments


@dataclass(frozen=True, eq=False, repr=False)
class ExtrapolatedPolicy(Deployable):
    """The limit of the policies for a time step and for half of it."""

    coarse: Formula
    fine: Formula
    decision_name = "extrapolate"

    @property
    def run(self) -> Run:  # type: ignore[override]
        return self.fine.run

    def actions(self, step: int, states: np.ndarray) -> np.ndarray:
        def call(policy: Formula, name: str, given: Values) -> np.ndarray:
            buffers = policy.buffers | given | {STATES: states}
            return policy.run.call(name, buffers, {"paths": states.shape[1]})["actions"]

        a, b = (call(each, "raw policy", {}) for each in (self.coarse, self.fine))
        return call(self.fine, "projected", {"raw actions": 2 * b - a})

    def arguments(self) -> list[Arguments]:
        coarse = {f"coarse {name}": each for name, each in (self.coarse.run.values | self.coarse.buffers).items()}
        return [(self.fine.buffers | coarse, self.fine.integers())]
