"""Moment exponents, by populations of chains that multiply in proportion to the p-th power of their stretch.

The mean of a long product is carried by ever rarer paths. Resampling keeps the population on them.
"""

from __future__ import annotations

import numpy as np

from ..endless.chains import STATES
from ..endless.mixing import tail_index
from ..errors import SolveError, located
from ..numerics.resampling import systematic
from ..result import Estimate
from .frames import Frames
from .rates import converge, measure, require_settled

_POPULATIONS, _POPULATION = 16, 2048
_SPREAD = 0.5  # of the log weights, at which they are resampled
_FEWEST_ROUNDS, _MOST_ROUNDS = 16, 256  # of resampling, in a window
_BUDGET = 5e9  # arithmetic operations in a window
_TOLERANCE = 2e-3
_LIGHTEST_TAIL, _TAIL_ROUNDS = 1.2, 32
_MOST_BIAS = 0.02  # relative, that is corrected
_NUDGE = 1e-8


class _Populations:
    def __init__(self, frames: Frames, p: float, chaotic: bool) -> None:
        self.frames, self._p, self._random = frames, p, frames.chains.generator()
        self._nudged = chaotic and not frames.chains.run.facts["step draws"]
        self.interval, self.weights = 1, list[np.ndarray]()

    def growth(self, steps: int) -> np.ndarray:
        """The log of each population's growth, as (1, populations)."""
        total = np.zeros(_POPULATIONS)
        while steps:
            interval = min(self.interval, steps)
            logs = self._p * self.frames.growth(interval).reshape(_POPULATIONS, -1)
            top = logs.max(axis=1, keepdims=True)
            if not np.isfinite(top).all():
                return np.full((1, _POPULATIONS), top.min() if self._p > 0 else np.inf)
            weights = np.exp(logs - top)
            total += np.log(weights.mean(axis=1)) + top[:, 0]
            self.weights = [*self.weights[1 - _TAIL_ROUNDS :], np.exp(logs - np.median(top))]
            self._resample(weights)
            if interval == self.interval:
                spread = (weights.std(axis=1) / weights.mean(axis=1)).mean()
                self.interval = max(1, round(interval * np.clip((_SPREAD / spread) ** 2, 0.5, 2)))
            steps -= interval
        return total[None]

    def _resample(self, weights: np.ndarray) -> None:
        # With equal totals, each population keeps its size.
        chains, shares = self.frames.chains, weights / weights.sum(axis=1, keepdims=True)
        self.frames.select(systematic(shares.ravel(), self._random))
        if self._nudged:
            # Without noise, copies would never part. A nudge towards another chain keeps them in their range.
            states = chains.states
            chains.set(STATES, states + _NUDGE * (self._random.permutation(states, axis=1) - states))


def moment_exponent(settled: Frames, p: float, first: float) -> Estimate:
    """Per step, from chains that have settled. `first` is the largest Lyapunov exponent."""
    run, facts = settled.chains.run, settled.chains.run.facts
    if p == 0:
        return Estimate(0.0, 0.0)
    size = int(np.clip(_BUDGET / (facts["push work"] * _POPULATIONS * 1024), 256, _POPULATION))
    size = max(size, run.options.get("paths", 0) // _POPULATIONS)
    chosen = settled.chains.generator().integers(settled.chains.count, size=_POPULATIONS * size)
    chains = settled.chains.at(settled.chains.states[:, chosen])
    # Fresh vectors, because the direction with the largest moment need not be the one that typical paths turn to.
    populations = _Populations(Frames(chains, "one_vector", 1, settled.units), p, first > 0)
    populations.frames.every = settled.every
    affordable = max(1024, int(_BUDGET / (facts["push work"] * chains.count)))
    warm = 0
    while warm < min(_FEWEST_ROUNDS * populations.interval, affordable):
        warm += (steps := populations.interval)
        populations.growth(steps)
    if "length" in run.options:
        populations.growth(run.options.get("burn_in", run.options["length"] // 2))
        window = measure(populations.growth, run.options["length"])
    else:
        most = min(affordable, _MOST_ROUNDS * populations.interval)
        window = converge(run, populations.growth, min(2 * warm, most), most, _TOLERANCE, settled=True)
    rate, error = window.rates.mean[0], window.rates.stderr[0]
    if not np.isfinite(rate):
        # Where a chain's vector can vanish, a population's can vanish altogether.
        return Estimate(np.inf if p < 0 else -np.inf, 0.0)
    # The log of an unbiased estimate falls short by half its variance.
    bias = window.per_copy.var(ddof=1) * window.steps / 2
    scale = max(abs(rate), abs(p * first) if np.isfinite(first) else 0, 1 / window.steps)
    if tail_index(np.array(populations.weights)) < _LIGHTEST_TAIL or bias > _MOST_BIAS * scale:
        message = f"the moment exponent for p = {p:g} is infinite, or rests on paths too rare to sample"
        raise SolveError(located(facts["horizon"], message, "use a p nearer to zero, or many more paths"))
    require_settled(run, window, "moment exponents")
    return Estimate(rate + bias, np.hypot(error, bias))
