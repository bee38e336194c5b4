"""Running estimates of the cost and the reports, and how many samples they still need."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..model import Values
from ..result import Estimate

Target = Callable[[str, Estimate], Any]  # the standard error wanted, from an outcome's name and its estimate so far
_HOPELESS = 1e6


class Moments:
    """A running mean and sum of squared deviations, merged batch by batch (Chan's formula)."""

    def __init__(self) -> None:
        self.count = 0
        self.mean: Any = 0.0
        self._squares: Any = 0.0

    def add(self, values: np.ndarray) -> None:
        deviations = values - values[..., :1]  # exact where all paths agree
        shift, count = deviations.mean(axis=-1), values.shape[-1]
        gap = values[..., 0] + shift - self.mean
        self._squares += np.square(deviations - shift[..., None]).sum(axis=-1)
        if self.count:
            self._squares += gap**2 * (self.count * count / (self.count + count))
        self.count += count
        self.mean += gap * (count / self.count)

    def estimate(self, random: bool, sign: int = 1) -> Estimate:
        variance = self._squares / (self.count - 1) if self.count > 1 else self._squares + (math.nan if random else 0)
        mean, stderr = sign * self.mean + 0.0, np.sqrt(variance / self.count)
        return Estimate(mean, stderr) if np.ndim(mean) else Estimate(float(mean), float(stderr))


def shortfalls(found: Mapping[str, Estimate], target: Target, facts: Mapping[str, Any]) -> np.ndarray:
    """For each outcome, by what factor its variance misses the target. One that may yet leave its constant does."""

    def ratio(name: str, estimate: Estimate) -> float:
        if name in facts.get("gated", ()) and not np.all(estimate.stderr):
            return _HOPELESS
        return min(np.nan_to_num(np.divide(estimate.stderr, target(name, estimate))).max(), _HOPELESS)

    return np.square([ratio(name, estimate) for name, estimate in found.items()])


def widened(estimate: Estimate, samples: int) -> Estimate:
    """An error from few samples, enlarged so that 1.96 of it is Student's 95% interval (Fisher's expansion)."""
    freedom = max(samples - 1, 1)
    return Estimate(estimate.mean, estimate.stderr * (1 + 1.2104 / freedom + 1.44 / freedom**2 + 1.3 / freedom**3))


class Tally:
    """The moments of the cost and the reports. One sample is the mean over the signs in `mirrors`."""

    def __init__(self, facts: Mapping[str, Any], mirrors: tuple[int, ...]) -> None:
        self.mirrors, self._facts = mirrors, facts
        self._moments = {"path cost": Moments()} | {f"report {name}": Moments() for name, _, _ in facts["reports"]}

    def add(self, outputs: Mapping[int, Values]) -> None:
        for name, moments in self._moments.items():
            moments.add(np.mean([outputs[mirror][name] for mirror in self.mirrors], axis=0))

    def estimates(self) -> dict[str, Estimate]:
        random, sign = self._facts["random"], self._facts["sign"]
        return {name: each.estimate(random, sign if name == "path cost" else 1) for name, each in self._moments.items()}

    def needs(self, target: Target) -> np.ndarray:
        """For each outcome, the samples that would bring its standard errors to their target."""
        return self._moments["path cost"].count * shortfalls(self.estimates(), target, self._facts)
