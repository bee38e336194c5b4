"""The policies that policy iteration has been through, so that a search that goes astray can go back."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..endless.chains import Chains
from ..endless.features import Whitening
from ..model import Values
from ..result import Estimate, sample_mean
from .averages import Averager
from .equations import discount_factor
from .function import ValueFunction

_FOLDS, _LONGEST = 5, 4096  # of the discount in a score, and the steps that this may take
_CHAINS, _CANDIDATES = 128, 8
_SETBACK, _PATIENCE = 0.25, 3  # a share of all that has been gained, and the stages for which it may be lost


@dataclass(frozen=True)
class Stage:
    buffers: Values  # of the policy that is greedy for `h`
    h: ValueFunction
    whitening: Whitening
    errors: np.ndarray


class Stages:
    """Where the discount runs out soon, each policy is scored by its cost from the start, which needs no h."""

    def __init__(self, source: Chains) -> None:
        self._source, self._sign = source, source.run.facts["sign"]
        self._steps = math.ceil(_FOLDS / (1 - discount_factor(source.run) + 1e-12))
        self._stages, self._scores, self._setbacks = list[Stage](), list[tuple[float, float]](), 0

    def add(self, stage: Stage) -> Stage | None:
        """Returns the best stage, if the search has been far worse than that for a while."""
        self._stages.append(stage)
        if self._steps > _LONGEST:
            return None
        self._scores.append(self._score(stage))
        scores, errors = np.transpose(self._scores)
        best = int(scores.argmin())
        gained = scores[np.isfinite(scores)][:3].max(initial=scores[best]) - scores[best]
        size = abs(scores[best])
        tolerance = _SETBACK * np.clip(gained, size / 10, size) + 3 * (errors[best] + errors[-1])
        self._setbacks = self._setbacks + 1 if scores[-1] > scores[best] + tolerance else 0
        return self._stages[best] if self._setbacks and self._setbacks % _PATIENCE == 0 else None

    def _score(self, stage: Stage) -> tuple[float, float]:
        chains = replace(self._source, buffers=stage.buffers, sweeps=itertools.count(2**30)).started(_CHAINS)
        found = sample_mean(Averager(stage.h, 0).sums(chains, self._steps, checked=False)["discounted cost"])
        return (self._sign * found.mean, found.stderr) if np.isfinite(found.stderr) else (np.inf, 0.0)

    def better_than_last(
        self, converged: bool, rough: np.ndarray, value: Callable[[Stage], Estimate | None]
    ) -> Stage | None:
        """An earlier stage with a better `value`, if there is cause to look. `rough` values all but the last."""
        scores = np.transpose(self._scores)[0, :-1] if self._scores else self._sign * rough
        if not scores.size:
            return None
        astray = self._setbacks if self._scores else scores[-1] > (usual := np.median(scores)) + abs(usual) / 2
        if converged and not astray:
            return None
        to_beat, best = value(self._stages[-1]), None
        least = self._sign * to_beat.mean - 2 * to_beat.stderr if to_beat else np.inf
        # Rough values can flatter a policy, so each part of the search sends its best.
        for part in np.array_split(np.arange(len(scores)), min(len(scores), _CANDIDATES)):
            stage = self._stages[part[scores[part].argmin()]]
            if (found := value(stage)) and (worst := self._sign * found.mean + 2 * found.stderr) < least:
                least, best = worst, stage
        return best
