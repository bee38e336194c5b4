"""Launches fused kernels on torch's tensors and current stream. Nothing here waits for the device.

A block runs tile after tile of paths in scratch memory of its own, so fewer blocks need less memory. Their number
follows from the card and the sizes, and each has its own sums, so one seed gives the same bits each time.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from ....stdlib.runtime.device import Paths, sized
from ....stdlib.runtime.errors import SolveError
from .driver import THREADS, Function
from .nvrtc import compiled
from .opening import TorchKernel
from .tensors import TensorDevice
from .torch_ops import Tensor

_SHARE_OF_MEMORY = 1 / 4
_MOST_BLOCKS = 8192  # several times what a card runs at once


@functools.cache
def _function(file: Path, precision: str, device: int, capability: int) -> Function:
    return Function(compiled(file, precision, capability), f"{file.stem}_kernel", device)


class Cuda(TensorDevice):
    def __init__(self, kernels: Mapping[str, TorchKernel], folder: Path, device: torch.device) -> None:
        super().__init__(device)
        self._kernels, self._folder = kernels, folder
        self._card = torch.cuda.get_device_properties(device)

    def array(self, values: Any, precision: str) -> Tensor:
        with self._within_memory():
            return super().array(values, precision)

    def launch(
        self, kernel: str, precision: str, paths: Paths, inputs: Mapping[str, Tensor], sizes: Mapping[str, int]
    ) -> dict[str, Tensor]:
        xp, signature = self.ops(precision), self._kernels[kernel].signature
        shapes = {name: sized(shape, sizes) for name, shape in signature.sums.items()}
        lengths = [math.prod(shape) for shape in shapes.values()]
        kept = sum(math.prod(sized(shape, sizes)) for shape in self._kernels[kernel].cuda_scratch)
        with self._within_memory():
            capability = 10 * self._card.major + self._card.minor
            function = _function(self._folder / f"{kernel}.cu", precision, self.device.index, capability)
            arrays = [self.array(inputs[name], precision) for name in signature.inputs]
            arrays += [self.on_paths(inputs[name], precision, paths.count) for name in signature.path_inputs]
            outputs = {name: xp.empty((*sized(s, sizes), paths.count)) for name, s in signature.outputs.items()}
            scratch, totals = self._workspace(precision, -(-paths.count // THREADS), kept * THREADS, sum(lengths))
            addresses = [tensor.data_ptr() for tensor in (*arrays, *outputs.values(), scratch, totals)]
            numbers = [paths.count, paths.first, paths.seed, paths.sweep, *(sizes[name] for name in signature.integers)]
            # torch hands freed memory only to later work on the same stream, so the kernel outlives no tensor.
            stream = torch.cuda.current_stream(self.device).cuda_stream
            function.launch(len(totals), stream, [*addresses, *map(int, numbers)])
            sums = totals.sum(0).split(lengths) if lengths else ()
        return outputs | {name: each.view(shape) for (name, shape), each in zip(shapes.items(), sums, strict=True)}

    def _workspace(self, precision: str, tiles: int, kept: int, summed: int) -> tuple[Tensor, Tensor]:
        """Scratch memory and zeroed totals, with a row for each block: as many as there is room for."""
        xp = self.ops(precision)
        affordable = int(self._card.total_memory * _SHARE_OF_MEMORY) // max(1, (kept + summed) * xp.dtype.itemsize)
        blocks = max(1, min(tiles, affordable, _MOST_BLOCKS))
        while True:
            try:
                return xp.empty((blocks, kept)), xp.zeros((blocks, summed))
            except torch.OutOfMemoryError:
                if blocks == 1:
                    raise
                blocks //= 2

    @contextlib.contextmanager
    def _within_memory(self) -> Iterator[None]:
        try:
            yield
        except (torch.OutOfMemoryError, MemoryError):
            remedy = "free some, use fewer steps, particles or paths, or choose the device cpu"
            raise SolveError(f"the GPU has too little free memory for this run; {remedy}") from None
