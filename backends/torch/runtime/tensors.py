"""What the CPU and a GPU have in common: arrays that are torch's tensors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from ....stdlib.runtime.device import Signature
from .opening import TorchKernel
from .torch_ops import Ops, Tensor


class TensorDevice:
    _kernels: Mapping[str, TorchKernel]

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._ops = {precision: Ops(precision, device) for precision in ("float32", "float64")}

    def signature(self, kernel: str) -> Signature:
        return self._kernels[kernel].signature

    def ops(self, precision: str) -> Ops:
        return self._ops[precision]

    def array(self, values: Any, precision: str) -> Tensor:
        if not isinstance(values, torch.Tensor):
            # A copy, since torch takes no array that is read-only or that runs backwards.
            values = torch.from_numpy(np.array(values, precision, order="C"))
        # Only a copy to a GPU may run ahead of the host.
        moved = values.detach().to(self.device, self._ops[precision].dtype, non_blocking=self.device.type == "cuda")
        return moved.contiguous()

    def on_paths(self, values: Tensor, precision: str, count: int) -> Tensor:
        """An input with exactly one column a path. Like other back ends, it repeats the last if there are too few."""
        array = self.array(values, precision)
        if array.shape[-1] == count:
            return array
        return array.index_select(-1, self.ops(precision).arange(count).clamp_(max=array.shape[-1] - 1))

    def to_numpy(self, values: Any) -> np.ndarray:
        if isinstance(values, torch.Tensor):
            if values.is_complex():
                raise TypeError("a complex tensor")
            return values.detach().cpu().double().numpy()
        if isinstance(values, list | tuple):
            values = [each if isinstance(each, float | int) else self.to_numpy(each) for each in values]
        return np.asarray(values, dtype=np.float64)

    def like(self, values: np.ndarray, model: Any) -> Any:
        if not isinstance(model, torch.Tensor):
            return values
        tensor = torch.from_numpy(np.array(values, order="C"))
        keeps_type = tensor.is_complex() or not model.is_floating_point()
        return tensor.to(model.device, tensor.dtype if keeps_type else model.dtype)
