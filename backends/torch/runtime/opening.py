"""Finds the device that a call asks for. torch is imported only then, so that its absence can be explained."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ....stdlib.runtime.device import Device, Signature
from ....stdlib.runtime.errors import SolveError, SpecError


@dataclass(frozen=True)
class TorchKernel:
    run: Callable[..., None]
    memory: Callable[[Mapping[str, int]], tuple[int, int]]
    signature: Signature


def open_torch(kernels: Mapping[str, TorchKernel], name: Any) -> Device:
    try:
        importlib.import_module("torch")
    except ImportError:
        raise SolveError("the torch back end needs torch; run pip install torch, or use the numba back end") from None
    if name is not None and str(name) != "cpu":
        raise SpecError(f"there is no device called {name!r}; choose cpu")
    from .plain import Plain

    return Plain(kernels)
