"""Machine code for parts of the run time that also work without it."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .machine_code import Definition, Native


def native_or_none(
    define: Definition, arrays: Sequence[str], integers: int, primitives: Path, brief: bool = False
) -> Native | None:
    """As `machine_code.native`, or None without numba, which a package for another back end need not have."""
    if not importlib.util.find_spec("numba") or os.environ.get("NUMBA_DISABLE_JIT", "0") != "0":
        return None
    from .machine_code import native

    return native(define, arrays, integers, primitives, brief)
