"""What policy iteration takes from the result that it is to start from."""

from __future__ import annotations

from dataclasses import dataclass

from ..earlier import behind, require_same
from ..policy import Formula
from ..policy.extrapolated import ExtrapolatedPolicy
from ..result import Result
from ..run import Run
from ..storage.saving import restored
from .function import ValueFunction, WeightedSum


@dataclass(frozen=True)
class Earlier:
    policy: Formula
    h: ValueFunction
    duration: float  # of an episode
    chosen_step: float | None  # the coarser one, if ctlc chose two

    @classmethod
    def of(cls, start: Result, run: Run) -> Earlier:
        policy, gradients = restored(start.policy), getattr(restored(start.grad_h), "function", None)
        h = behind(gradients.functions[-1] if isinstance(gradients, WeightedSum) else gradients)
        chosen = isinstance(policy, ExtrapolatedPolicy)
        fine = policy.fine if chosen else policy
        require_same(run, fine.run, ("states", "controls"))
        assert start.history is not None
        duration = float(start.history["length"][-1]) * fine.run.dt
        return cls(fine, h, duration, policy.coarse.run.dt if chosen else None)
