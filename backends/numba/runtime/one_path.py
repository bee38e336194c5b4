"""A kernel on one path at a time, with all the work of a launch done beforehand."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from ....stdlib.runtime.device import sized
from .machine import lane_count, native_count

if TYPE_CHECKING:
    from .cpu import CpuKernel


class OnePath(threading.local):
    """For a kernel in float64 from one vector of each path to another. Each thread has arrays of its own."""

    def __init__(
        self,
        kernel: CpuKernel,
        inputs: Mapping[str, np.ndarray],
        sizes: Mapping[str, int],
        size: int,
        aligned: Callable[[int], np.ndarray],
    ) -> None:
        signature, lanes = kernel.signature, lane_count("float64")
        (shape,) = signature.outputs.values()
        given, found = aligned(size * lanes), aligned(sized(shape, sizes)[0] * lanes)
        integers = [0 if name == "step" else sizes[name] for name in signature.integers]
        tiles, vectors = kernel.memory(*integers)
        arrays = [inputs[name].reshape(-1) for name in signature.inputs] + [given] * len(signature.path_inputs)
        scratch = [queue := np.zeros(1), aligned(tiles * lanes), aligned(vectors * native_count("float64"))]
        arguments = [*arrays, found, *scratch, 1, lanes, 1, lanes, 0, 0, 0, *integers]
        timed = signature.integers.index("step") - len(integers) if "step" in signature.integers else None
        self._parts = kernel.run, arguments, queue.data, timed, given[::lanes], found[::lanes]

    def __call__(self, step: int, vector: np.ndarray) -> np.ndarray:
        run, arguments, queue, timed, given, found = self._parts
        if timed is not None:
            arguments[timed] = step
        queue[0] = 0.0
        given[:] = vector
        run(*arguments)
        return found.copy()
