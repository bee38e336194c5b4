"""Shares each launch's paths among the processes of `torch.distributed`.

Every process runs the same driver on the same results, so they all take the same decisions with no further word.
A path's random numbers follow from its own number, so the answer is that of one process, to rounding.
"""

from __future__ import annotations

import contextlib
import importlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from .device import Device, Paths
from .errors import SolveError, SpecError
from .numpy_ops import Tensor

_SMALLEST_SHARE = 64  # paths; below it, each process runs the whole launch


@contextlib.contextmanager
def sharded(device: Device) -> Iterator[Any]:
    """A device that shares its launches until the block ends, so that a result's functions need no other process."""
    try:
        torch = importlib.import_module("torch")
    except ImportError:
        raise SolveError("several processes need torch; run pip install torch") from None
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        raise SpecError("distributed=True needs a process group; call torch.distributed.init_process_group first")
    shared = _Sharded(device, torch)
    try:
        yield shared
    finally:
        shared.processes = 1


class _Sharded:
    def __init__(self, device: Device, torch: Any) -> None:
        self._device, self._torch = device, torch
        self._rank, self.processes = torch.distributed.get_rank(), torch.distributed.get_world_size()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._device, name)

    def launch(
        self, kernel: str, precision: str, paths: Paths, inputs: Mapping[str, Tensor], sizes: Mapping[str, int]
    ) -> dict[str, Tensor]:
        if self.processes == 1 or paths.count < _SMALLEST_SHARE * self.processes:
            return self._device.launch(kernel, precision, paths, inputs, sizes)
        signature = self._device.signature(kernel)
        edges = [paths.count * rank // self.processes for rank in range(self.processes + 1)]
        start, end = edges[self._rank : self._rank + 2]
        # An input with fewer columns than paths repeats its last one.
        own = {name: inputs[name][..., min(start, inputs[name].shape[-1] - 1) : end] for name in signature.path_inputs}
        share = replace(paths, count=end - start, first=paths.first + start)
        found = self._device.launch(kernel, precision, share, {**inputs, **own}, sizes)
        try:
            whole = self._added({name: found[name] for name in signature.sums})
            whole |= self._joined({name: found[name] for name in signature.outputs}, edges)
        except RuntimeError as error:  # torch's own errors of communication are all of this kind
            raise SolveError(f"another process of this run has ended or cannot be reached ({error!s:.200})") from None
        return {name: self._device.array(values, precision) for name, values in whole.items()}

    def _added(self, sums: Mapping[str, Tensor]) -> dict[str, Tensor]:
        if not sums:
            return {}
        flat = self._torch.cat([self._torch.as_tensor(values).reshape(-1) for values in sums.values()])
        self._torch.distributed.all_reduce(flat)
        parts = flat.split([math.prod(values.shape) for values in sums.values()])
        return {name: part.reshape(sums[name].shape) for name, part in zip(sums, parts, strict=True)}

    def _joined(self, outputs: Mapping[str, Tensor], edges: list[int]) -> dict[str, Tensor]:
        torch, counts = self._torch, [end - start for start, end in zip(edges, edges[1:], strict=False)]
        if not outputs:
            return {}
        rows = [math.prod(values.shape[:-1]) for values in outputs.values()]
        own = torch.cat([torch.as_tensor(each).reshape(-1, counts[self._rank]) for each in outputs.values()])
        padded = torch.nn.functional.pad(own, (0, max(counts) - own.shape[1])).contiguous()
        shares = [torch.empty_like(padded) for _ in counts]
        torch.distributed.all_gather(shares, padded)
        parts = torch.cat([share[:, :count] for share, count in zip(shares, counts, strict=True)], dim=1).split(rows)
        return {
            name: part.reshape(*outputs[name].shape[:-1], edges[-1]) for name, part in zip(outputs, parts, strict=True)
        }
