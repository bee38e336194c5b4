"""Linear algebra on a few nodes, written out, with the safeguards that Newton's steps need."""

from __future__ import annotations

import functools
from collections.abc import Callable

from ctlc.compiler.graph import Node
from ctlc.compiler.operations import apply, div, mul, sub, total

Vector = list[Node]
Matrix = list[Vector]
_FLATTEST = 1 / 2  # a curvature that is less, in the units of the last step, counts as this, or the steps turn chaotic
_LEAST_PIVOT = 1 / 2


def dot(a: Vector, b: Vector) -> Node:
    return total(mul(x, y) for x, y in zip(a, b, strict=True))


def times(matrix: Matrix, vector: Vector) -> Vector:
    return [dot(row, vector) for row in matrix]


def diagonal(matrix: Matrix) -> Vector:
    return [row[n] for n, row in enumerate(matrix)]


def symmetric(lower: Matrix) -> Matrix:
    """From its lower triangle."""
    return [[lower[max(i, j)][min(i, j)] for j in range(len(lower))] for i in range(len(lower))]


def greatest(nodes: Vector) -> Node:
    return functools.reduce(functools.partial(apply, "max"), nodes)


def solve(matrix: Matrix, vector: Vector) -> Vector:
    """For the identity plus a response. Pivots are kept positive, so that the steps leave an unstable solution."""
    rows = [[*row, end] for row, end in zip(matrix, vector, strict=True)]
    for k, _ in enumerate(rows):
        scale = div(1, apply("max", rows[k][k], _LEAST_PIVOT))
        rows[k] = [mul(scale, each) for each in rows[k]]
        for i in range(k + 1, len(rows)):
            rows[i] = [sub(each, mul(rows[i][k], above)) for each, above in zip(rows[i], rows[k], strict=True)]
    found: Vector = []
    for k in reversed(range(len(rows))):
        found.insert(0, sub(rows[k][-1], dot(rows[k][k + 1 : -1], found)))
    return found


def whitener(hessian: Matrix) -> tuple[Callable[[Vector], Vector], Vector]:
    """The map to U^-1 times a vector, where U U' is the Hessian and U is upper triangular, and the pivots.

    If they are not all positive, U is mended as by Gill and Murray, which keeps its entries bounded.
    """
    size = len(hessian)
    upper, pivots, scales = [list(row) for row in hessian], list(hessian[0]), list(hessian[0])
    bound = div(1, apply("max", greatest([apply("abs", each) for each in diagonal(hessian)]), 1))
    for k in reversed(range(size)):
        *column, pivots[k] = (sub(hessian[i][k], dot(upper[i][k + 1 :], upper[k][k + 1 :])) for i in range(k + 1))
        least = [apply("max", apply("abs", pivots[k]), _FLATTEST), *(mul(bound, mul(c, c)) for c in column)]
        scales[k] = div(1, apply("sqrt", greatest(least)))
        for i in range(k):
            upper[i][k] = mul(column[i], scales[k])

    def whitened(vector: Vector) -> Vector:
        found: Vector = []
        for k in reversed(range(size)):
            found.insert(0, mul(scales[k], sub(vector[k], dot(upper[k][k + 1 :], found))))
        return found

    return whitened, pivots
