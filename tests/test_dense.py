"""Blocked products against numpy, on whole numbers so that the order of the sums does not matter."""

import itertools

import numba
import numpy as np
import pytest

from ctlc.backends.numba.runtime.dense import matvec, outer_sum
from ctlc.backends.numba.runtime.lanes import lane_count

kernel = numba.njit(nogil=True, _nrt=False, error_model="numpy")
pytestmark = pytest.mark.parametrize("dtype", [np.float32, np.float64])
SHAPES = list(itertools.product((0, 1, 2, 5, 6, 7, 8, 13, 16, 17, 31, 64, 100), repeat=2))


def test_matvec_writes_only_its_rows(dtype):
    @kernel
    def run(scratch, matrix, row_stride, column_stride, rows, columns):
        matvec(scratch, columns + 2, matrix, 3, row_stride, column_stride, 1, rows, columns)

    rng = np.random.default_rng(0)
    for (rows, columns), order in itertools.product(SHAPES, "CF"):
        matrix = rng.integers(-9, 9, (rows, columns))
        scratch = rng.integers(-9, 9, (rows + columns + 3, lane_count(dtype))).astype(dtype)
        expected = scratch.copy()
        expected[columns + 2 : -1] = matrix @ scratch[1 : columns + 1]
        strides = (columns, 1) if order == "C" else (1, rows)
        run(scratch.ravel(), np.pad(matrix.ravel(order), (3, 0)).astype(dtype), *strides, rows, columns)
        np.testing.assert_array_equal(scratch, expected)


def test_outer_sum_adds_only_to_its_block(dtype):
    @kernel
    def run(out, scratch, rows, columns):
        outer_sum(out, columns + 3, columns + 2, scratch, 1, rows + 1, rows, columns, rows + columns + 1)

    rng = np.random.default_rng(1)
    for rows, columns in SHAPES:
        used = 1 + rows + columns
        scratch = np.full((used + 65, lane_count(dtype)), np.nan, dtype)
        scratch[1:used] = rng.integers(-9, 9, (used - 1, lane_count(dtype)))
        out = rng.integers(-9, 9, (rows + 2, columns + 2)).astype(dtype)
        expected, before = out.copy(), scratch.copy()
        expected[1:-1, 1:-1] += scratch[1 : rows + 1] @ scratch[rows + 1 : used].T
        run(out.ravel(), scratch.ravel(), rows, columns)
        np.testing.assert_array_equal(out, expected)
        np.testing.assert_array_equal(scratch[np.r_[:used, -1]], before[np.r_[:used, -1]])
