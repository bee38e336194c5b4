"""Forward-mode derivatives of a graph, as graphs: products of a Jacobian and a vector."""

from __future__ import annotations

from collections.abc import Mapping

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array
from ctlc.compiler.derivatives import SELECTIONS, Slopes, takes_first
from ctlc.compiler.graph import ZERO, Buffer, Node, Part, walk
from ctlc.compiler.indexing import gather, reduce, scatter
from ctlc.compiler.operations import apply, div, total, where, where_equal


class Tangent:
    """How nodes change when some buffers move along `directions`, which are arrays of their shapes.

    A direction's nodes may have further axes, under names that the graph does not use, to carry many directions at
    once. A branch that is not taken contributes exactly zero, even where its own derivative is infinite or NaN.
    """

    def __init__(self, directions: Mapping[Buffer, Array]) -> None:
        self._directions = directions
        self._tangents: dict[Node, Node] = {}
        self._selected: set[Node] = set()  # their tangents may be the zero of a branch that does not move
        self._slopes = Slopes()

    def of(self, root: Node) -> Node:
        for node in walk([root], self._tangents.__contains__):
            if node not in self._tangents:
                tangent = self._tangents[node] = self._push(node) if node.kind == "real" else ZERO
                selects = node.op in SELECTIONS or (node.op == "load" and tangent.op == "where")
                if tangent is not ZERO and (selects or any(arg in self._selected for arg in node.args)):
                    self._selected.add(node)
        return self._tangents[root]

    def array(self, array: Array) -> Array:
        return array.map(self.of)

    def _push(self, node: Node) -> Node:
        op, args = node.op, node.args
        if op == "load":
            return self._directions[node.data].at(*args) if node.data in self._directions else ZERO
        moves = [self._tangents[arg] for arg in args]
        if all(move is ZERO for move in moves):
            return ZERO
        if op == "gather":
            return gather(moves[0], dict(zip(node.data, args[1:], strict=True)))
        if op == "scatter":
            parts = [Part(part.indices, self._tangents[part.value], part.over) for part in graph.parts(node)]
            return scatter(node.data[0], parts)
        if op == "sum":
            return reduce("sum", moves[0], node.data)
        if op in ("greatest", "least"):
            attained = apply("eq", args[0], node)
            return div(*(reduce("sum", where(attained, each, 0), node.data) for each in (moves[0], 1)))
        if op in SELECTIONS:
            return where(takes_first(node), *moves[-2:])
        return total(
            self._slopes.times(node, which, move, args[which] in self._selected)
            for which, move in enumerate(moves)
            if move is not ZERO
        )


def unit_vector(size: int, index: Node) -> Array:
    """The direction of one coordinate. `index` is an int: a number, a loop's counter or a position along an axis."""
    return arrays.build((size,), lambda each: where_equal(each, index, 1))
