"""A fitted value function, and the result that presents it to a caller."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..endless.chains import of_states, state_at, states_argument
from ..endless.features import Features, Whitening
from ..model import Values
from ..result import Estimate
from ..run import Run

OfStates = Callable[[np.ndarray], np.ndarray]  # from (states, points) to (..., points)


@dataclass(frozen=True)
class ValueFunction:
    """h, but for its constant."""

    features: Features
    theta: np.ndarray

    def values(self, states: np.ndarray) -> np.ndarray:
        return of_states(self.features.run, "value", self.buffers(), states)

    def gradients(self, states: np.ndarray) -> np.ndarray:
        return of_states(self.features.run, "value gradient", self.buffers(), states)

    def buffers(self) -> Values:
        return self.features.inputs | {"theta value": self.theta}


def written_theta(h: ValueFunction, whitening: Whitening, errors: np.ndarray, warnings: list[str]) -> Estimate:
    """The coefficients of the spec's own features. One that the visited states do not determine has no finite error."""
    if (power := h.features.power) != 1:
        name, gain = state_at(h.features.run, 0)[0], h.features.buffers["polynomial 0 gain"]
        shape = f"{name}^{power:g}" if power else f"log({name})"
        warnings.append(f"the problem is the same at every scale of {name}, so its basis is [{shape}]")
        return Estimate(gain * h.theta[:1], gain * np.linalg.norm(whitening.matrix[:, 0] @ errors))
    convert = h.features.to_written
    stderr = np.linalg.norm(convert @ whitening.matrix.T @ errors[: whitening.rank], axis=1)
    unseen = np.abs(convert @ whitening.unseen.T) > 1e-6 * (np.abs(convert) @ np.abs(whitening.unseen.T))
    if (loose := np.flatnonzero(unseen.any(axis=1))).size:
        stderr[loose] = np.inf
        listed = ", ".join(map(str, loose[:8])) + ", ..." * (loose.size > 8)
        warnings.append(
            f"{h.features.run.facts['basis'][0]}: the basis is degenerate on the visited states, which determine h "
            f"but not theta[{listed}]"
        )
    return Estimate(convert @ h.theta, stderr)


@dataclass(frozen=True)
class WeightedSum:
    functions: list[OfStates]
    weights: list[float]
    constant: float = 0.0

    def __call__(self, states: np.ndarray) -> np.ndarray:
        terms = (weight * function(states) for function, weight in zip(self.functions, self.weights, strict=True))
        return np.asarray(sum(terms, self.constant))


@dataclass(frozen=True)
class ForCallers:
    """`function` on one point of shape (d,), or on a batch of shape (n, d), in the caller's kind of array."""

    run: Run
    name: str
    function: OfStates

    def __call__(self, x: Any) -> Any:
        states, batch = states_argument(self.run, x, self.name)
        values = self.function(states).T
        return self.run.device.like(values if batch else values[0], x)
