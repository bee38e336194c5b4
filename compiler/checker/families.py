"""The families of features that a basis is made from: polynomial, fourier and radial."""

from __future__ import annotations

import itertools
import math

import numpy as np

from ctlc.compiler import arrays
from ctlc.compiler.arrays import Array
from ctlc.compiler.checker import shapes
from ctlc.compiler.checker.arguments import Arguments
from ctlc.compiler.checker.limits import MOST_FEATURES
from ctlc.compiler.checker.shapes import describe
from ctlc.compiler.graph import Node
from ctlc.compiler.monomials import exponents, monomial_count, monomials
from ctlc.compiler.operations import apply, div, mul, sub, total
from ctlc.dsl.errors import Span


def check_count(count: int, span: Span) -> None:
    if count > MOST_FEATURES:
        hint = "lower the degree, the order or the number of centres, or use fewer of the states"
        raise span.error(f"this makes more than {MOST_FEATURES:,} features, which is the limit", hint)


def _variables(call: Arguments) -> Array:
    x = call["x"]
    if not x.size:
        raise call.given["x"].span.error(f"{call.function} of an empty array has no value", "check its slice")
    return arrays.flatten([x])


def _degree(call: Arguments, name: str, size: int) -> int:
    degree = call.whole(name)
    if degree < 1:
        message = f"the {name} of {call.function} must be at least 1, not {degree}"
        raise call.given[name].span.error(message, "a basis needs no constant")
    check_count(max(size, degree), call.span)  # so that the exact count is quick
    check_count(monomial_count(size, degree), call.span)
    return degree


def _length(call: Arguments, name: str, shape: arrays.Shape, hint: str) -> Array:
    value, span = call[name], call.given[name].span
    if arrays.common_shape(value.shape, shape) != shape:
        raise span.error(f"the {name} of {call.function} cannot have {describe(value.shape)} here", hint)
    message = f"the {name} of {call.function} must be positive and finite"
    call.context.require_that(shapes.is_positive, [value], message, span)
    return arrays.broadcast(value, shape)


def polynomial(call: Arguments) -> Array:
    x = _variables(call)
    degree = _degree(call, "degree", x.size)
    call.context.budget.write_out(monomial_count(x.size, degree), call.span)
    features = monomials(x, degree)
    call.context.polynomials[features] = [(0, x, degree)]
    return features


def fourier(call: Arguments) -> Array:
    """cos and sin of 2 pi k . (x / period), for whole k with 1 <= sum |k| <= order and a positive first entry."""
    x = _variables(call)
    table = exponents(x.size, _degree(call, "order", x.size))
    count = int((2 ** np.count_nonzero(table, axis=1)).sum())
    check_count(count, call.span)
    call.context.budget.write_out(count, call.span)
    period = _length(call, "period", x.shape, "give one period, or one for each entry of x")
    angles = [mul(div(2 * math.pi, period.at(n)), x.at(n)) for n in range(x.size)]
    features = []
    for row in table:
        used = np.flatnonzero(row).tolist()
        for signs in itertools.product((1, -1), repeat=len(used) - 1):
            phase = total(mul(sign * int(row[n]), angles[n]) for n, sign in zip(used, (1, *signs), strict=True))
            features += [arrays.scalar(apply(name, phase)) for name in ("cos", "sin")]
    return arrays.stack(features)


def radial(call: Arguments) -> Array:
    """exp(-|(x - c) / width|^2 / 2) for each centre c."""
    x, centres = _variables(call), call["centres"]
    if not centres.size or len(centres.shape) > 2 or (centres.shape[-1:] != x.shape and x.size > 1):
        raise _wrong_centres(call, x, centres)
    if len(centres.shape) == 2 and centres.shape[1] != x.size:
        raise _wrong_centres(call, x, centres)
    table = (centres.size // x.size, x.size)
    check_count(table[0], call.span)
    width = _length(call, "width", centres.shape, "give one width, or an array that broadcasts to the centres")

    def squared_gap(value: Node, centre: Node, scale: Node) -> Node:
        gap = mul(div(1, scale), sub(value, centre))
        return mul(gap, gap)

    gaps = arrays.elementwise(squared_gap, x, arrays.reshape(centres, table), arrays.reshape(width, table))
    return arrays.reduce("sum", gaps, [1]).map(lambda node: apply("exp", mul(-0.5, node)))


def _wrong_centres(call: Arguments, x: Array, centres: Array) -> Exception:
    message = f"x has size {x.size}, but the centres {'have' if centres.shape else 'are'} {describe(centres.shape)}"
    hint = "give a vector of centres" if x.size == 1 else f"give a matrix of shape [n, {x.size}], a centre in each row"
    return call.given["centres"].span.error(message, hint)
