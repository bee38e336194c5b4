"""Linear algebra on tall matrices, in blocks too small to wake the threads of BLAS.

Once woken, those spin for tens of milliseconds beside the kernels' own, and on a busy machine they wait for each other.
"""

from __future__ import annotations

import numpy as np

_QR_ROWS = 256
SAFE_GRAM = 1e-10  # the least ratio of eigenvalues at which forming the Gram matrix loses nothing that matters
_MOST_PRODUCTS = 1 << 17  # in one block of a matrix product


def _blocks(columns: np.ndarray, width: int) -> np.ndarray:
    """A view of all whole blocks of columns, as (blocks, rows, width)."""
    count = columns.shape[1] // width
    return columns[:, : count * width].reshape(len(columns), count, width).swapaxes(0, 1)


def triangle(rows: np.ndarray) -> np.ndarray:
    """The R of QR, for columns of like size."""
    gram = mean_products(rows.T, rows.T) * len(rows)
    values = np.linalg.eigvalsh(gram) if np.isfinite(gram).all() else np.zeros(1)
    if values[0] > SAFE_GRAM * values[-1]:
        return np.asarray(np.linalg.cholesky(gram).T)
    while len(rows) > _QR_ROWS > 3 * rows.shape[1]:
        rest = rows[len(rows) - len(rows) % _QR_ROWS :]
        rows = np.concatenate([*np.linalg.qr(_blocks(rows.T, _QR_ROWS).mT, mode="r"), rest])
    return np.asarray(np.linalg.qr(rows, mode="r"))


def product(matrix: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """`matrix @ columns`"""
    width = min(256, _MOST_PRODUCTS // max(1, matrix.size))
    if width < 8:
        return matrix @ columns
    result, whole = np.empty((len(matrix), columns.shape[1])), columns.shape[1] // width * width
    np.matmul(matrix, _blocks(columns, width), out=_blocks(result, width))
    result[:, whole:] = matrix @ columns[:, whole:]
    return result


def mean_products(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`a @ b.T` over the number of columns."""
    width = min(256, _MOST_PRODUCTS // max(1, len(a) * len(b)))
    if width < 32:
        return a @ b.T / a.shape[1]
    whole = a.shape[1] // width * width
    return ((_blocks(a, width) @ _blocks(b, width).mT).sum(axis=0) + a[:, whole:] @ b[:, whole:].T) / a.shape[1]


def gram_inverse(gram: np.ndarray) -> np.ndarray:
    """The pseudo-inverse, for functions of like size."""
    values, vectors = np.linalg.eigh(gram)
    return vectors / np.where(values > 1e-9 * values[-1], values, np.inf) @ vectors.T


def regression(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The least-squares matrix from inputs of like size to targets, which both have a column for each sample."""
    return mean_products(targets, inputs) @ gram_inverse(mean_products(inputs, inputs))
