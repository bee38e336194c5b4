"""The linear equations of LSTD and of differential LSTD, as chains sum them. Unknowns are in whitened features."""

from __future__ import annotations

import math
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
from .guards import require_no_jumps, settle_with_sensitivity

# The largest condition of a basis whose matrix can be summed first and whitened afterwards.
_TAME = {"float32": 1e2, "float64": 1e5}


@dataclass(frozen=True)
class Window:
    """Some steps of all chains. A chain's equations are about residual = steps * matrix @ (unknowns - guess)."""

    steps: int
    guess: np.ndarray
    residuals: np.ndarray  # (unknowns, chains), summed over the steps
    matrix: np.ndarray  # the mean over steps and chains


def discount_factor(run: Run) -> float:
    alpha = float(run.call("discount")["factor"])
    if alpha > 1:
        message = f"with no end, the discount factor must be at most 1, not {alpha:g}"
        raise SpecError(located(run.facts["horizon"], message, "lower it, or give a finite horizon"))
    return alpha


class Equations(ABC):
    on_gradients: bool

    def __init__(self, run: Run, states: np.ndarray, memory: int, degree: float = math.inf) -> None:
        self.run, self.memory, self.warnings = run, memory, list[str]()
        self.features = Features.fitted(run, states)
        self.whitening = self.features.whitening(states, self.on_gradients, degree)
        self.unknowns = self.whitening.rank

    @staticmethod
    @abstractmethod
    def settle(pilot: Chains) -> Mixing:
        """Runs the pilot chains until these equations can be summed along them."""

    @abstractmethod
    def begin(self, chains: Chains) -> None:
        """Starts the chains' traces."""

    @abstractmethod
    def window(self, chains: Chains, steps: int, guess: np.ndarray) -> Window: ...

    def work(self) -> float:
        """Roughly the arithmetic operations of one step of one chain."""
        return self.run.facts["trace work"]

    def theta(self, unknowns: np.ndarray) -> np.ndarray:
        """The coefficients of `features`."""
        return self.whitening.matrix.T @ unknowns[: self.whitening.rank]

    def _require_finite(self, chains: Chains, sums: Values) -> None:
        if all(np.isfinite(each).all() for each in sums.values()):
            return
        facts, of = self.run.facts, "or its gradient " * self.on_gradients
        in_basis = not np.isfinite(sums["matrix"]).all()
        place, what = (facts["basis"], "basis") if in_basis else (facts["costs"][0], "cost")
        raise NotFinite(located(place, f"the {what} {of}is not finite on states that the chain visits", UNDEFINED))


class GradientEquations(Equations):
    on_gradients = True

    def __init__(self, run: Run, states: np.ndarray, memory: int, degree: float = math.inf) -> None:
        super().__init__(run, states, memory, degree)
        self._decay = run.options.get("trace", 1.0)
        # The matrix costs more than the rest of a step. Its error only scales the small step from guess to solution.
        thinned = max(memory // 16, min(memory // 2, max(4 * (self.whitening.condition < 30), self.unknowns // 16)))
        self._stride = max(1, thinned) if self._decay == 1 else 1

    @staticmethod
    def settle(pilot: Chains) -> Mixing:
        run = pilot.run
        mixing = settle_with_sensitivity(pilot, discount_factor(run) * run.options.get("trace", 1.0))
        if run.facts["switches"]:
            require_no_jumps(pilot, Features.fitted(run, mixing.states), mixing.states, "use solve lstd, or smooth it")
        return mixing

    def work(self) -> float:
        facts = self.run.facts
        return (
            super().work() + facts["size"] * facts["features"] ** 2 * (0.5 if facts["unrolled"] else 2) / self._stride
        )

    def begin(self, chains: Chains) -> None:
        facts = self.run.facts
        chains.set("moved trace", np.zeros((facts["size"], facts["features"], chains.count), chains.precision))

    def window(self, chains: Chains, steps: int, guess: np.ndarray) -> Window:
        return Window(steps, guess, *self._sums(chains, steps, guess, 1.0, self._stride))

    def from_starts(self, chains: Chains, steps: int, guess: np.ndarray) -> Window:
        """The equations at the chains' present states alone, with the costs of so many steps."""
        residuals, matrix = self._sums(chains, 1, guess, 1.0, 1)
        later = self._sums(chains, steps - 1, guess, 0.0, steps)[0] if steps > 1 else 0
        return Window(1, guess, residuals + later, matrix)

    def _sums(
        self, chains: Chains, steps: int, guess: np.ndarray, inflow: float, stride: int
    ) -> tuple[np.ndarray, np.ndarray]:
        whiten, rank = self.whitening.matrix, self.whitening.rank
        unrolled = self.run.facts["unrolled"] and self._decay == 1
        unrolled &= self.whitening.condition < _TAME[chains.precision]
        buffers = self.features.buffers | {"theta value": self.theta(guess), "trace inflow": np.array(inflow)}
        if not unrolled:
            buffers |= {"trace decay": np.array(self._decay), "whitening matrix": self.whitening.padded()}
        sums = chains.advance(steps, "unrolled" if unrolled else "gradients", buffers, {"stride": stride})
        self._require_finite(chains, sums)
        matrix = sums["matrix"] / sums["matrix samples"]
        matrix = whiten @ (matrix + np.tril(matrix, -1).T) @ whiten.T if unrolled else matrix[:rank, :rank]
        return product(whiten, sums["residual"]), matrix


class ValueEquations(Equations):
    """The last unknown is the mean of the temporal difference, which stands for a constant feature."""

    on_gradients = False

    def __init__(self, run: Run, states: np.ndarray, memory: int) -> None:
        super().__init__(run, states, memory)
        self.unknowns += 1
        self._means = self.features.values(states).mean(axis=1)
        self._decay = run.options.get("trace", 0.0) * discount_factor(run)
        if self._decay == 1:
            self._decay = 1 - 1 / (8 * memory)
            self.warnings.append(
                f"with no discount, trace = 1 has infinite variance, so trace = {self._decay:.6g} was used"
            )

    @staticmethod
    def settle(pilot: Chains) -> Mixing:
        return settle(pilot)

    def begin(self, chains: Chains) -> None:
        centred = self.features.values(chains.states) - self._means[:, None]
        for name in ("value trace", "whitened features"):
            chains.set(name, product(self.whitening.padded(), centred))

    def window(self, chains: Chains, steps: int, guess: np.ndarray) -> Window:
        rank = self.whitening.rank
        buffers = self.features.buffers | {
            "theta value": np.pad(guess[:rank], (0, len(self._means) - rank)),
            "cost offset": guess[rank],
            "feature means": self._means,
            "trace decay": np.array(self._decay),
            "whitening matrix": self.whitening.padded(),
        }
        sums = chains.advance(steps, "values", buffers)
        self._require_finite(chains, sums)
        count = steps * chains.count
        matrix = np.block(
            [[sums["matrix"][:rank, :rank], sums["all traces"][:rank, None]], [sums["all falls"][:rank], count]]
        )
        residuals = np.vstack([sums["residual"][:rank], sums["difference"]])
        return Window(steps, guess, residuals, matrix / count)
