"""The default scheme: stages of the flow, each judged on fresh paths, with shorter steps as the gains run out."""

from __future__ import annotations

import math

import numpy as np

from ..result import Estimate
from .heat import Heat
from .network import spread_units, standardise
from .search import Comparison, Search
from .space import Space
from .steps import run_stage
from .units import find_units

_RATE, _RATE_WITH_ENTROPY = 0.1, 0.2  # a step, in units
_STAGE = 50  # iterations
_PATHS, _MOST_PATHS = 512, 1 << 14
_QUIET_STAGES = 3
_STEADY = 0.5  # entries that cover this share of the way that their steps allow are held back by their units


def flow(search: Search, heat: Heat | None, kind: type[Space]) -> None:
    options = search.run.options
    rate = first_rate = options.get("step", _RATE_WITH_ENTROPY if heat else _RATE)
    count, quiet, stretch = options.get("paths", _PATHS), 0, dict[str, float]()
    find_units(search)
    value_at_probe, charge = search.value, heat.charge(search.point) if heat else None
    while search.used() < 1 and (quiet < _QUIET_STAGES or search.planned):
        if abs(search.value - value_at_probe) > search.moderate_change():
            find_units(search)
            value_at_probe, stretch = search.value, {}
        _set_units(search, heat, stretch)
        left = search.planned - len(search.history) if search.planned else math.inf
        iterations = int(left if left < 1.5 * _STAGE else _STAGE * (2 if heat else 1))
        iterations = int(min(iterations, left))
        settling = quiet >= _QUIET_STAGES - 1 or iterations == left
        space = kind(search)
        stage = run_stage(space, min(rate, first_rate * 2 * (1.1 - search.used())), count, iterations, heat, settling)
        point = space.point(stage.last if heat else stage.average)
        found, tolerance = search.compare(point, options.get("paths", 8 * count)), search.tolerance()
        if heat and charge:
            new_charge = heat.charge(point) if math.isfinite(found.value) else charge
            found, tolerance = _with_entropy(found, charge, new_charge), tolerance + 3 * new_charge.stderr
        if found.gain < -3 * found.stderr - 3 * tolerance:
            rate, stretch = rate / 3, {}
            quiet = quiet + 1 if rate < 1e-4 * first_rate else 0
            search.converged = quiet > 0
            continue
        search.accept(point, found)
        charge = new_charge if heat else None
        tolerance = max(tolerance, search.tolerance()) if heat else search.tolerance()
        search.converged = found.gain < 2 * found.stderr + 10 * tolerance
        if found.gain > max(2 * tolerance, found.stderr):
            quiet = 0
            travelled = space.split(np.abs(stage.last - space.start) / (space.unit * rate * iterations))
            stretch |= {name: 4 * stretch.get(name, 1) for name, each in travelled.items() if each.mean() > _STEADY}
        else:
            quiet = quiet + 1 if found.stderr < 2 * tolerance or count >= _MOST_PATHS or "paths" in options else 0
            rate /= 2 if count >= _MOST_PATHS or "paths" in options or heat else 1.5
            count = options.get("paths", min(2 * count, _MOST_PATHS))


def _set_units(search: Search, heat: Heat | None, stretch: dict[str, float]) -> None:
    search.units = dict(search.probed)
    if search.run.facts["network"]:
        standardise(search)
        spread_units(search)
    for name, _, _ in search.run.facts["weights"]:
        spread = search.point.buffers[name].std(axis=1, keepdims=True)
        search.units[name] = (
            np.where(spread > 0, spread, search.probed[name]) if heat else np.hypot(spread / 2, search.probed[name])
        )
    search.units |= {name: search.units[name] * factor for name, factor in stretch.items()}


def _with_entropy(found: Comparison, before: Estimate, after: Estimate) -> Comparison:
    gain = found.gain + np.nan_to_num(before.mean - after.mean)
    return Comparison(gain, found.stderr, found.value, found.spread)
