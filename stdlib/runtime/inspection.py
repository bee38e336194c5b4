"""Tests that a launch stays within its arrays. Kernels check no bounds, and a file may hold any shapes and sizes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .device import Device, Paths, Signature, Whole, sized
from .errors import SpecError
from .numpy_ops import Tensor

_LARGEST = 1 << 40  # of an integer, so that no product of two of them with a small number can wrap
_OPERATIONS: dict[str, Callable[..., int]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg")},
    "floordiv": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
}


class Inspected:
    """A device that tests each combination of shapes and integers the first time that it is launched with."""

    def __init__(self, device: Device) -> None:
        self._device, self._passed = device, set[tuple[Any, ...]]()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._device, name)

    def launch(
        self, kernel: str, precision: str, paths: Paths, inputs: Mapping[str, Tensor], sizes: Mapping[str, int]
    ) -> dict[str, Tensor]:
        signature = self._device.signature(kernel)
        shapes = [getattr(inputs.get(name), "shape", None) for name in signature.inputs + signature.path_inputs]
        if (key := (kernel, *shapes, *map(sizes.get, signature.integers))) not in self._passed:
            require_fit(signature, inputs, sizes)
            self._passed.add(key)
        return self._device.launch(kernel, precision, paths, inputs, sizes)


def require_fit(signature: Signature, inputs: Mapping[str, Tensor], sizes: Mapping[str, Any]) -> None:
    if misfit := next(_misfits(signature, inputs, sizes), None):
        raise SpecError(f"this result does not fit its spec, so its file is damaged or has been edited: {misfit}")


def _misfits(signature: Signature, inputs: Mapping[str, Tensor], sizes: Mapping[str, Any]) -> Iterator[str]:
    """Only the first is of use: each test counts on those before it."""
    yield from (f"it has no {name!r}" for name in signature.inputs + signature.path_inputs if name not in inputs)
    every = (*signature.shapes.values(), *signature.outputs.values(), *signature.sums.values())
    extents = {size for shape in every for size in shape}
    for name in signature.integers:
        value = sizes.get(name)
        if not isinstance(value, int | np.integer) or not (0 if name in extents else -_LARGEST) <= value < _LARGEST:
            yield f"{name!r} is {value!r:.40}"
    integers = {name: int(sizes[name]) for name in signature.integers}
    for loops, read, bounds in signature.reaches:
        if not (corners := _corners(loops, integers)):
            continue
        for name in read:
            found, wanted = tuple(inputs[name].shape), sized(signature.shapes[name], integers)
            if not _holds(found[:-1] if name in signature.path_inputs else found, wanted):
                yield f"{name!r} has shape {found}, where {wanted} is needed"
        for name, index, size in bounds:
            for corner in corners:
                if not 0 <= (place := _value(index, corner)) < (length := _value(size, corner)):
                    yield f"{name!r} has {length} entries, and entry {place} is needed"


def _holds(found: tuple[int, ...], wanted: tuple[int, ...]) -> bool:
    """Kernels see an array by its elements alone, and may leave its last rows unread."""
    alike = len(found) != len(wanted) or found[1:] == wanted[1:] or 0 in wanted
    return alike and math.prod(found) >= math.prod(wanted)


def _corners(loops: Sequence[tuple[str, Whole]], integers: dict[str, int]) -> list[dict[str, int]]:
    """The integers in the first and last turn of each loop, where indices are at their extremes."""
    corners = [integers]
    for counter, count in loops:
        turns = [(corner, _value(count, corner)) for corner in corners]
        corners = [corner | {counter: n} for corner, count in turns if count > 0 for n in {0, count - 1}]
    return corners


def _value(whole: Whole, integers: Mapping[str, int]) -> int:
    if isinstance(whole, tuple):
        return _OPERATIONS[whole[0]](*(_value(operand, integers) for operand in whole[1:]))
    return integers[whole] if isinstance(whole, str) else whole
