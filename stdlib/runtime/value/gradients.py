"""The equations of differential LSTD: by adjoints where the trace is whole, and else by the trace itself."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace

import numpy as np

from ..endless.chains import LONGEST_LAUNCH, Chains, add_into, split_evenly
from ..endless.features import Features
from ..endless.mixing import Mixing
from ..model import Values
from ..numerics.tall import product
from .equations import Equations, Window, discount_factor
from .guards import require_no_jumps, settle_with_sensitivity

_TAPE = 4096  # numbers that a chain records in one launch, so that they stay in the cache
_SEGMENT, _OVERLAP = 32, 4  # memories: of steps that count, and of those after them that only feed their adjoints
_HEAVY = 6  # a kurtosis of the slopes
_MATRIX_ROWS = 500  # of slopes, for each feature, in a window's matrix
_MATRIX_SHARE = 0.03  # of the work, up to which more are taken


class _GradientEquations(Equations):
    on_gradients = True

    @staticmethod
    def settle(pilot: Chains) -> Mixing:
        run = pilot.run
        mixing = settle_with_sensitivity(pilot, discount_factor(run) * run.options.get("trace", 1.0))
        if run.facts["switches"]:
            require_no_jumps(pilot, Features.fitted(run, mixing.states), mixing.states, "use solve lstd, or smooth it")
        return mixing

    def _matrix_work(self) -> float:
        facts = self.run.facts
        return facts["size"] * (facts["basis work"] + 2 * facts["features"] ** 2)

    def _inputs(self, chains: Chains, guess: np.ndarray) -> tuple[Values, dict[str, int]]:
        inside, _, needed = self.whitening.split(chains.precision)
        buffers = self.features.buffers | {"theta value": self.theta(guess), "whitening matrix": inside}
        return buffers, {"whiten": needed}

    def _window(self, chains: Chains, steps: int, guess: np.ndarray, sums: Values) -> Window:
        self._require_finite(sums)
        after = self.whitening.split(chains.precision).after
        matrix = after @ sums["matrix"] @ after.T / sums.get("matrix samples", steps * chains.count)
        return Window(steps, guess, product(self.whitening.matrix, sums["residual"]), matrix)


class TraceEquations(_GradientEquations):
    def work(self) -> float:
        facts = self.run.facts
        return facts["cost work"] + self._matrix_work() + facts["features"] * (facts["push work"] + 6 * facts["size"])

    def begin(self, chains: Chains) -> None:
        chains.set("moved trace", np.zeros((self.run.facts["features"], self.run.facts["size"], chains.count)))

    def window(self, chains: Chains, steps: int, guess: np.ndarray) -> Window:
        buffers, sizes = self._inputs(chains, guess)
        buffers["trace decay"] = np.array(self.run.options["trace"])
        return self._window(chains, steps, guess, chains.advance(steps, "traces", buffers, sizes))


class AdjointEquations(_GradientEquations):
    _seen = 0  # steps of all chains so far, on which the next guess rests

    def _study(self, samples: np.ndarray) -> None:
        pull = sum(np.square(product(self.whitening.matrix, each)).sum(axis=0) for each in samples)
        self._kurtosis = float(np.mean(np.square(pull)) / np.square(np.mean(pull)))
        # Where rare states dominate, the matrix must meet the same ones as the residuals.
        self.thinned = self._kurtosis < _HEAVY

    def work(self) -> float:
        facts, matrix = self.run.facts, 0 if self.thinned else self._matrix_work() / self._stride(1, 1)
        return 2 * facts["cost work"] + facts["push work"] + 3 * facts["basis work"] + matrix

    def begin(self, chains: Chains) -> None:
        """Adjoints need no past."""

    def window(self, chains: Chains, steps: int, guess: np.ndarray) -> Window:
        (buffers, sizes), sums = self._inputs(chains, guess), dict[str, np.ndarray]()
        sizes["stride"], overlap, began = self._stride(chains.count, steps), _OVERLAP * self.memory, chains.age
        block = max(_TAPE // self.run.facts["size"], math.isqrt(_SEGMENT * self.memory), 64)
        block = min(block, LONGEST_LAUNCH[chains.precision])
        for segment in split_evenly(steps, block - overlap if block >= 4 * overlap else _SEGMENT * self.memory):
            end, adjoint = chains.age + segment, np.zeros((self.run.facts["size"], chains.count), chains.precision)
            for again, length in reversed(_checkpoints(chains, segment + overlap, block)):
                again.set("adjoint", adjoint)
                own = {"counted": max(0, end - again.age), "phase": (again.age - began) % sizes["stride"]}
                add_into(sums, again.advance(length, "adjoint", buffers, sizes | own))
                adjoint = again.carried.pop("adjoint")
        self._seen += steps * chains.count
        return self._window(chains, steps, guess, sums)

    def _stride(self, chains: int, steps: int) -> int:
        """The matrix only scales the step from guess to solution, which matters more the longer the window is."""
        if not self.thinned:
            return max(1, self.memory // 16, min(self.memory // 2, self.unknowns // 16))
        facts, longer = self.run.facts, max(1, chains * steps / (4 * self._seen)) if self._seen else 1
        enough = chains * steps * facts["size"] / (_MATRIX_ROWS * facts["features"] * longer * self._kurtosis)
        return max(1, int(min(enough, self._matrix_work() / (_MATRIX_SHARE * self.work()), steps / 2)))


def _checkpoints(chains: Chains, steps: int, block: int) -> list[tuple[Chains, int]]:
    """Cuts steps into blocks, each with chains at its start that will meet the same noise again.

    The last block is not run ahead. It is `chains` themselves, which are left at its start.
    """
    *earlier, last = split_evenly(steps, block)
    found, sweeps = [], chains.sweeps
    for length in earlier:
        chains.sweeps = itertools.repeat(next(sweeps))
        found.append((replace(chains, carried=dict(chains.carried)), length))
        try:
            chains.advance(length)
        finally:
            chains.sweeps = sweeps
    return [*found, (chains, last)]
