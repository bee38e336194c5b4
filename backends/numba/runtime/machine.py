"""Vector widths of the processor that numba compiles for."""

import platform

import numpy as np
from numba.core import codegen, config
from numpy.typing import DTypeLike

# numba keys its disk cache by the same features, so cached code and these widths always agree.
_FEATURES = (codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(",")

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
