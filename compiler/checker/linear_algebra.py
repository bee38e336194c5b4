"""Matrix products, inverses and Cholesky factors."""

from __future__ import annotations

import contextlib
from typing import Literal

import numpy as np

from ctlc.compiler import arrays
from ctlc.compiler.arrays import LONGEST_UNROLLED, Array
from ctlc.compiler.checker import shapes
from ctlc.compiler.checker.context import Context, is_fixed
from ctlc.compiler.checker.shapes import describe
from ctlc.compiler.graph import ONE, ZERO, Level, Node
from ctlc.compiler.operations import add, apply, div, mul, sub, total, where
from ctlc.compiler.problem import Param
from ctlc.dsl.errors import Span

_ROUNDING = 1e-9  # relative
_FASTER_THAN_PRODUCTS = 10  # since a factorisation has fewer terms, and numpy blocks them


def matmul(a: Array, b: Array, span: Span) -> Array:
    if not a.shape or not b.shape:
        raise span.error("a matrix product needs vectors or matrices, but one side is a scalar", "multiply with *")
    inner = b.shape[-2] if len(b.shape) > 1 else b.shape[0]
    if a.shape[-1] != inner:
        message = f"cannot multiply {describe(a.shape)} by {describe(b.shape)}"
        raise span.error(message, f"the inner sizes {a.shape[-1]} and {inner} must be equal")
    if len(b.shape) <= 2:
        return arrays.matmul(a, b)
    batch = shapes.common(span, a.shape[:-2], b.shape[:-2])
    left, right = arrays.broadcast(a, batch + a.shape[-2:]), arrays.broadcast(b, batch + b.shape[-2:])

    def element(*index: Node) -> Node:
        def term(k: Node) -> Node:
            return mul(left.at(*index[:-1], k), right.at(*index[: len(batch)], k, index[-1]))

        return arrays.fold("sum", inner, term, index)

    return arrays.build(left.shape[:-1] + b.shape[-1:], element)


def order(matrix: Array, span: Span, what: str) -> int:
    """The size of a matrix that must be square."""
    if len(matrix.shape) != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.size:
        raise span.error(f"{what} needs a square matrix, not {describe(matrix.shape)}", "give an array of shape [n, n]")
    return int(matrix.shape[0])


def diagonal(matrix: Array) -> Array:
    return arrays.build((min(map(int, matrix.shape)),), lambda k: matrix.at(k, k))


def nearly_equal(a: Node, b: Node) -> Node:
    scale = add(apply("abs", a), apply("abs", b))
    return apply("le", apply("abs", sub(a, b)), mul(_ROUNDING, scale))


def require_symmetry(context: Context, matrix: Array, span: Span, what: str) -> None:
    # Rounding is measured against the diagonal, since an entry that should be 0 has no scale of its own.
    def symmetric(i: Node, j: Node) -> Node:
        scale = add(apply("abs", matrix.at(i, i)), apply("abs", matrix.at(j, j)))
        gap = apply("abs", sub(matrix.at(i, j), matrix.at(j, i)))
        return shapes.as_number(apply("le", gap, mul(_ROUNDING, scale)))

    holds = arrays.reduce("least", arrays.build(matrix.shape, symmetric))
    context.require(holds, f"{what} must be symmetric", span, "entry [i, j] must equal entry [j, i]")


def inverse(context: Context, matrix: Array, span: Span, what: str) -> Array:
    size = order(matrix, span, what)
    if is_fixed(matrix):
        return _of_params(context, "inv", matrix, span, "this matrix is singular, so it has no inverse")
    _check_unrolled(context, size, span, what)
    return _gauss_jordan(matrix, size)


def cholesky(context: Context, matrix: Array, span: Span, what: str) -> Array:
    """The lower triangular L with L @ L.T = matrix."""
    size = order(matrix, span, what)
    require_symmetry(context, matrix, span, what)
    if not is_fixed(matrix):
        _check_unrolled(context, size, span, what)
        return _cholesky_crout(matrix, size)
    factor = _of_params(context, "cholesky", matrix, span, f"{what} must be positive semi-definite")
    if not arrays.is_short(size):
        return factor
    return arrays.build(factor.shape, lambda i, j: factor.at(i, j) if j.data <= i.data else ZERO)


def _of_params(
    context: Context, function: Literal["inv", "cholesky"], matrix: Array, span: Span, failure: str
) -> Array:
    """A function of a matrix that is computed once: now if that is possible, or else before each run."""

    def make() -> Array:
        context.budget.compute(int(matrix.shape[0]) ** 3 // _FASTER_THAN_PRODUCTS, span)
        known = context.constant(matrix)
        if known is not None:
            # Where numpy gives up, the run decides: it also takes a semi-definite matrix.
            with contextlib.suppress(np.linalg.LinAlgError):
                result = getattr(np.linalg, function)(known)
                if np.isfinite(result).all():
                    return context.numbers(result, span)
            if function == "inv":
                raise span.error(failure, "its rows must be independent")
        buffer = context.hidden(function, matrix.shape, Level.FIXED)
        return context.add_param(Param(buffer, matrix, span, function=function, failure=failure))

    return context.once((function, matrix.shape, *matrix.nodes), make)


def _check_unrolled(context: Context, size: int, span: Span, what: str) -> None:
    if size > LONGEST_UNROLLED:
        message = f"{what} has size {size}, and changes along a path or a loop"
        raise span.error(message, f"above size {LONGEST_UNROLLED}, the matrix must follow from params alone")
    context.budget.write_out(size**3, span)


def _from_rows(rows: list[list[Node]]) -> Array:
    return arrays.build((len(rows), len(rows)), lambda i, j: rows[i.data][j.data])


def _gauss_jordan(matrix: Array, size: int) -> Array:
    every = range(size)
    rows = [[matrix.at(i, j) for j in every] + [ONE if i == j else ZERO for j in every] for i in every]
    for k in every:
        for i in range(k + 1, size):
            if rows[i][k] is not ZERO:
                swap = apply("lt", apply("abs", rows[k][k]), apply("abs", rows[i][k]))
                pairs = list(zip(rows[k], rows[i], strict=True))
                rows[k], rows[i] = [where(swap, b, a) for a, b in pairs], [where(swap, a, b) for a, b in pairs]
        scale = div(1, rows[k][k])
        pivot = [mul(scale, entry) for entry in rows[k]]
        rows = [
            pivot if i == k else [sub(entry, mul(row[k], above)) for entry, above in zip(row, pivot, strict=True)]
            for i, row in enumerate(rows)
        ]
    return _from_rows([row[size:] for row in rows])


def _cholesky_crout(matrix: Array, size: int) -> Array:
    lower = [[ZERO] * size for _ in range(size)]
    for j in range(size):
        for i in range(j, size):
            rest = sub(matrix.at(i, j), total(mul(lower[i][k], lower[j][k]) for k in range(j)))
            lower[i][j] = apply("sqrt", rest) if i == j else mul(rest, div(1, lower[j][j]))
    return _from_rows(lower)
