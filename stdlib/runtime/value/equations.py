"""Linear equations that chains sum, with unknowns in whitened features, and those of LSTD."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from ..endless.chains import Chains, NotFinite
from ..endless.features import Features
from ..endless.mixing import Mixing, settle
from ..errors import UNDEFINED, SpecError, located
from ..model import Values
from ..numerics.tall import product
from ..run import Run


@dataclass(frozen=True)
class Window:
    """Some steps of all chains. A chain's equations are about residual = steps * matrix @ (unknowns - guess)."""

    steps: int
    guess: np.ndarray
    residuals: np.ndarray  # (unknowns, chains), summed over the steps
    matrix: np.ndarray  # the mean over steps and chains

    @functools.cached_property
    def mean(self) -> np.ndarray:
        return self.residuals.mean(axis=1)


def discount_factor(run: Run) -> float:
    alpha = float(run.call("discount")["factor"])
    if alpha > 1:
        message = f"with no end, the discount factor must be at most 1, not {alpha:g}"
        raise SpecError(located(run.facts["horizon"], message, "lower it, or give a finite horizon"))
    return alpha


class Equations(ABC):
    on_gradients: bool
    thinned = False  # whether the matrix comes from far fewer states than the residuals

    def __init__(self, run: Run, states: np.ndarray, memory: int) -> None:
        self.run, self.memory, self.warnings = run, memory, list[str]()
        self.features = Features.fitted(run, states)
        samples = (self.features.slopes if self.on_gradients else self.features.values)(states)
        self.whitening = self.features.whitening(samples, self.on_gradients)
        self.unknowns = self.whitening.rank
        self._study(samples)

    def _study(self, samples: np.ndarray) -> None:  # noqa: B027
        """Sees the features, or their slopes, at the pilot's states."""

    @staticmethod
    @abstractmethod
    def settle(pilot: Chains) -> Mixing:
        """Runs the pilot chains until these equations can be summed along them."""

    @abstractmethod
    def begin(self, chains: Chains) -> None:
        """Starts the chains' traces."""

    @abstractmethod
    def window(self, chains: Chains, steps: int, guess: np.ndarray) -> Window: ...

    @abstractmethod
    def work(self) -> float:
        """Roughly the arithmetic operations of one step of one chain."""

    def theta(self, unknowns: np.ndarray) -> np.ndarray:
        """The coefficients of `features`."""
        return self.whitening.matrix.T @ unknowns[: self.whitening.rank]

    def _require_finite(self, sums: Values) -> None:
        if all(np.isfinite(each).all() for each in sums.values()):
            return
        facts, of = self.run.facts, "or its gradient " * self.on_gradients
        in_basis = not np.isfinite(sums["matrix"]).all()
        place, what = (facts["basis"], "basis") if in_basis else (facts["costs"][0], "cost")
        raise NotFinite(located(place, f"the {what} {of}is not finite on states that the chain visits", UNDEFINED))


class ValueEquations(Equations):
    """The last unknown is the mean of the temporal difference, which stands for a constant feature."""

    on_gradients = False

    def _study(self, samples: np.ndarray) -> None:
        self.unknowns += 1
        self._means = samples.mean(axis=1)
        self._decay = self.run.options.get("trace", 0.0) * discount_factor(self.run)
        if self._decay == 1:
            self._decay = 1 - 1 / (8 * self.memory)
            self.warnings.append(
                f"with no discount, trace = 1 has infinite variance, so trace = {self._decay:.6g} was used"
            )

    @staticmethod
    def settle(pilot: Chains) -> Mixing:
        return settle(pilot)

    def work(self) -> float:
        facts = self.run.facts
        return facts["cost work"] + facts["basis work"] + 2 * facts["features"] ** 2

    def begin(self, chains: Chains) -> None:
        centred = self.features.values(chains.states) - self._means[:, None]
        for name in ("value trace", "features"):
            chains.set(name, product(self.whitening.split(chains.precision).inside, centred))

    def window(self, chains: Chains, steps: int, guess: np.ndarray) -> Window:
        inside, after, needed = self.whitening.split(chains.precision)
        buffers = self.features.buffers | {
            "theta value": after.T @ guess[:-1],
            "cost offset": guess[-1],
            "feature means": self._means,
            "trace decay": np.array(self._decay),
            "whitening matrix": inside,
        }
        sums = chains.advance(steps, "values", buffers, {"whiten": needed})
        self._require_finite(sums)
        count, traces = steps * chains.count, after @ sums["all traces"][:, None]
        matrix = np.block([[after @ sums["matrix"] @ after.T, traces], [after @ sums["all falls"], count]])
        return Window(steps, guess, np.vstack([product(after, sums["residual"]), sums["difference"]]), matrix / count)
