"""Vector widths and threads of the processor that numba compiles for."""

import os
import platform

import numpy as np
from numpy.typing import DTypeLike

from ....stdlib.runtime.storage.machine_code import processor

# Machine code is kept by the same features, so it always agrees with these widths.
_FEATURES = processor()[1].split(",")
_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_LIMIT = os.environ.get("NUMBA_NUM_THREADS", "")
THREADS = max(1, int(_LIMIT)) if _LIMIT.isdecimal() else _CORES

VECTOR_BYTES = 64 if "+avx512f" in _FEATURES else 32 if {"+avx", "+avx2"} & set(_FEATURES) else 16
REGISTERS = 32 if VECTOR_BYTES == 64 or platform.machine().lower() in ("aarch64", "arm64") else 16
# Independent chains of arithmetic in one tile: they hide each other's latency.
VECTORS_PER_TILE = 4


def native_count(dtype: DTypeLike) -> int:
    """Lanes of one native vector."""
    return VECTOR_BYTES // np.dtype(dtype).itemsize


def lane_count(dtype: DTypeLike) -> int:
    """Paths in one tile."""
    return VECTORS_PER_TILE * native_count(dtype)
