"""Joins the other processes when `torchrun` has started several."""

from __future__ import annotations

import contextlib
import importlib
import os
from collections.abc import Iterator
from typing import Any

from ctlc.stdlib.runtime.errors import SolveError


def speaks() -> bool:
    """Only the first process prints and writes."""
    return not _are_several() or os.environ["RANK"] == "0"


def _are_several() -> bool:
    return os.environ.get("WORLD_SIZE", "1") != "1" and "RANK" in os.environ


@contextlib.contextmanager
def joined(device: str | None) -> Iterator[dict[str, Any]]:
    """The arguments of `solve` that share its paths, each process on a GPU of its own if `device` is cuda."""
    if not _are_several():
        yield {}
        return
    try:
        torch = importlib.import_module("torch")
        on_gpus = device == "cuda" and torch.cuda.is_available()
        if on_gpus:
            torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
        torch.distributed.init_process_group("nccl" if on_gpus else "gloo")
    except (ImportError, RuntimeError, ValueError) as error:
        raise SolveError(f"WORLD_SIZE asks for several processes, which could not be joined: {error}") from None
    try:
        yield {"distributed": True, "callback": None}
    finally:
        torch.distributed.destroy_process_group()
