"""Finds the device that a call asks for. torch is imported only then, so that its absence can be explained."""

from __future__ import annotations

import importlib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ....stdlib.runtime.device import Device, Shape, Signature
from ....stdlib.runtime.errors import SolveError, SpecError

NEEDS_BINDINGS = 'a CUDA device needs the CUDA bindings and NVRTC; run pip install "cuda-bindings[all]"'


@dataclass(frozen=True)
class TorchKernel:
    run: Callable[..., None]
    memory: Callable[[Mapping[str, int]], tuple[int, int]]
    cuda_scratch: list[Shape]  # the arrays that each path keeps in device memory
    signature: Signature


def open_torch(kernels: Mapping[str, TorchKernel], file: str, name: Any) -> Device:
    """`name` is None for the CPU, a text such as "cuda:1", or a `torch.device`. The `.cu` files are beside `file`."""
    parsed = re.fullmatch(r"(cpu|cuda)(?::([0-9]{1,4}))?", "cpu" if name is None else str(name))
    if not parsed:
        raise SpecError(f"there is no device called {name!r}; choose cpu, cuda, or one such as cuda:1")
    try:
        torch = importlib.import_module("torch")
    except ImportError:
        raise SolveError("the torch back end needs torch; run pip install torch, or use the numba back end") from None
    if parsed[1] == "cpu":
        from .plain import Plain

        return Plain(kernels)
    if torch.version.cuda is None:
        raise SolveError("this build of torch has no CUDA; install one that has, or choose the device cpu")
    if not torch.cuda.is_available():
        raise SolveError("there is no CUDA device; check the driver with nvidia-smi, or choose the device cpu")
    number, count = int(parsed[2] or torch.cuda.current_device()), torch.cuda.device_count()
    if number >= count:
        raise SolveError(f"there is no device cuda:{number}; choose a number below {count}")
    try:
        importlib.import_module("cuda.bindings.driver")
    except ImportError:
        raise SolveError(NEEDS_BINDINGS) from None
    from .cuda import Cuda

    return Cuda(kernels, Path(file).parent, torch.device("cuda", number))
