"""The default scheme: stages of the flow, each judged on fresh paths, with shorter steps as the gains run out."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

import numpy as np

from .heat import Heat
from .search import Comparison, Search
from .space import Space
from .steps import run_stage
from .units import find_units, set_units

_RATE, _RATE_WITH_ENTROPY = 0.1, 0.2  # a step, in units
_STAGE, _STAGE_WITH_ENTROPY = 50, 100  # iterations
_PATHS, _MOST_PATHS = 512, 1 << 14
_QUIET_STAGES = 3
_SHARE_WHEN_RESUMED = 1 / 3  # of the rate; longer steps would first undo the earlier search's last stages
_STEADY = 0.5  # entries that cover this share of the way that their steps allow are held back by their units


@dataclass
class Schedule:
    """The step and the batch, as the gains of the stages so far call for."""

    full_rate: float
    paths: int
    most_paths: int
    share: float = 1.0  # of the full rate
    quiet: int = 0  # stages in a row that surely gained next to nothing
    progress: float = math.inf  # the last stage's gain, if it was worth having
    gains: list[Comparison] = field(default_factory=list)

    def after_loss(self) -> None:
        self.share /= 3
        self.quiet = self.quiet + 1 if self.share < 1e-4 else 0

    def after_gain(self, found: Comparison, tolerance: float) -> None:
        before, self.progress = self.progress, math.inf
        self.gains.append(found)
        if found.gain > max(2 * tolerance, found.stderr):
            self.quiet, self.progress = 0, found.gain
            if (
                before < 2 * found.gain and found.gain > 4 * found.stderr
            ):  # a steady descent, which longer steps would speed up
                self.share = min(1.0, 1.5 * self.share)
        else:
            largest = self.paths >= self.most_paths
            self.quiet = self.quiet + 1 if found.stderr < 2 * tolerance or largest else 0
            self.share /= 2 if largest else 1.5
            self.paths = min(2 * self.paths, self.most_paths)

    def is_level(self, tolerance: float) -> bool:
        """Whether the last quarter of the stages gained little."""
        recent = self.gains[len(self.gains) * 3 // 4 :]
        noise = math.hypot(*(each.stderr for each in recent))
        return self.quiet > 0 or (bool(recent) and sum(each.gain for each in recent) < 2 * noise + 20 * tolerance)


def flow(search: Search, heat: Heat | None, kind: type[Space], paths: int = _PATHS, gently: bool = False) -> None:
    options = search.run.options
    rate, length = (_RATE_WITH_ENTROPY, _STAGE_WITH_ENTROPY) if heat else (_RATE, _STAGE)
    schedule = Schedule(options.get("step", rate), options.get("paths", paths), options.get("paths", _MOST_PATHS))
    schedule.share = _SHARE_WHEN_RESUMED if search.resumed or gently else 1.0
    gain_at_probe, stretch = search.gain, dict[str, float]()
    while search.used() < 1 and (schedule.quiet < _QUIET_STAGES or search.planned):
        if search.gain - gain_at_probe > search.moderate_change():
            find_units(search)
            gain_at_probe = search.gain
        _set_units(search, heat, stretch)
        left = max(1, search.iterations_left() or 1) if search.planned else 2 * length
        iterations = left if left < 1.5 * length else length
        rate = schedule.full_rate * min(schedule.share, 2.2 - 2 * search.used())
        search.fineness = schedule.share
        space = kind(search)
        settling = schedule.quiet >= _QUIET_STAGES - 1 or iterations == left
        stage = run_stage(space, rate, schedule.paths, iterations, heat, settling)
        point = space.point(stage.last if heat else stage.average)
        found, thermal = search.compare(point, options.get("paths", 8 * schedule.paths)), 0.0
        if heat and math.isfinite(found.value):
            before, after = heat.charge(search.point), heat.charge(point)
            found = replace(found, gain=found.gain + np.nan_to_num(before.mean - after.mean))
            thermal = 3 * np.nan_to_num(after.stderr)
        # No later stage could mend one that was cut short.
        if found.gain < -3 * thermal - (0 if search.run.watch.stopped else 3) * (found.stderr + search.tolerance()):
            schedule.after_loss()
            stretch = {}
        else:
            search.accept(point, found)
            schedule.after_gain(found, search.tolerance() + thermal)
            travelled = space.split(np.abs(stage.last - space.start) / (space.unit * rate * iterations))
            held_back = [name for name, each in travelled.items() if each.mean() > _STEADY and schedule.share == 1]
            stretch |= {name: 4 * stretch.get(name, 1) for name in held_back}
        # A few steps gain little however far off they are.
        search.converged = iterations >= length / 2 and schedule.is_level(search.tolerance() + thermal)


def _set_units(search: Search, heat: Heat | None, stretch: dict[str, float]) -> None:
    set_units(search)
    for name, _, _ in search.run.facts["weights"]:
        spread, probed = search.point.buffers[name].std(axis=1, keepdims=True), search.probed[name]
        search.units[name] = np.where(spread > 0, spread, probed) if heat else np.hypot(spread / 2, probed)
    search.units |= {name: search.units[name] * factor for name, factor in stretch.items()}
