"""An answer at one time step, its extrapolation to continuous time, and the `Result` that either becomes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..endless.chains import Chains
from ..result import Estimate, Result
from .averages import Averages
from .function import ForCallers, OfStates, WeightedSum
from .trajectories import simulate


@dataclass(frozen=True)
class Answer:
    chains: Chains  # which hold the run and the policy's coefficients
    paths: int
    theta: Estimate
    averages: Averages
    h: OfStates  # without its constant
    grad_h: OfStates
    warnings: list[str]
    on_bound: bool  # whether the chain spends time on a bound of its states
    policy: Callable[[float, Any], Any] | None = None
    step_bias: Estimate | None = None

    def result(self, **fields: Any) -> Result:
        run, found = self.chains.run, self.averages
        return Result(
            run.algorithm,
            run.seed,
            maximise=run.facts["sign"] < 0,
            paths=self.paths,
            value=found.value,
            objective=found.value,
            step_bias=self.step_bias,
            reports=found.reports,
            theta=self.theta,
            asymptotic_variance=found.asymptotic_variance,
            warnings=list(dict.fromkeys(filter(None, [*self.warnings, found.warning]))),
            h=ForCallers(run, "h", WeightedSum([self.h], [1.0], found.constant)),
            grad_h=ForCallers(run, "grad_h", self.grad_h),
            policy=self.policy,
            simulate=functools.partial(simulate, run, self.chains.buffers),
            **fields,
        )


def rests_on_bound(chains: Chains, states: np.ndarray) -> bool:
    ends = (states == states.min(axis=1, keepdims=True)) | (states == states.max(axis=1, keepdims=True))
    return chains.run.facts["bounded"] and bool(((ends.sum(axis=1) > 3) & ~ends.all(axis=1)).any())


def extrapolated(coarse: Answer, fine: Answer) -> Answer:
    """Richardson's limit of independent answers at a step and at half of it.

    Euler's bias is of the order of the step, or of its root where a bound reflects the chain.
    """
    # The next term of the bias, as a share of the correction, goes into the error.
    extra, remainder = (1 / (math.sqrt(2) - 1), 0.07) if coarse.on_bound else (1.0, 0.02)

    def limit(a: Any, b: Any) -> Any:
        if isinstance(a, Estimate):
            noise = np.hypot(extra * a.stderr, (1 + extra) * b.stderr)
            return Estimate(limit(a.mean, b.mean), np.hypot(noise, remainder * extra * (b.mean - a.mean)))
        if isinstance(a, dict) and b:
            return {name: limit(a[name], b[name]) for name in a}
        if callable(a):
            return WeightedSum([a, b], [-extra, 1 + extra])
        return None if a is None or b is None else b + extra * (b - a)

    first, second = coarse.averages, fine.averages
    names = ("value", "constant", "reports")
    note = (
        f"the horizon has no step, so ctlc ran steps of {coarse.chains.run.dt:g} and {fine.chains.run.dt:g} "
        "and extrapolated to continuous time"
    )
    return replace(
        fine,
        theta=limit(coarse.theta, fine.theta),
        averages=replace(second, **{name: limit(getattr(first, name), getattr(second, name)) for name in names}),
        h=limit(coarse.h, fine.h),
        grad_h=limit(coarse.grad_h, fine.grad_h),
        step_bias=Estimate(second.value.mean - first.value.mean, math.hypot(first.value.stderr, second.value.stderr)),
        warnings=[note, *coarse.warnings, *fine.warnings],
    )
