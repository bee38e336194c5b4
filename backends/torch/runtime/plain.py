"""Launches kernels as tensor operations on the CPU, a chunk of paths at a time."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import torch

from ....stdlib.runtime.device import Paths, sized
from .opening import TorchKernel
from .philox import Chunk
from .tensors import TensorDevice
from .torch_ops import Tensor

_TENSOR_BYTES = 1 << 19  # a few tensors fit the processor's cache
_KEPT_BYTES = 1 << 28
_FEWEST_PATHS, _MOST_PATHS = 256, 1 << 14


class Plain(TensorDevice):
    def __init__(self, kernels: Mapping[str, TorchKernel]) -> None:
        super().__init__(torch.device("cpu"))
        self._kernels = kernels

    def launch(
        self, kernel: str, precision: str, paths: Paths, inputs: Mapping[str, Tensor], sizes: Mapping[str, int]
    ) -> dict[str, Tensor]:
        try:
            return self._launch(self._kernels[kernel], precision, paths, inputs, sizes)
        except RuntimeError as error:
            if "DefaultCPUAllocator" in str(error):  # torch has no class of its own for this
                raise MemoryError("torch could not allocate a tensor") from None
            raise

    def _launch(
        self, kernel: TorchKernel, precision: str, paths: Paths, inputs: Mapping[str, Tensor], sizes: Mapping[str, int]
    ) -> dict[str, Tensor]:
        xp, signature = self.ops(precision), kernel.signature
        sizes = {name: int(sizes[name]) for name in signature.integers}
        outputs = {name: xp.empty((*sized(shape, sizes), paths.count)) for name, shape in signature.outputs.items()}
        sums = {name: xp.zeros(sized(shape, sizes)) for name, shape in signature.sums.items()}
        kept, widest = (max(1, count) * xp.dtype.itemsize for count in kernel.memory(sizes))
        most = min(max(_TENSOR_BYTES // widest, _FEWEST_PATHS), _MOST_PATHS, max(1, _KEPT_BYTES // (kept + 8 * widest)))
        own = {name: self.on_paths(inputs[name], precision, paths.count) for name in signature.path_inputs}
        chunks = -(-paths.count // most)
        with torch.inference_mode():
            for n in range(chunks):
                begin, end = paths.count * n // chunks, paths.count * (n + 1) // chunks
                read = {**inputs, **{name: each[..., begin:end] for name, each in own.items()}}
                written = sums | {name: output[..., begin:end] for name, output in outputs.items()}
                chunk = Chunk(replace(paths, count=end - begin, first=paths.first + begin), xp.dtype)
                kernel.run(xp, read, written, sizes, chunk)
        return outputs | sums
