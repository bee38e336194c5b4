"""Refuses arrays that cannot fit before they are made, or the system would grant them and kill the process later."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .errors import SolveError

_ADVICE = "use fewer steps, paths or particles, or smaller arrays"
_ALWAYS_FIT = 1 << 24  # numbers; launches that are smaller pay nothing for the check
_USABLE_SHARE = 0.8
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def require_room(numbers: int, precision: str = "float64") -> None:
    """Raises a SolveError unless this many numbers fit in memory together."""
    if numbers <= _ALWAYS_FIT:
        return
    size, usable = numbers * np.dtype(precision).itemsize, _USABLE_SHARE * min(_limits())
    if size > usable:
        amounts = f"it needs {size / 2**30:,.1f} GiB, and may use {usable / 2**30:,.1f} GiB"
        raise SolveError(f"there is not enough memory for this run: {amounts}; {_ADVICE}")


def out_of_memory(error: MemoryError) -> SolveError:
    return SolveError(f"there is not enough memory for this run ({error}); {_ADVICE}")


def path_width(facts: Mapping[str, Any]) -> int:
    """The numbers in all the states and controls of one step."""
    return sum(math.prod(shape) for _, shape, _ in (*facts["states"], *facts["controls"]))


def _limits() -> list[float]:
    """The memory of the machine, the container and the process, as far as the system tells them."""
    limits = [math.inf]
    with contextlib.suppress(AttributeError, ImportError, OSError, ValueError):
        import resource

        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    for file in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(file).read_bytes()))
    return [limit for limit in limits if limit > 0]
