"""The search for a default policy that is mostly on its bounds, as in stopping, storage and dividend problems.

An action that is clipped, or that comes after one that ends everything, has no gradient. A descent therefore keeps
whatever it chose there in its first steps, so this one starts afresh from inside the bounds, with a gradient that
`stdlib/finite/guiding.py` describes.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..device import Paths
from ..numpy_ops import Tensor
from .flow import flow
from .knots import borrow_from_neighbours
from .law_space import LawSpace
from .network import GAIN, OFFSET, PER_KNOT, SCALE, add_neurons, affine, on_simplex, output_box, outputs_of_controls
from .search import Search, changed
from .space import Space
from .steps import run_stage
from .units import set_units

_MOSTLY = 0.5
_NO_SHARE = 1e-3  # of the largest on a simplex
_PATHS, _PATHS_COMPARED = 512, 1 << 14
_RATE, _STAGE = 0.1, 50
_STAGES = ((1 / 2, 1), (1 / 8, 1), (1e-9, 1), (0, 1), (0, 0.7), (0, 0.35))  # shares: of the knots held, and of the rate


class GuidedSpace(Space):
    @functools.cached_property
    def _settings(self) -> tuple[dict[str, Tensor], Tensor]:
        low, high = output_box(self._point)
        reach = np.minimum(2 * self.search.probed[OFFSET], high - low)
        box = {"output low": self.array(low), "output high": self.array(high)}
        return box, self.array(1 / np.where(reach > 0, reach, math.inf))

    def _launch(self, vector: Tensor, paths: Paths, sides: int) -> dict[str, Tensor]:
        box, sharpness = self._settings
        sharpness = sharpness * max(1, sides * paths.count / _PATHS)  # more paths can place a switch more finely
        inputs = self._others | self.split(vector) | box | {"output sharpness": sharpness}
        return self.search.run.launch("guided", self.precision, paths, inputs, self._point.integers(sides=sides))


class GuidedLawSpace(GuidedSpace, LawSpace):
    """Guided paths, charged at the tables' prices."""


GUIDED: dict[type[Space], type[Space]] = {Space: GuidedSpace, LawSpace: GuidedLawSpace}


def is_bang_bang(search: Search) -> bool:
    """Whether some bounded control is mostly without a gradient."""
    point, (low, high) = search.point, output_box(search.point)
    raw = point.record(search.fresh(64))["recorded raw"][:-1]
    slopes = np.abs(point.launch("sweep", search.fresh(64), "float64")[f"{OFFSET} gradient"])
    knots = np.arange(len(raw)) * len(slopes) // len(raw)
    idle = (raw <= low[:, None]) | (raw >= high[:, None]) | (slopes <= 1e-9 * slopes.max(axis=0))[knots, :, None]
    for control, own in outputs_of_controls(point):
        if control["simplex"]:
            idle[:, own] |= raw[:, own] < raw[:, own].max(axis=1, keepdims=True) + math.log(_NO_SHARE)
    bounded = np.isfinite(low) | np.isfinite(high) | on_simplex(point)
    return bool((idle.mean(axis=(0, 2)) > _MOSTLY)[bounded].any())


def try_starts(search: Search, kind: type[Space]) -> None:
    """Runs a short descent from here and from each other start, and keeps the best end."""
    here, starts = search.saved(), [None, *_offsets(search)]
    for left, offset in zip(range(len(starts), 0, -1), starts, strict=True):
        best = search.saved()
        search.restore(here)
        if offset is not None:
            _begin_at(search, offset)
        if math.isfinite(search.value + search.spread):
            with search.portion(1 / left):
                _descend(search, GUIDED[kind], from_the_end=offset is not None)
        search.keep_if_better(best, _PATHS_COMPARED, surely=False)


def settle(search: Search, kind: type[Space]) -> None:
    """The guided gradient places switches best, and the exact one actions that lie between their bounds."""
    converged = False
    for share, each in ((1 / 2, GUIDED[kind]), (1, kind)):
        with search.portion(share / 3):
            borrow_from_neighbours(search)
        incumbent = search.saved()
        with search.portion(share):
            flow(search, None, each, 2 * _PATHS, gently=True)
        converged = search.converged
        search.keep_if_better(incumbent, 2 * _PATHS_COMPARED, surely=False)
    search.converged = converged


def _offsets(search: Search) -> Iterator[np.ndarray]:
    """The middle of each box or simplex, and the action nearest zero that adds up to a whole one over the horizon."""
    (low, high), shares = output_box(search.point), on_simplex(search.point)
    if ((boxed := np.isfinite(high - low)) | shares).any():
        others = np.where(shares, 0, np.median(search.point.buffers[OFFSET], axis=0))
        margin = (high - low) / (search.run.steps + 1)
        middle, idle = (low + high) / 2, np.clip(0, low + margin, high - margin)
        yield np.where(boxed, middle, others)
        if (idle != middle)[boxed].any():
            yield np.where(boxed, idle, others)


def _begin_at(search: Search, offset: np.ndarray) -> None:
    point, (low, high) = search.point, output_box(search.point)
    knots, _, states = point.buffers[GAIN].shape
    constant = affine(knots, states, offset) | {SCALE: point.buffers[SCALE]}
    search.point = replace(changed(point, constant), sizes={**point.sizes, "neurons": 0})
    search.probed[OFFSET] = np.where(np.isfinite(high - low) & (low < high), (high - low) / 2, search.probed[OFFSET])
    search.probed[OFFSET][on_simplex(point)] = 1
    search.measure()
    set_units(search)
    add_neurons(search, point.sizes["neurons"])  # only now, so that they span where the paths go


def _descend(search: Search, kind: type[Space], from_the_end: bool) -> None:
    """`from_the_end`, early knots wait, or they would settle on what is best while the later ones are still poor."""
    knots, paths = search.point.sizes["knots"], search.run.options.get("paths", _PATHS)
    stage = _STAGE if (left := search.iterations_left()) is None else min(_STAGE, math.ceil(left / len(_STAGES)))
    for waiting, share in _STAGES:
        if search.used() >= 1:
            break
        set_units(search)
        space = kind(search)
        for name, unit in space.split(space.unit).items():
            unit[: min(knots - 1, math.ceil(waiting * knots)) if from_the_end and name in PER_KNOT else 0] = 0
        search.point = space.point(run_stage(space, share * _RATE, paths, stage, None).average)
    search.measure()
