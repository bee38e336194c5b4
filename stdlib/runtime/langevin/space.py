"""The trained buffers as one vector on the device, and the cost's gradient by it."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..device import Paths
from ..finite.rollouts import Rollouts, mirrored
from ..numpy_ops import Tensor
from .network import OFFSET, output_box
from .search import Search, changed

_DIFFERENCE_STEP = 0.1  # in units
_SHAKE = 0.1  # in units, for the effect of all steps' shakes together
_FARTHEST_IN_FLOAT32 = 1e4  # in units: beyond it, a small step is lost to rounding


class Space:
    """`start`, `unit`, `low` and `high` are on the host. Gradients come from the adjoint sweep."""

    def __init__(self, search: Search, precision: str | None = None) -> None:
        self.search, self._point = search, search.point
        self._shapes = {name: self._point.buffers[name].shape for name in search.units}
        self.start, self.unit = self.flat(self._point.buffers), self.flat(search.units)
        self.low = self.flat({name: box[0] for name, box in search.bounds.items()}, -math.inf)
        self.high = self.flat({name: box[1] for name, box in search.bounds.items()}, math.inf)
        self.bounded = any(np.isfinite(end).any() for box in search.bounds.values() for end in box)
        self.start = self.clipped(self.start)
        chosen = precision or search.run.options.get("precision")
        self._use(chosen or "float32")
        if not (chosen or self._float32_suffices()):
            self._use("float64")

    def _use(self, precision: str) -> None:
        run = self.search.run
        self.precision, self.ops = precision, run.device.ops(precision)
        self._others = run.upload({n: v for n, v in self._point.buffers.items() if n not in self._shapes}, precision)

    def _float32_suffices(self) -> bool:
        run = self.search.run
        if not run.facts["random"] or (np.abs(self.start) > _FARTHEST_IN_FLOAT32 * self.unit).any():
            return False
        return self._agrees_with_float64(self.search.fresh(128))

    def _agrees_with_float64(self, paths: Paths) -> bool:
        to_numpy, exact = self.search.run.device.to_numpy, self.point(self.start).outputs(paths)["path cost"]
        found = self._launch(self.array(self.start), paths, 1)
        error = np.quantile(np.abs(to_numpy(found["path cost"]) - exact), 0.9)
        return bool(error < 1e-3 * exact.std() and 1e-20 < np.abs(to_numpy(self._gradient(found))).max() < 1e30)

    def array(self, values: Any) -> Tensor:
        return self.search.run.device.array(values, self.precision)

    def flat(self, values: Mapping[str, Any], default: float = 0.0) -> np.ndarray:
        vector = np.empty(sum(map(math.prod, self._shapes.values())))
        for name, view in self.split(vector).items():
            view[...] = values.get(name, default)
        return vector

    def split(self, vector: Tensor) -> dict[str, Tensor]:
        """Views of a vector, by buffer."""
        views, start = {}, 0
        for name, shape in self._shapes.items():
            views[name] = vector[start : start + math.prod(shape)].reshape(shape)
            start += math.prod(shape)
        return views

    def clipped(self, vector: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(vector, self.low), self.high) if self.bounded else vector

    def point(self, vector: np.ndarray) -> Rollouts:
        return changed(self._point, self.split(self.clipped(vector)))

    def sweep(self, vector: Tensor, paths: Paths) -> tuple[Tensor, Tensor]:
        """One iteration: the mean cost over some paths, and its gradient. Nothing here waits for the device."""
        sides = mirrored(self.search.run, paths)
        found = self._launch(vector, sides[0][0], len(sides))
        cost, gradient = found["path cost"].sum() / paths.count, self._gradient(found)
        gradient /= paths.count
        self.search.note(cost, paths)
        return cost, gradient

    def _launch(self, vector: Tensor, paths: Paths, sides: int) -> dict[str, Tensor]:
        """With two sides, the paths' mirror images run too."""
        inputs = self._others | self.split(vector)
        return self.search.run.launch("sweep", self.precision, paths, inputs, self._point.integers(sides=sides))

    def _gradient(self, found: Mapping[str, Tensor]) -> Tensor:
        return self.ops.concatenate([found[f"{name} gradient"].reshape(-1) for name in self._shapes])


class ShakenSpace(Space):
    """Gradients of the default policy from shaking its output, as `stdlib/finite/shaking.py` describes."""

    @functools.cached_property
    def _shake_sizes(self) -> Tensor:
        search, (low, high) = self.search, output_box(self._point)
        sizes = np.minimum(_SHAKE * math.sqrt(search.run.steps) * search.units[OFFSET], (high - low) / 10)
        # A shaken problem has another optimum, so shakes shrink as the steps do.
        return self.array(math.sqrt(search.fineness) * np.where(sizes > 0, sizes, 1))

    def _launch(self, vector: Tensor, paths: Paths, sides: int) -> dict[str, Tensor]:
        found = [self._launch_side(vector, paths, mirror) for mirror in (1, -1)[:sides]]
        return {name: sum(side[name] for side in found) for name in found[0]}

    def _launch_side(self, vector: Tensor, paths: Paths, mirror: int) -> dict[str, Tensor]:
        run, point = self.search.run, self._point
        inputs = self._others | self.split(vector) | {"shake sizes": self._shake_sizes}
        shaken = (point.integers(mirror=mirror, shake=shake) for shake in (1, -1))
        above, below = (run.launch("shaken", self.precision, paths, inputs, each) for each in shaken)
        inputs["cost gap"] = self.array(sum(above[name] - below[name] for name in ("path cost", "charges")) / 2)
        found = run.launch("score", self.precision, paths, inputs, point.integers(mirror=mirror))
        return found | {"path cost": (above["path cost"] + below["path cost"]) / 2}

    def _agrees_with_float64(self, paths: Paths) -> bool:
        exact = self.point(self.start).outputs(paths)["path cost"]
        single = self.point(self.start).outputs(paths, "float32")["path cost"]
        return bool(np.quantile(np.abs(single - exact), 0.75) < 1e-4 * exact.std())


class DifferenceSpace(Space):
    """Gradients by central differences on common random numbers, which see what a path's own slope misses."""

    def __init__(self, search: Search, precision: str | None = None) -> None:
        super().__init__(search, "float64")

    def sweep(self, vector: Tensor, paths: Paths) -> tuple[Tensor, Tensor]:
        here = self.search.run.device.to_numpy(vector)
        gradient, costs = np.zeros(here.size), []
        for n in range(here.size):
            step = _DIFFERENCE_STEP * self.unit[n] * (np.arange(here.size) == n)
            ends = [np.clip(here + sign * step, self.low, self.high) for sign in (1, -1)]
            above, below = (self.point(end).cost_samples(paths).mean() for end in ends)
            gradient[n] = (above - below) / (ends[0][n] - ends[1][n] or 1)
            costs += [above, below]
        self.search.spend(paths, here.size - 1)
        self.search.note(np.mean(costs), paths)
        return np.mean(costs), self.array(gradient)
