"""The anchors that `energy_distance` and `mmd` measure each path against: a few draws of the law and of its target."""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import TypeVar

import numpy as np

from ..device import Paths
from ..model import Values, host_draws
from .rollouts import Rollouts

Point = TypeVar("Point", bound=Rollouts)

_OWN_PATHS = 1 << 31  # anchors come from paths numbered from here, so that they are independent of those measured
_THINNING = 8  # on a line, anchors are evenly spaced quantiles of this many times more draws


def with_anchors(point: Point, paths: Paths, count: int, precision: str) -> Point:
    """Fresh anchors, of a number that suits a crowd of `count` paths and that stops growing with it."""
    run = point.run
    distances = run.facts["law"]["distances"]
    if not distances:
        return point
    rows = {each["name"]: 1 if each["at end only"] else run.steps + 1 for each in distances}
    anchors = int(np.clip(count // 8, 32, 512 if max(rows.values()) == 1 else 64))
    drawn = anchors * (_THINNING if any(each["size"] == 1 for each in distances) else 1)
    sizes = {**point.sizes, **{f"{name} rows": number for name, number in rows.items()}}
    blank = {f"{each['name']} offsets": np.zeros(rows[each["name"]]) for each in distances}
    for each, side in itertools.product(distances, ("own", "target")):
        blank[f"{each['name']} {side} anchors"] = np.zeros((rows[each["name"]], 1, each["size"]))
    sampler = Rollouts(run, point.buffers | blank, sizes | {f"{name} anchor count": 1 for name in rows})
    apart = replace(paths, count=drawn, first=_OWN_PATHS + paths.first)
    own = sampler.outputs(apart, precision, sampling=1, sampled=max(rows.values()))
    rng, buffers = np.random.default_rng([paths.seed, paths.sweep, paths.first]), Values()
    for each in distances:
        name, steps = each["name"], np.arange(run.steps + 1)[-rows[each["name"]] :]
        inputs = host_draws(each["draws"], steps.size * drawn, rng) | {"step of draw": np.repeat(steps, drawn)}
        target = run.call(f"{name} target", inputs, {"paths": steps.size * drawn})
        draws = {
            "own": own[f"{name} sample"][: steps.size].transpose(0, 2, 1),
            "target": target["draws"].T.reshape(steps.size, drawn, -1),
        }
        kept = {side: _thinned(values, anchors, rng) for side, values in draws.items()}
        within = {
            side: _within(values, drawn if each["size"] == 1 else anchors, target["bandwidth"][0])
            for side, values in kept.items()
        }
        buffers |= {f"{name} {side} anchors": values for side, values in kept.items()}
        buffers[f"{name} offsets"] = within["target"] - within["own"]
    return replace(
        point, buffers=point.buffers | buffers, sizes=sizes | {f"{name} anchor count": anchors for name in rows}
    )


def _thinned(draws: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    if draws.shape[2] > 1:
        return np.ascontiguousarray(draws[:, :count])
    return np.ascontiguousarray(np.sort(draws, axis=1)[:, rng.integers(_THINNING) :: _THINNING])


def _within(anchors: np.ndarray, drawn: int, bandwidth: float) -> np.ndarray:
    """For each row, the mean kernel between two distinct draws out of the `drawn` that its anchors stand for."""
    from scipy.spatial.distance import pdist

    count, at_zero = anchors.shape[1], float(bandwidth > 0)
    gaps = (pdist(row) for row in anchors)
    sums = np.array([(np.exp(-0.5 * np.square(each / bandwidth)) if bandwidth else -each).sum() for each in gaps])
    over_all_pairs = (2 * sums + count * at_zero) / count**2
    return (drawn * over_all_pairs - at_zero) / (drawn - 1)
