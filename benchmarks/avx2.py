"""Holds ctlc and its rivals to AVX2, as on a processor without AVX-512."""

import ctypes
import os
import re
import subprocess
from pathlib import Path

_VARIABLES = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
}
# ynn::get_supported_arch_flags(), and the answer that it keeps. Its seven lowest bits stand for SSE2 up to FMA3.
_DETECT, _DETECTED = "_ZN3ynn24get_supported_arch_flagsEv", "_ZZN3ynn24get_supported_arch_flagsEvE5flags"
_UP_TO_AVX2 = (1 << 7) - 1


def restrict() -> None:
    """Call this before importing numpy, numba or JAX."""
    os.environ.update(_VARIABLES)
    _restrict_ynnpack()


def _restrict_ynnpack() -> None:
    """XLA leaves matrix products to YNNPACK, which ignores XLA's flag and has none of its own.

    Turning it off would slow JAX for another reason. So it is told, in this process's memory, what it would have
    detected on the older processor, and picks its own AVX2 kernels.
    """
    import jax  # noqa: F401

    try:
        mapped = next(line for line in Path("/proc/self/maps").read_text().splitlines() if "libjax_common" in line)
        base, file = int(mapped.partition("-")[0], 16), mapped.split(maxsplit=5)[5]
        symbols = subprocess.check_output(["nm", "--no-sort", file], text=True)
        offsets = {name: int(at, 16) for at, name in re.findall(f"(?m)^(\\w+) . ({_DETECT}|{_DETECTED})$", symbols)}
        detect, detected = (base + offsets[name] for name in (_DETECT, _DETECTED))
    except (OSError, KeyError, StopIteration, subprocess.CalledProcessError):
        print("JAX's matrix products may still use AVX-512: restricting them needs Linux, nm, and JAX 0.10.")
        return
    ctypes.c_uint64.from_address(detected).value = ctypes.CFUNCTYPE(ctypes.c_uint64)(detect)() & _UP_TO_AVX2
