"""A stage of the preconditioned flow: Adam's steps, which with entropy become underdamped Langevin steps.

All of it runs on the device, and never waits for it.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ..numpy_ops import Tensor
from .heat import Heat
from .space import Space

_MOMENTUM = 0.9
_MEMORY = 0.98  # of the mean square of the gradient
_BLOCK_BYTES = 1 << 17
_WARM_UP = 8  # iterations over which the steps grow to their full length


@dataclass(frozen=True)
class Stage:
    last: np.ndarray
    average: np.ndarray  # of the iterates, the later ones counting more


def within_bounds(space: Space, vector: Tensor, low: Tensor, high: Tensor, reflects: Tensor | None) -> Tensor:
    """Entries are stopped at a bound, or reflected in it where `reflects` is 1, so that no particles pile up there."""
    stopped = space.ops.minimum(space.ops.maximum(vector, low), high)
    return (
        stopped if reflects is None else within_bounds(space, stopped + reflects * (stopped - vector), low, high, None)
    )


def run_stage(space: Space, rate: float, count: int, iterations: int, heat: Heat | None, frozen: bool = False) -> Stage:
    """With `frozen`, the preconditioner stops adapting after the first steps, which leaves the Gibbs law invariant."""
    search, steps = space.search, _HeatedSteps(space, heat, frozen) if heat else _Steps(space)
    for n in range(1, iterations + 1):
        steps.take(space.sweep(steps.vector, search.fresh(count))[1], rate, n)
        if search.run.watch.stopping():
            break
    to_numpy = search.run.device.to_numpy
    last = space.start + to_numpy(steps.vector - space.array(space.start))
    return Stage(last, last + to_numpy(steps.lead / (n * (n + 1))))


def _blocks(vector: Tensor) -> list[slice]:
    """On the host, parts small enough to stay in the cache. Elsewhere each operation has a cost of its own."""
    length = _BLOCK_BYTES // vector.itemsize if isinstance(vector, np.ndarray) else len(vector)
    return [slice(start, start + length) for start in range(0, len(vector), length)]


class _Steps:
    """Arrays are changed in place: with many weights, a step takes as long as they take to move through memory."""

    def __init__(self, space: Space, temperature: float = 0.0) -> None:
        self.space, self.xp = space, space.ops
        # Gradients are taken in units and relative to a typical cost, so that their squares fit float32.
        self.scale = float(space.search.moderate_change() + temperature)
        self.vector, self.unit = space.array(space.start.copy()), space.array(space.unit)
        self.box = (space.array(space.low), space.array(space.high)) if space.bounded else None
        # After n steps, `lead` is n (n + 1) times the way from the last iterate back to their weighted average.
        self.momentum, self.square, self.lead = (
            space.array(np.zeros(space.start.size, space.precision)) for _ in range(3)
        )

    def take(self, gradient: Tensor, rate: float, n: int) -> None:
        for part in _blocks(gradient):
            slope = self.measured(gradient[part], part, n)
            size = self.xp.sqrt(self.square[part])
            size += 1e-15
            fall = self.smoothed(slope, part) / size
            fall *= rate * min(1, n / _WARM_UP)
            fall *= self.unit[part]
            if self.box:
                low, high = (end[part] for end in self.box)
                self.move_to(within_bounds(self.space, self.vector[part] - fall, low, high, None), part, n)
            else:
                self.vector[part] -= fall
                fall *= n * (n - 1)
                self.lead[part] += fall

    def measured(self, gradient: Tensor, part: slice, n: int) -> Tensor:
        """The gradient in units. Its mean square is brought up to date."""
        square = self.square[part]
        gradient *= self.unit[part]
        gradient *= 1 / self.scale
        squared = gradient * gradient
        # One path that is not finite spoils a gradient, but must not spoil the search. Only the host can look first.
        if not (isinstance(squared, np.ndarray) and squared.max() < math.inf):
            usable = squared < math.inf
            gradient, squared = self.xp.where(usable, gradient, 0.0), self.xp.where(usable, squared, square)
        squared -= square
        squared *= (1 - _MEMORY) / (1 - _MEMORY**n)
        square += squared
        return gradient

    def smoothed(self, slope: Tensor, part: slice) -> Tensor:
        """The momentum, brought up to date. The slope is overwritten."""
        momentum = self.momentum[part]
        slope -= momentum
        slope *= 1 - _MOMENTUM
        momentum += slope
        return momentum

    def move_to(self, place: Tensor, part: slice, n: int) -> None:
        self.lead[part] += (self.vector[part] - place) * (n * (n - 1))
        self.vector[part] = place


class _HeatedSteps(_Steps):
    def __init__(self, space: Space, heat: Heat, frozen: bool) -> None:
        heated = space.flat(heat.temperatures)
        super().__init__(space, heated.sum() / max(1, np.count_nonzero(heated)))
        self.temperature, self.warmth, self.reflects = map(space.array, (heated, heated / self.scale, heated > 0))
        self.heat, self.frozen, self.noise = heat, frozen, heat.noise(space)
        self.mobility: Tensor = None

    def take(self, gradient: Tensor, rate: float, n: int) -> None:
        space, xp, whole = self.space, self.xp, slice(None)
        self.heat.pull(space, self.vector, gradient, self.temperature)
        slope = self.measured(gradient, whole, n)
        size = xp.sqrt(_shared_by_particles(space, self.square, self.warmth, self.heat)) + 1e-15
        if self.frozen and n > 2 * _WARM_UP:
            self.mobility = xp.minimum(self.mobility, 4 * rate / size)  # it yields only to an instability
        else:
            self.mobility = (rate * min(1, n / _WARM_UP)) / size
        # The mean of two successive draws makes a Gaussian's variance exact at any stable step.
        earlier, self.noise = self.noise, self.heat.noise(space)
        slope += xp.sqrt(self.warmth / (2 * self.mobility)) * (self.noise + earlier)
        place = inside = self.vector - self.unit * self.mobility * self.smoothed(slope, whole)
        if self.box:
            inside = within_bounds(space, place, *self.box, self.reflects)
            self.momentum = xp.where((inside != place) & (self.reflects > 0), -self.momentum, self.momentum)
        self.move_to(inside, whole, n)


def _shared_by_particles(space: Space, square: Tensor, warmth: Tensor, heat: Heat) -> Tensor:
    """A particle whose step depended on its own place would drift to where steps are short."""
    shared = square + warmth * warmth / 4
    for name, view in space.split(shared).items():
        if name in heat.names:
            view[...] = view.mean(1)[:, None]
    return shared
