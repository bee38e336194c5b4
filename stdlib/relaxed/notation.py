"""Short names for the arrays and tests that the kernels of relaxed are written in."""

from __future__ import annotations

from ctlc.compiler import arrays
from ctlc.compiler.arrays import Array, elementwise, read, scalar
from ctlc.compiler.graph import Buffer, Level, Node
from ctlc.compiler.operations import apply, mul, real, where


def shared(name: str, *shape: int | str) -> Array:
    return read(Buffer(name, shape, Level.SHARED))


def outer(a: Array, b: Array) -> Array:
    return arrays.build((*a.shape, *b.shape), lambda i, j: mul(a.at(i), b.at(j)))


def scaled(factor: Node | float, array: Array) -> Array:
    return array.map(lambda node: mul(factor, node))


def local(name: str, *shape: int | str) -> Buffer:
    return Buffer(name, shape, Level.PATH)


def after_first(counter: Node) -> Node:
    return apply("lt", 0, real(counter))


def choose(test: Array | Node, a: Array, b: Array) -> Array:
    return elementwise(where, test if isinstance(test, Array) else scalar(test), a, b)
