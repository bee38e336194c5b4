"""Reverse-mode derivatives of a graph, as graphs."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array
from ctlc.compiler.graph import ONE, ZERO, Axis, Buffer, Node, Part, position, walk
from ctlc.compiler.indexing import gather, is_computed, reduce, scatter, sum_over
from ctlc.compiler.operations import apply, div, mul, neg, total, where, where_equal

SELECTIONS = ("where", "min", "max", "greatest", "least")
_PARTIAL_FUNCTIONS = ("div", "sqrt", "log", "log1p", "pow", "exp", "sinh", "cosh", "mod", "floordiv")


class Gradient:
    """The derivatives of `objective`, summed over its free axes, by the elements of some buffers.

    A branch that is not taken contributes exactly zero, even where its own derivative is infinite or NaN.
    """

    def __init__(self, objective: Node, sources: Iterable[Buffer]) -> None:
        self._active = graph.dependents([objective], sources)
        self._terms: dict[Node, list[Node]] = defaultdict(list, {objective: [ONE]})
        self._gathered: dict[Node, dict[tuple[Axis, ...], list[Part]]] = defaultdict(lambda: defaultdict(list))
        self._parts: dict[Buffer, list[Part]] = defaultdict(list)
        self._in_branch: set[Node] = set()
        self._slopes = Slopes()
        for node in reversed(walk([objective])):
            if node in self._active and node.kind == "real":
                self._visit(node)

    def parts(self, buffer: Buffer) -> list[Part]:
        """The gradient as terms to add into zeros, at indices that all paths share."""
        return [_with_shared_indices(part, buffer) for part in self._parts[buffer]]

    def array(self, buffer: Buffer) -> Array:
        return arrays.assemble(buffer.shape, self._parts[buffer])

    def _visit(self, node: Node) -> None:
        placed = [scatter(targets, parts) for targets, parts in self._gathered.pop(node, {}).items()]
        cotangent = total([*self._terms.pop(node, []), *placed])
        if cotangent is ZERO:
            return
        if node.op in SELECTIONS or node in self._in_branch:
            self._in_branch.update(node.args)
        if node.op == "load":
            self._parts[node.data].append(Part(node.args, cotangent, node.axes))
        elif node.op == "gather":
            over = tuple(axis for axis in node.axes if axis in node.data or axis not in node.args[0].axes)
            self._gathered[node.args[0]][node.data].append(Part(node.args[1:], cotangent, over))
        else:
            for arg, term, axes in self._pull_back(node, cotangent):
                self._terms[arg].append(sum_over(term, [axis for axis in axes if axis not in arg.axes]))

    def _pull_back(self, node: Node, cotangent: Node) -> Iterator[tuple[Node, Node, Iterable[Axis]]]:
        """Each argument's share of the cotangent, with the axes along which that share is meant."""
        if node.op == "scatter":
            targets = node.data[0]
            rest = [axis for axis in node.axes if axis not in targets]
            for part in graph.parts(node):
                if part.value in self._active:
                    share = gather(cotangent, dict(zip(targets, part.indices, strict=True)))
                    yield part.value, share, [*part.over, *rest]
            return
        for which, arg in enumerate(node.args):
            if arg in self._active and arg.kind == "real":
                yield arg, self._share(node, which, cotangent), node.axes

    def _share(self, node: Node, which: int, cotangent: Node) -> Node:
        op, args = node.op, node.args
        if op == "sum":
            return cotangent
        if op in ("greatest", "least"):
            attained = where(apply("eq", args[0], node), 1, 0)
            return mul(div(cotangent, reduce("sum", attained, node.data)), attained)
        if op in SELECTIONS:
            first = takes_first(node)
            return where(first, cotangent, 0) if which == len(args) - 2 else where(first, 0, cotangent)
        return self._slopes.times(node, which, cotangent, node in self._in_branch)


def takes_first(node: Node) -> Node:
    """Whether `where`, `min` or `max` takes the first of its two values.

    A tie goes to the first, so that clip(x, lo, hi) still moves with x on a bound.
    """
    return node.args[0] if node.op == "where" else apply("le", *(node.args if node.op == "min" else node.args[::-1]))


class Slopes:
    """The chain rule through one elementwise operation, which is the same forwards and backwards."""

    def __init__(self) -> None:
        self._risky: dict[Node, bool] = {}

    def times(self, node: Node, which: int, factor: Node, selected: bool) -> Node:
        """`factor` times the slope in one argument. A `selected` factor may be a zero that must beat any slope."""
        if node.op in ("floor", "floordiv", "real", "held"):
            return ZERO
        from ctlc.compiler.calculus import partial  # sympy is slow to import, and `ctlc check` needs none of it

        slope = (neg(apply("floordiv", *node.args)) if which else ONE) if node.op == "mod" else partial(node, which)
        share = div(factor, slope.args[1]) if slope.op == "div" and slope.args[0] is ONE else mul(factor, slope)
        return where(apply("eq", factor, 0), 0, share) if selected and self._may_be_infinite(slope) else share

    def _may_be_infinite(self, root: Node) -> bool:
        for node in walk([root], self._risky.__contains__):
            if node not in self._risky:
                harmless = node.op == "div" and _is_divisor(node.args[1])
                self._risky[node] = (
                    (node.op in _PARTIAL_FUNCTIONS and node.kind == "real" and not harmless)
                    or (node.op == "const" and not math.isfinite(node.data))
                    or any(self._risky[arg] for arg in node.args)
                )
        return self._risky[root]


def _is_divisor(node: Node) -> bool:
    """Whether a node is plainly not zero."""
    if node.op == "max":
        return any(arg.op == "const" and arg.data > 0 for arg in node.args)
    return node.op == "const" and node.data != 0


def _with_shared_indices(part: Part, buffer: Buffer) -> Part:
    """An index that may differ between paths becomes an axis, along which the value is zero but in one place."""
    indices, value, over = list(part.indices), part.value, part.over
    for dim, index in enumerate(part.indices):
        if is_computed(index):
            axis = Axis(f"d{dim}", buffer.shape[dim])
            indices[dim], over = position(axis), (*over, axis)
            value = where_equal(position(axis), index, value)
    used = {axis for index in indices for axis in index.axes}
    return Part(tuple(indices), sum_over(value, set(over) - used), graph.ordered(used))
