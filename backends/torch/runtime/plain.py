"""Launches kernels as tensor operations on the CPU, a chunk of paths at a time.

Chunks do not depend on the number of threads, and their sums are added in order, so neither does the result.
"""

from __future__ import annotations

import functools
import math
import os
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import torch

from ....stdlib.runtime.device import Paths, sized
from ....stdlib.runtime.memory import require_room
from .opening import TorchKernel
from .philox import Chunk
from .tensors import TensorDevice
from .torch_ops import Tensor

_TENSOR_BYTES = 1 << 19  # a few tensors fit the processor's cache
_KEPT_BYTES = 1 << 28
_FEWEST_PATHS, _MOST_PATHS = 256, 1 << 14
_MOST_THREADS = 4  # more would only wait for the interpreter's lock
_starting = threading.Lock()


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Threads in which torch starts no more threads. One pool a process, because threads do not survive a fork.

    On tensors this small torch's own threads gain nothing, and on a busy machine they spin for most of the time.
    """
    # Once glibc has seen a block this large freed, it keeps smaller ones, and tapes cost no more page faults.
    torch.empty(31 << 20, dtype=torch.uint8, device="cpu")
    usual = torch.get_num_threads()
    count = min(usual, _MOST_THREADS)
    pool, all_started = ThreadPoolExecutor(count, thread_name_prefix="ctlc"), threading.Barrier(count)

    def work_alone(_: int) -> None:
        torch.get_num_threads()  # a thread's first call applies the default
        torch.set_num_threads(1)
        all_started.wait()

    list(pool.map(work_alone, range(count)))
    torch.set_num_threads(usual)  # the setting is each thread's own, but also the default for later threads
    return pool


class Plain(TensorDevice):
    def __init__(self, kernels: Mapping[str, TorchKernel]) -> None:
        super().__init__(torch.device("cpu"))
        self._kernels = kernels

    def launch(
        self, kernel: str, precision: str, paths: Paths, inputs: Mapping[str, Tensor], sizes: Mapping[str, int]
    ) -> dict[str, Tensor]:
        abandoned = threading.Event()
        try:
            return self._launch(self._kernels[kernel], precision, paths, inputs, sizes, abandoned)
        except RuntimeError as error:
            if "DefaultCPUAllocator" in str(error):  # torch has no class of its own for this
                raise MemoryError("torch could not allocate a tensor") from None
            raise
        finally:
            abandoned.set()

    def _launch(
        self,
        kernel: TorchKernel,
        precision: str,
        paths: Paths,
        inputs: Mapping[str, Tensor],
        sizes: Mapping[str, int],
        abandoned: threading.Event,
    ) -> dict[str, Tensor]:
        xp, signature = self.ops(precision), kernel.signature
        sizes = {name: int(sizes[name]) for name in signature.integers}
        width = sum(math.prod(sized(shape, sizes)) for shape in signature.outputs.values())
        require_room(paths.count * width + sum(kernel.memory(sizes)), precision)
        own = {name: self.on_paths(inputs[name], precision, paths.count) for name in signature.path_inputs}
        outputs = {name: xp.empty((*sized(shape, sizes), paths.count)) for name, shape in signature.outputs.items()}
        kept, widest = (max(1, count) * xp.dtype.itemsize for count in kernel.memory(sizes))
        most = min(max(_TENSOR_BYTES // widest, _FEWEST_PATHS), _MOST_PATHS, max(1, _KEPT_BYTES // (kept + 8 * widest)))
        chunks = -(-paths.count // most)

        def run(n: int) -> dict[str, Tensor]:
            begin, end = paths.count * n // chunks, paths.count * (n + 1) // chunks
            sums = {name: xp.zeros(sized(shape, sizes)) for name, shape in signature.sums.items()}
            read = {**inputs, **{name: each[..., begin:end] for name, each in own.items()}}
            written = sums | {name: output[..., begin:end] for name, output in outputs.items()}
            chunk = Chunk(replace(paths, count=end - begin, first=paths.first + begin), xp.dtype, abandoned)
            with torch.inference_mode():  # for speed; tensors made inside could not be changed by a driver
                kernel.run(xp, read, written, sizes, chunk)
            return sums

        with _starting:
            pool = _pool(os.getpid())
        return outputs | functools.reduce(_added, pool.map(run, range(chunks)))


def _added(totals: dict[str, Tensor], sums: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: total.add_(sums[name]) for name, total in totals.items()}
