"""What a driver may ask of a back end."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from .numpy_ops import Tensor

Shape = tuple[int | str, ...]  # a string names a run-time integer
Whole = int | str | tuple[Any, ...]  # a number, the name of an integer, or an operation such as ("add", "step", 1)
# Within some loops, each a counter and a count: the inputs that are read, and each array, index and size to compare.
Reach = tuple[tuple[tuple[str, Whole], ...], tuple[str, ...], tuple[tuple[str, Whole, int | str], ...]]


@dataclass(frozen=True)
class Signature:
    """What a kernel takes and gives, by name."""

    inputs: tuple[str, ...]
    path_inputs: tuple[str, ...]  # with a last dimension over paths, as outputs have
    integers: tuple[str, ...]
    outputs: dict[str, Shape]
    sums: dict[str, Shape]
    shapes: dict[str, Shape] = field(default_factory=dict)  # of the inputs, and of locals whose sizes vary
    reaches: tuple[Reach, ...] = ()


@dataclass(frozen=True)
class Paths:
    """Which paths to run. Their random numbers follow from the seed, the sweep and each path's own number."""

    count: int
    seed: int
    sweep: int
    first: int = 0


class Device(Protocol):
    """One solve's access to a processor. Its result keeps it, so several threads may launch at once."""

    def ops(self, precision: str) -> Any:
        """The operations of `numpy_ops` on this device's arrays."""

    def array(self, values: Any, precision: str) -> Tensor:
        """A contiguous array on the device. It may share memory with `values`."""

    def to_numpy(self, values: Any) -> np.ndarray:
        """An array of this device, or anything that numpy accepts, as float64 on the host."""

    def like(self, values: np.ndarray, model: Any) -> Any:
        """`values` as the kind of array that a caller passed in `model`."""

    def signature(self, kernel: str) -> Signature:
        """What a kernel takes and gives."""

    def launch(
        self, kernel: str, precision: str, paths: Paths, inputs: Mapping[str, Tensor], sizes: Mapping[str, int]
    ) -> dict[str, Tensor]:
        """Runs a kernel on inputs made by `array`, and returns its outputs and its sums over the paths."""


def sized(shape: Shape, integers: Mapping[str, Any]) -> tuple[int, ...]:
    return tuple(integers[size] if isinstance(size, str) else size for size in shape)
