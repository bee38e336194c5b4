"""Machine code for parts of the run time that also work without it."""

from __future__ import annotations

import importlib.util
import os
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np

    from .machine_code import Definition, Native


def can_compile() -> bool:
    """A package for another back end need not have numba, which brings llvmlite."""
    return bool(importlib.util.find_spec("numba")) and os.environ.get("NUMBA_DISABLE_JIT", "0") == "0"


def native_or_none(define: Definition, arrays: Sequence[str], integers: int, primitives: Path) -> Native | None:
    if not can_compile():
        return None
    from .machine_code import native

    return native(define, arrays, integers, primitives)


def argument_block(arrays: Sequence[np.ndarray], integers: Sequence[int], moves: Sequence[int] = ()) -> bytes:
    """What a function from `machine_code.native` is called with. The caller keeps the arrays alive.

    `moves` has, for the first arguments, what each moves by with the number of the call.
    """
    count = len(arrays) + len(integers)
    words = (*map(id, arrays), *integers, *moves, *[0] * (count - len(moves)))
    return struct.pack(f"{len(arrays)}Q{len(integers) + count}q", *words)
