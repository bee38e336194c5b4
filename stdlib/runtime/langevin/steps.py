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
    search, xp = space.search, space.ops
    heated = space.flat(heat.temperatures if heat else {})
    # Gradients are taken in units and relative to a typical cost, so that their squares fit float32.
    scale = search.moderate_change() + heated.sum() / max(1, np.count_nonzero(heated))
    start, low, high, unit, to_units = map(
        space.array, (space.start, space.low, space.high, space.unit, space.unit / scale)
    )
    temperature, warmth, reflects = map(space.array, (heated, heated / scale, heated > 0))
    bounded = np.isfinite(space.low).any() or np.isfinite(space.high).any()
    vector, (momentum, square, mobility, moved) = start, (space.array(np.zeros(space.start.size)) for _ in range(4))
    earlier_noise = heat.noise(space) if heat else None
    for n in range(1, iterations + 1):
        _, gradient = space.sweep(vector, search.fresh(count))
        if heat:
            heat.pull(space, vector, gradient, temperature)
        gradient *= to_units
        squared = gradient * gradient
        usable = squared < math.inf  # one path that is not finite spoils a gradient, but must not spoil the search
        gradient = xp.where(usable, gradient, 0.0)
        square += (xp.where(usable, squared, square) - square) * ((1 - _MEMORY) / (1 - _MEMORY**n))
        size = xp.sqrt(_shared_by_particles(space, square, warmth, heat) if heat else square)
        size += 1e-15
        if heat and frozen and n > 2 * _WARM_UP:
            mobility = xp.minimum(mobility, 4 * rate / size)  # it yields only to an instability
        else:
            mobility = (rate * min(1, n / _WARM_UP)) / size
        if heat:
            # The mean of two successive draws makes a Gaussian's variance exact at any stable step.
            noise = heat.noise(space)
            gradient += xp.sqrt(warmth / (2 * mobility)) * (noise + earlier_noise)
            earlier_noise = noise
        gradient -= momentum
        momentum += (1 - _MOMENTUM) * gradient
        vector = vector - unit * mobility * momentum
        if bounded:
            inside = within_bounds(space, vector, low, high, reflects if heat else None)
            momentum = xp.where((inside != vector) & (reflects > 0), -momentum, momentum) if heat else momentum
            vector = inside
        moved += (vector - start) * (2 * n / (iterations * (iterations + 1)))
        if search.run.watch.stopping():
            moved *= iterations * (iterations + 1) / (n * (n + 1))
            break
    to_numpy = search.run.device.to_numpy
    return Stage(space.start + to_numpy(vector - start), space.start + to_numpy(moved))


def _shared_by_particles(space: Space, square: Tensor, warmth: Tensor, heat: Heat) -> Tensor:
    """A particle whose step depended on its own place would drift to where steps are short."""
    shared = square + warmth * warmth / 4
    for name, view in space.split(shared).items():
        if name in heat.names:
            view[...] = view.mean(1)[:, None]
    return shared
