"""The policy of policy_iteration on a horizon with no step."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..endless.chains import STATES
from ..model import Values
from ..queries import Query
from . import Formula, Inexportable, repeated


@dataclass(frozen=True)
class ExtrapolatedPolicy(Inexportable):
    """The limit of the policies for a time step and for half of it."""

    coarse: Formula
    fine: Formula
    why_not = "it is extrapolated from two time steps, as the horizon has no step"

    def sample(self, t: float, x: Any, n: int, seed: int | None = None) -> Any:
        return repeated(self, self.fine.run, t, x, n, seed)

    def __call__(self, t: float, x: Any) -> Any:
        query = Query.of(self.fine.run, t, x)

        def call(policy: Formula, name: str, given: Values) -> np.ndarray:
            buffers = policy.buffers | given | {STATES: query.states}
            return policy.run.call(name, buffers, {"paths": query.states.shape[1]})["actions"]

        a, b = (call(each, "raw policy", {}) for each in (self.coarse, self.fine))
        return query.answer(call(self.fine, "projected", {"raw actions": 2 * b - a}))
