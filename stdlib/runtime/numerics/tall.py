"""Linear algebra on tall matrices, in blocks too small to wake the threads of BLAS.

Once woken, those spin for tens of milliseconds beside the kernels' own, and on a busy machine they wait for each other.
"""

from __future__ import annotations

import numpy as np

_QR_ROWS = 256
_MOST_PRODUCTS = 1 << 17  # in one block of a matrix product


def _blocks(rows: np.ndarray, size: int) -> np.ndarray:
    return np.pad(rows, ((0, -len(rows) % size), (0, 0))).reshape(-1, size, rows.shape[1])


def triangle(rows: np.ndarray) -> np.ndarray:
    """The R of QR."""
    while len(rows) > _QR_ROWS > 3 * rows.shape[1]:
        rows = np.concatenate(list(np.linalg.qr(_blocks(rows, _QR_ROWS), mode="r")))
    return np.asarray(np.linalg.qr(rows, mode="r"))


def product(matrix: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """`matrix @ columns`"""
    width = min(256, _MOST_PRODUCTS // max(1, matrix.size))
    if width < 8:
        return matrix @ columns
    return np.hstack([matrix @ columns[:, n : n + width] for n in range(0, columns.shape[1], width)])


def mean_products(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`a @ b.T` over the number of columns."""
    width = max(8, min(256, _MOST_PRODUCTS // (len(a) * len(b))))
    return sum(a[:, n : n + width] @ b[:, n : n + width].T for n in range(0, a.shape[1], width)) / a.shape[1]


def regression(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The least-squares matrix from inputs of like size to targets, which both have a column for each sample."""
    return mean_products(targets, inputs) @ np.linalg.pinv(mean_products(inputs, inputs), 1e-9, hermitian=True)
