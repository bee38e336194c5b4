"""Clouds of particles on the device, with their moments on the host."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..numpy_ops import Tensor
from .world import World, columns

Outputs = dict[str, Tensor]
# A variance below this share of the squared distance from the centre has lost too many digits.
_CANCELLED = {"float32": 1e-2, "float64": 1e-6}


class Cloud(NamedTuple):
    """The moments are each replica's, of the states followed by the innovations of the observation at `step`."""

    step: int
    outputs: Outputs  # of the kernel that made it
    mean: np.ndarray
    spread: np.ndarray

    @property
    def states(self) -> Tensor:
        """(replicas, d, n)"""
        return self.outputs["new cloud"]


class Mover:
    """Launches one of the filter's kernels."""

    def __init__(self, world: World, kernel: str, use: int, replicas: int, count: int) -> None:
        self._world, self._kernel, self._use, self._replicas, self._count = world, kernel, use, replicas, count
        self._whiteners, self._readings = world.upload(world.whiteners), world.upload(world.increments / world.run.dt)

    def zeros(self, *shape: int) -> Tensor:
        """An input with this shape for each replica. A last size of 1 serves any number of particles."""
        return self._world.upload(np.zeros((self._replicas, *shape)))

    def start(self, inputs: Mapping[str, Tensor]) -> Cloud:
        size = self._world.size
        return self._measured(self.zeros(size, 1), np.zeros((self._replicas, size)), inputs, 0, 1, 0)

    def move(self, cloud: Cloud, inputs: Mapping[str, Tensor], advances: bool) -> Cloud:
        return self._measured(cloud.states, cloud.mean[:, : self._world.size], inputs, cloud.step, 0, int(advances))

    def probe(self, cloud: Cloud, inputs: Mapping[str, Tensor]) -> Outputs:
        """A move within a step, whose moments are not wanted."""
        return self._launch(cloud.states, cloud.mean[:, : self._world.size], inputs, cloud.step, 0, 0)

    def _launch(
        self, states: Tensor, centre: np.ndarray, inputs: Mapping[str, Tensor], step: int, starts: int, advances: int
    ) -> Outputs:
        world, time = self._world, step + advances
        sensed, sizes = min(time, world.steps - 1), world.sizes(step)
        sizes |= {"replicas": self._replicas, "sensed step": sensed, "starts": starts, "advances": advances}
        given = {**inputs, "cloud": states, "centre": world.upload(centre), "reading": self._readings[sensed]}
        given["whitener"] = self._whiteners[min(sensed, len(self._whiteners) - 1)]
        return world.run.launch(self._kernel, world.precision, world.paths(self._count, self._use, time), given, sizes)

    def _measured(
        self, states: Tensor, centre: np.ndarray, inputs: Mapping[str, Tensor], step: int, starts: int, advances: int
    ) -> Cloud:
        world, time, d = self._world, step + advances, self._world.size
        for _ in range(2):
            outputs = self._launch(states, centre, inputs, step, starts, advances)
            sums = world.run.device.to_numpy(outputs["moments"])
            moments = sums[:, 1:] / sums[:, :1, :1]
            mean, squares = moments[..., 0].copy(), moments[..., :1] * moments[:, None, :, 0]
            spread = moments[..., 1:] - squares
            # The dot product is the quickest test, but it can overflow by itself.
            needed = spread if time < world.steps else spread[:, :d, :d]
            if not (math.isfinite(np.vdot(needed, needed)) or np.isfinite(needed).all()):
                raise world.failure(columns(world.run.device.to_numpy(outputs["new cloud"])), time)
            mean[:, :d] += centre
            if not np.count_nonzero((spread < _CANCELLED[world.precision] * squares).diagonal(0, 1, 2)[:, :d]):
                break
            centre = mean[:, :d]
        return Cloud(time, outputs, mean, spread)
