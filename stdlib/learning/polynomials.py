"""The coefficients of expressions that are polynomials in the entries of some buffers."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array, scalar
from ctlc.compiler.graph import ONE, ZERO, Axis, Buffer, Node, whole
from ctlc.compiler.indexing import gather
from ctlc.compiler.operations import add, apply, div, mul, neg, real, sub, total, where
from ctlc.stdlib.structure.degrees import without_roots
from ctlc.stdlib.structure.vectors import size_of

Polynomial = dict[tuple[int, ...], Node]  # by monomial: the sorted places of its variables among all the entries


def entries(array: Array) -> list[Node]:
    """Every element in row-major order, as a node without axes."""
    return [array.at(*index) for index in itertools.product(*(range(int(size)) for size in array.shape))]


def vector(nodes: Iterable[Node]) -> Array:
    return arrays.stack([scalar(node) for node in nodes])


def matrix(rows: Iterable[Iterable[Node]]) -> Array:
    return arrays.stack([vector(row) for row in rows])


def expand(nodes: Sequence[Node], variables: Sequence[Buffer]) -> list[Polynomial]:
    """Nodes without axes, whose degree in the variables is finite, as polynomials."""
    roots = [without_roots(scalar(node)).node for node in nodes]
    expansion = _Expansion(roots, variables)
    return [expansion.of(root, {}) for root in roots]


def factorise(
    rows: Sequence[Sequence[Node]], settle: Callable[[int, Node], Node]
) -> tuple[list[list[Node]], list[Node]]:
    """L^-1 and the diagonal of D, where a symmetric matrix is L D L'. `settle(k, pivot)` may replace a pivot."""
    size = len(rows)
    left, pivots = [list(row) for row in rows], []
    inverse = [[ONE if i == j else ZERO for j in range(size)] for i in range(size)]
    for k in range(size):
        pivots.append(settle(k, left[k][k]))
        for i in range(k + 1, size):
            factor = mul(left[k][i], div(1, pivots[k]))
            left[i][i:] = [sub(left[i][j], mul(factor, left[k][j])) for j in range(i, size)]
            inverse[i] = [sub(own, mul(factor, above)) for own, above in zip(inverse[i], inverse[k], strict=True)]
    return inverse, pivots


def dot(left: Iterable[Node], right: Iterable[Node]) -> Node:
    return total(mul(a, b) for a, b in zip(left, right, strict=True))


def _sum(terms: Iterable[Polynomial]) -> Polynomial:
    found: Polynomial = {}
    for monomial, coefficient in (item for term in terms for item in term.items()):
        found[monomial] = add(found.get(monomial, ZERO), coefficient)
    return {monomial: node for monomial, node in found.items() if node is not ZERO}


def _each(polynomial: Polynomial, function: Callable[[Node], Node]) -> Polynomial:
    return {monomial: function(node) for monomial, node in polynomial.items()}


def _only_if(left: Node, right: Node, value: Node) -> Node:
    return where(apply("eq", real(left), real(right)), value, 0)


class _Expansion:
    def __init__(self, roots: Sequence[Node], variables: Sequence[Buffer]) -> None:
        self._active = graph.dependents(roots, variables)
        self._starts = {buffer: size_of(variables[:n]) for n, buffer in enumerate(variables)}
        self._known: dict[tuple[Node, ...], Polynomial] = {}

    def of(self, node: Node, at: Mapping[Axis, Node]) -> Polynomial:
        """A node with each of its axes at an index."""
        key = (node, *(at[axis] for axis in node.axes))
        if key not in self._known:
            self._known[key] = _sum([self._expand(node, at) if node in self._active else {(): gather(node, at)}])
        return self._known[key]

    def _expand(self, node: Node, at: Mapping[Axis, Node]) -> Polynomial:
        op, args = node.op, node.args
        if op == "load":
            flat = arrays.flat_index([gather(index, at) for index in args], node.data.shape)
            places = [flat.data] if flat.op == "const" else range(size_of([node.data]))
            return {(self._starts[node.data] + n,): _only_if(flat, whole(n), ONE) for n in places}
        if op == "sum":
            return _sum(self.of(args[0], {**at, node.data: whole(n)}) for n in range(node.data.size))
        if op == "gather":
            moved = {axis: gather(index, at) for axis, index in zip(node.data, args[1:], strict=True)}
            return self.of(args[0], {**at, **moved})
        if op == "scatter":
            return _sum(self._scattered(node, at))
        if op == "where":
            test, first, second = gather(args[0], at), self.of(args[1], at), self.of(args[2], at)
            return {each: where(test, first.get(each, ZERO), second.get(each, ZERO)) for each in first | second}
        if op == "div":
            return _each(self.of(args[0], at), lambda each: mul(div(1, gather(args[1], at)), each))
        first, last = self.of(args[0], at), self.of(args[-1], at)
        if op == "mul":
            return _sum({tuple(sorted(m + n)): mul(a, b)} for m, a in first.items() for n, b in last.items())
        return _sum({"add": [first, last], "sub": [first, _each(last, neg)], "neg": [_each(last, neg)]}[op])

    def _scattered(self, node: Node, at: Mapping[Axis, Node]) -> Iterable[Polynomial]:
        for part in graph.parts(node):
            for places in itertools.product(*(range(int(axis.size)) for axis in part.over)):
                inner, lands = {**at, **dict(zip(part.over, map(whole, places), strict=True))}, ONE
                for target, index in zip(node.data[0], part.indices, strict=True):
                    lands = _only_if(gather(index, inner), at[target], lands)
                if lands is not ZERO:
                    yield _each(self.of(part.value, inner), functools.partial(mul, lands))
