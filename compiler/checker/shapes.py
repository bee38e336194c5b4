"""Shapes checked with located errors, and small array operations that several parts of the checker share."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ctlc.compiler import arrays
from ctlc.compiler.arrays import MOST_DIMENSIONS, Array, Shape
from ctlc.compiler.checker.limits import MOST_ELEMENTS
from ctlc.compiler.graph import ONE, ZERO, Node
from ctlc.compiler.operations import add, apply, is_finite, sub, where
from ctlc.dsl.errors import Span


def describe(shape: Shape) -> str:
    return f"shape [{', '.join(map(str, shape))}]" if shape else "a scalar"


def check_size(shape: Shape, span: Span, copies: int = 1) -> None:
    if len(shape) > MOST_DIMENSIONS:
        raise span.error(f"this array has {len(shape)} dimensions", f"the limit is {MOST_DIMENSIONS}")
    if copies * math.prod(max(int(size), 1) for size in shape) > MOST_ELEMENTS:
        raise span.error("this array is too large", f"the limit is {MOST_ELEMENTS:,} elements")


def common(span: Span, *shapes: Shape) -> Shape:
    shape = arrays.common_shape(*shapes)
    if shape is None:
        listed = " and ".join(describe(each) for each in dict.fromkeys(shapes) if each)
        raise span.error(f"cannot combine {listed}", "counted from the right, sizes must be equal or 1")
    return shape


def combine(span: Span, function: Callable[..., Node], *values: Array) -> Array:
    """`function` applied elementwise, with broadcasting."""
    common(span, *(value.shape for value in values))
    return arrays.elementwise(function, *values)


def fit(value: Array, shape: Shape, span: Span, name: str) -> Array:
    """`value` broadcast to the shape declared for `name`."""
    check_fit(value.shape, shape, span, name)
    return arrays.broadcast(value, shape)


def check_fit(given: Shape, shape: Shape, span: Span, name: str) -> None:
    if arrays.common_shape(given, shape) != shape:
        hint = f"give a scalar or a value of the same shape, or declare {name}[{', '.join(map(str, given))}]"
        if len(given) == 2 and shape == given[:1] and given[1] != 1:
            hint = "a product with * or a space is elementwise; a matrix times a vector is A @ x, or S @ dW"
        raise span.error(f"{name} {'has' if shape else 'is'} {describe(shape)}, but this has {describe(given)}", hint)


def single(value: Array, span: Span, what: str) -> Node:
    """The one element of a value that must be a number."""
    if value.size != 1:
        hint = "reduce it with sum(...) or x @ x, or pick an element"
        raise span.error(f"{what} must be a scalar, but this has {describe(value.shape)}", hint)
    return value.nodes[0]


def as_number(test: Node) -> Node:
    return where(test, ONE, ZERO)


def as_test(number: Node) -> Node:
    if number.op == "where" and number.args[1:] == (ONE, ZERO):
        return number.args[0]
    return apply("ne", number, 0)


def is_positive(number: Node) -> Node:
    return apply("and", apply("lt", 0, number), is_finite(number))


def is_scale(number: Node) -> Node:
    return apply("and", apply("le", 0, number), is_finite(number))


def transpose(array: Array, order: Sequence[int] | None = None) -> Array:
    """The array whose dimension n is dimension `order[n]` of this one; by default they are reversed."""
    dims = list(reversed(range(len(array.shape))) if order is None else order)
    shape = tuple(array.shape[dim] for dim in dims)
    return arrays.build(shape, lambda *index: array.at(*(index[dims.index(dim)] for dim in range(len(dims)))))


def to_front(array: Array, dim: int) -> Array:
    return transpose(array, [dim, *(other for other in range(len(array.shape)) if other != dim)])


def row(array: Array, position: Node | int) -> Array:
    return arrays.build(array.shape[1:], lambda *index: array.at(position, *index))


def rows(array: Array, start: int, count: int) -> Array:
    return arrays.build((count, *array.shape[1:]), lambda first, *rest: array.at(add(first, start), *rest))


def keeping_dimensions(reduced: Array, shape: Shape, dims: Sequence[int]) -> Array:
    """A reduction of an array of `shape`, with a 1 for each dimension that it removed."""
    return arrays.reshape(reduced, tuple(1 if dim in dims else size for dim, size in enumerate(shape)))


def shifted_exponentials(array: Array, dims: Sequence[int]) -> tuple[Array, Array]:
    """exp(array - greatest), which cannot overflow, and that greatest value along `dims`."""
    greatest = arrays.reduce("greatest", array, dims)
    shift = keeping_dimensions(greatest, array.shape, dims)
    return arrays.elementwise(lambda x, top: apply("exp", sub(x, top)), array, shift), greatest
