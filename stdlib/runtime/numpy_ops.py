"""The array operations of generated code and of drivers, on numpy. A back end may bring its own set."""

from __future__ import annotations

from typing import Any

import numpy as np

Tensor = Any  # an array of whichever library is in use

absolute, sqrt, floor, power = np.absolute, np.sqrt, np.floor, np.power
exp, log, log1p = np.exp, np.log, np.log1p
sin, cos, tan, atan, atan2 = np.sin, np.cos, np.tan, np.arctan, np.arctan2
sinh, cosh, tanh = np.sinh, np.cosh, np.tanh
minimum, maximum, where = np.minimum, np.maximum, np.where
zeros, arange, permute, broadcast = np.zeros, np.arange, np.transpose, np.broadcast_to
# Unoptimised einsum stays out of BLAS, whose sums depend on the number of threads.
einsum = np.einsum
total, greatest, least = np.add.reduce, np.maximum.reduce, np.minimum.reduce
add_at, concatenate, stack = np.add.at, np.concatenate, np.stack


def erf(x: Tensor) -> Tensor:
    from scipy import special  # slow to import, and seldom needed

    return special.erf(x)


def sigmoid(x: Tensor) -> Tensor:
    return np.exp(-np.logaddexp(0, -x))


def softplus(x: Tensor) -> Tensor:
    return np.logaddexp(0, x)


def real(x: Tensor) -> Tensor:
    return np.asarray(x, dtype=np.float64)


def index(x: Tensor) -> Tensor:
    return np.asarray(x).astype(np.int64)
