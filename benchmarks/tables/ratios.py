"""Every workload against tuned JAX, with compilation left out on both sides."""

from collections.abc import Iterator
from functools import cache, partial

import jax
import numba
import numpy as np
from timing import best_time, duration

from ctlc.backends.numba.runtime.dense import matvec
from ctlc.backends.numba.runtime.machine import THREADS, lane_count

from . import Row, Settings

_ROWS, _COLUMNS, _PRODUCTS = 24, 64, 5000  # the product fits the first cache, and fills whole blocks of registers


@numba.njit(_nrt=False)
def _multiply(scratch, matrix):
    for _ in range(_PRODUCTS):
        matvec(scratch, _COLUMNS, matrix, 0, _COLUMNS, 1, 0, _ROWS, _COLUMNS)


@cache
def peak(precision: str) -> float:
    """Operations a second of all cores, from one core's rate at nothing but fused multiply-adds."""
    lanes = lane_count(precision)
    spare = np.zeros((_ROWS + _COLUMNS + 1) * lanes, precision)
    scratch = spare[-spare.ctypes.data % 64 // spare.itemsize :]
    time = best_time(partial(_multiply, scratch, np.zeros(_ROWS * _COLUMNS, precision)), 20)
    return 2 * _ROWS * _COLUMNS * lanes * _PRODUCTS * THREADS / time


def rows(settings: Settings) -> Iterator[Row]:
    for workload in settings.workloads:
        solve = settings.solve_workload(workload)
        row = {"Workload": workload.name, "Algorithm": f"`{workload.algorithm}`", "States": workload.states}
        row["Work"] = workload.work
        for precision in settings.precisions:
            jax.config.update("jax_enable_x64", precision == "float64")
            ours, theirs = workload.timed(partial(solve, precision=precision)), workload.rival()
            counted = workload.flops and settings.device in (None, "cpu")
            share = f", {workload.flops / ours / peak(precision):.0%} of the peak" if counted else ""
            row[precision] = f"**{theirs / ours:.1f}** ({duration(ours)}{share})"
        yield row
        jax.clear_caches()
