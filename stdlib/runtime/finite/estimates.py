"""The estimates that simulate and langevin return."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..result import Estimate
from .rollouts import Rollouts
from .steadying import Steadied, steadied
from .tallies import Target


@dataclass(frozen=True)
class Findings:
    value: Estimate
    reports: dict[str, Estimate]
    paths: int
    plain_paths: int  # that the value would have taken without martingales
    warnings: list[str]


def final_estimates(point: Rollouts, paths: int | None, precision: str, budget: float, target: Target) -> Findings:
    """As `Rollouts.estimates`, with martingales where the number of paths is free and they pay."""
    sampler = point if paths else steadied(point, precision, budget, target)
    value, reports, count = sampler.estimates(paths, precision, budget, target)
    gain = sampler.gain if isinstance(sampler, Steadied) else 1
    found = {"path cost": value} | {f"report {name}": estimate for name, estimate in reports.items()}
    constant = [name for name in point.run.facts["gated"] if not np.all(found[name].stderr)]
    warnings = [
        f"{'an entry of ' * bool(np.ndim(found[name].mean))}the {'value' if name == 'path cost' else name} "
        f"was the same on all {count:,} paths, so its standard error says nothing of rarer events"
        for name in constant
    ]
    return Findings(value, reports, count, max(count, int(min(gain * count, point.most_paths(budget)))), warnings)
