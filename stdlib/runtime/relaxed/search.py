"""Repeats the forward and backward sweeps until the objective stops changing, and keeps the best laws."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from ..device import Paths
from ..earlier import misfit, nearest_knots, require_same
from ..errors import SolveError, located
from .grips import loosened
from .law import TRAINING, Engine, LawRollouts, Step
from .samples import CALM, Samples
from .sweeps import Laws, backward, forward
from .tables import Effort
from .tuning import Tuner

_MOST_ITERATIONS, _PATIENCE = 30, 6
_SWEEP_BUDGET = 2e10  # arithmetic operations
_ALIKE = 0.02  # a change in the objective that leaves the laws much as they were
_USED_UP = 0.02  # of the most that actions change a state
_EXTREME = 4.0  # scales of the reference window
_FORM_OF_LAW = ("coordinates", "separable", "gaussian", "continuous")


@dataclass(frozen=True)
class Trial:
    engine: Engine
    steps: list[Step]
    samples: Samples
    objectives: np.ndarray  # of each path that was not kicked, without the reference laws' constant

    @property
    def sound(self) -> bool:
        return bool(np.isfinite(self.objectives).all())

    @property
    def mean(self) -> float:
        """Paths that failed make a law worse than any under which fewer did."""
        return float(self.objectives.mean() if self.sound else 1e300 * (~np.isfinite(self.objectives)).mean())

    @property
    def size(self) -> float:
        """The objective's scale. A large constant in the cost must not hide the part that actions change."""
        return min(abs(self.mean), 10 * max(step.fit.size for step in self.steps)) if self.sound else 0.0

    def noise(self, other: Trial) -> float:
        """The standard error of the difference between two objectives."""
        both = self.sound and other.sound
        return float((self.objectives - other.objectives).std()) / len(self.objectives) ** 0.5 if both else 0.0

    def slack(self, other: Trial) -> float:
        """A difference between two objectives that is not worth another iteration."""
        return 2e-4 * self.size + min(self.noise(other), 1e-3 * self.size) if self.sound and other.sound else 0.0


class Search:
    """It starts from the reference law. `duration` is the discounted length of the horizon."""

    def __init__(self, tuner: Tuner, first: Step, entropy: float, duration: float, reach: np.ndarray) -> None:
        self._tuner, self._first, self._entropy, self._duration = tuner, first, entropy, duration
        self._run, self._paths = tuner.engine.run, tuner.engine.run.options.get("paths", 1024)
        self._reach, steps = np.sort(reach, axis=0)[len(reach) // 2], [first] * self._run.steps
        used_up = (reach[-1] < _USED_UP * reach.max(axis=0)) & (reach.argmax(axis=0) < len(reach) // 2)
        self._exhausts = bool(used_up.any())
        self._reach = np.where(used_up, reach.max(axis=0), self._reach)
        moves, journey = forward(tuner.engine, steps, self._paths, self._unkicked(tuner.engine, steps))
        self._last = self.best = Trial(tuner.engine, steps, Samples(self._run, moves, reach), journey.steadied(CALM))
        self.history: list[tuple[float, int]] = []  # each iteration's objective and paths
        self._resumed, self._grips = False, tuner.engine.grips
        self._spare: Samples | None = None
        self._laws: Laws | None = None  # of the last iteration
        self._tuned = math.nan  # the objective when the clouds were last tuned afresh

    @property
    def begun(self) -> bool:
        """Whether `best` is more than the reference law."""
        return self._resumed or bool(self.history)

    def resume(self, earlier: LawRollouts) -> bool:
        """Takes the laws of an earlier result as the best so far, unless paths fail under them."""
        run, there = self._run, earlier.run
        require_same(run, there, ("states", "controls"))
        forms = [
            (each.facts["basis"] and each.facts["basis"][0], *map(each.facts.get, _FORM_OF_LAW))
            for each in (run, there)
        ]
        if forms[0] != forms[1]:
            raise misfit("its basis or its kind of law is another")
        assert earlier.engine
        fits = not self._entropy and np.size(earlier.engine.grips) == len(run.facts["references"])
        grips = earlier.engine.grips if fits else self._grips
        engine = replace(self._tuner.engine, temperature=self._entropy or earlier.engine.temperature, grips=grips)
        steps = [earlier.steps[n] for n in nearest_knots(run.steps, len(earlier.steps))]
        trial = self._trial(engine, steps, self._unkicked(engine, steps))
        if trial.sound:
            self._last, self.best, self._grips = trial, trial, grips
        self._resumed = trial.sound
        return self._resumed

    def run(self) -> bool:
        """Whether the objective settled."""
        planned, samples = self._run.options.get("iterations"), self.best.samples
        converged, stalled = False, 0
        extremes = self._at_extremes() if self._exhausts and planned != 0 else None
        while len(self.history) < (_MOST_ITERATIONS if planned is None else planned):
            before, best, begun = self._last, self.best, self.begun
            try:
                trial = self._iterate(samples if not extremes else samples.mixed(extremes, 8) if begun else extremes)
            except SolveError:
                self._require_finite_paths()
                raise
            self._record(trial, planned)
            slack = trial.slack(best) if begun else math.inf
            stalled = 0 if not begun or trial.mean < best.mean - slack else stalled + 1
            converged = begun and trial.sound and abs(trial.mean - before.mean) <= trial.slack(before)
            # Laws that have come to rest do not yield to earlier ones that may only have been lucky.
            if trial.mean <= best.mean + max(slack, 2 * trial.noise(best) if converged else 0):
                self.best, self._spare, samples = trial, samples, trial.samples
            else:  # the new laws left the states that they were fitted on, so the next are fitted on both
                converged, samples = False, samples.mixed(trial.samples)
            if (
                not self._entropy
                and trial is self.best
                and (grips := loosened(trial.engine, trial.steps, trial.samples)) is not None
            ):
                self._grips, self._laws, converged, stalled = grips, None, False, 0
            if planned is None and (converged or stalled >= _PATIENCE):
                break
        return converged or (planned is None and self._wanders_little())

    def _iterate(self, samples: Samples) -> Trial:
        best, temperature = self.best, self._entropy or self._vanishing()
        if (engine := best.engine).temperature != temperature or engine.grips is not self._grips:
            engine = replace(engine, temperature=temperature, grips=self._grips)
        alike = self._last is best and abs(best.mean - self._tuned) <= _ALIKE * best.size
        self._laws = backward(replace(self._tuner, engine=engine), samples, self._first, self._laws if alike else None)
        trial = self._trial(engine, self._laws.steps, best.samples)
        self._tuned = self._tuned if alike else trial.mean
        return trial

    def _unkicked(self, engine: Engine, steps: list[Step]) -> Samples:
        return Samples(self._run, forward(engine, steps, 256, None)[0], self._reach)

    def _at_extremes(self) -> Samples:
        """If random actions soon use up a state, such as a right to stop, these paths show what saving it gains."""
        engine, first = self._tuner.engine, self._first
        pinned = replace(first, effort=Effort(2 * engine.shape.probes), scale=1e-6 * first.scale)
        low, high = (
            [replace(pinned, centre=first.centre + side * first.scale)] * self._run.steps
            for side in (-_EXTREME, _EXTREME)
        )
        sizing = self._unkicked(engine, low).mixed(self._unkicked(engine, high))
        one, other = (
            Samples(self._run, forward(engine, each, self._paths, sizing)[0], self._reach) for each in (low, high)
        )
        return one.mixed(other)

    def _trial(self, engine: Engine, steps: list[Step], sizing: Samples) -> Trial:
        if not self.begun and "paths" not in self._run.options:
            self._paths = int(np.clip(_SWEEP_BUDGET / sum(map(engine.work, steps)) // 256 * 256, 512, 4096))
        spare, self._spare = self._spare, None
        moves, journey = forward(engine, steps, self._paths, sizing, spare)
        samples = Samples(self._run, moves, self._reach)
        return Trial(engine, steps, samples, journey.steadied(CALM) + (journey.entropy[CALM] if self._entropy else 0))

    def _require_finite_paths(self) -> None:
        """If most paths fail, the place where they do says more than a failed regression."""
        if np.isfinite(self._last.objectives).mean() < 0.5:
            rollouts = LawRollouts(self._run, engine=self._last.engine, steps=self._last.steps)
            few = Paths(64, self._run.seed, TRAINING)
            rollouts.require_finite(rollouts.record(few), few)

    def _record(self, trial: Trial, planned: int | None) -> None:
        self._last, done = trial, len(self.history) + 1
        self.history.append((trial.mean if trial.sound else math.nan, self._paths))
        self._run.tell("solving", done / (planned or done + 2), done, self._run.facts["sign"] * self.history[-1][0])

    def _vanishing(self) -> float:
        """With no entropy, a temperature whose cost is about a hundred-thousandth of the objective."""
        finite = self.best.objectives[np.isfinite(self.best.objectives)]
        size = float(np.median(np.abs(finite))) if finite.size else 0.0
        return 1e-5 * (size or 1) / self._duration / self._tuner.engine.shape.size

    def _wanders_little(self) -> bool:
        """Iterations close to the best one differ by noise. If all stray far, the search has failed."""
        if not self.best.sound:
            return False
        gaps = np.sort([*(abs(value - self.best.mean) for value, _ in self.history), math.inf, math.inf])
        if not gaps[1] <= 0.02 * self.best.size:
            values = ", ".join(f"{self._run.facts['sign'] * value:.4g}" for value, _ in self.history[-6:])
            message = f"the iterations do not settle; their last objectives were {values}"
            hint = "unless the cost is unbounded, try more entropy, a basis that suits the value, or solve langevin"
            raise SolveError(located(self._run.facts["costs"][0], message, hint))
        return bool(gaps[2] <= 0.005 * self.best.size)
