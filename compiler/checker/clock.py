"""Tests, floors and indices of continuous time that rounding cannot tip.

With 98 steps to t = 1, step 49 has t = 0.49999999999999994, and yet `t >= 0.5` must hold there. So an operation
that jumps is tried just before and just after t, and a boundary that lies between the two counts as reached.
"""

from __future__ import annotations

from ctlc.compiler.graph import Level, Node, walk
from ctlc.compiler.indexing import rebuild
from ctlc.compiler.operations import apply, div, mul, neg, real, sub, where
from ctlc.compiler.problem import STEP

SLACK = 5e-7  # relative to t: a few roundings in float32, so that both precisions decide alike


class Clock:
    def __init__(self) -> None:
        self.continuous = False
        self._sides_of: dict[Node, tuple[Node, Node] | None] = {}

    def apply(self, op: str, *args: Node) -> Node:
        """As `operations.apply`."""
        sides = self._sides(args) if op in ("floor", "floordiv", "mod", "lt", "le", "eq", "ne") else None
        if sides is None:
            return apply(op, *args)
        if op == "floordiv":
            return self.apply("floor", div(*args))
        if op == "mod":
            return mul(args[1], apply("max", sub(div(*args), self.apply("floordiv", *args)), 0))
        if op == "ne":
            return apply("not", self.apply("eq", *args))
        if op == "eq":
            return apply("and", self.apply("le", *args), self.apply("le", *args[::-1]))
        return self._settle(apply({"floor": "max", "lt": "and", "le": "or"}[op], *(apply(op, *side) for side in sides)))

    def ceil(self, value: Node) -> Node:
        return neg(self.apply("floor", neg(value)))

    def index(self, value: Node) -> Node:
        """The whole number that a value is but for rounding, or else the value."""
        if self._sides((value,)) is None:
            return value
        below = self.apply("floor", value)
        return self._settle(where(apply("le", self.ceil(value), below), below, value))

    def _settle(self, node: Node) -> Node:
        self._sides_of[node] = node, node
        return node

    def _sides(self, args: tuple[Node, ...]) -> list[tuple[Node, ...]] | None:
        """The arguments just before and just after t, if they follow from t and params alone."""
        if not self.continuous or max(arg.level for arg in args) != Level.SHARED:
            return None
        for node in walk(args, self._sides_of.__contains__):
            if node not in self._sides_of:
                self._sides_of[node] = self._around(node)
        sides = self._known_sides(args)
        return None if sides is None or sides[0] == args else sides

    def _known_sides(self, args: tuple[Node, ...]) -> list[tuple[Node, ...]] | None:
        pairs = [pair for arg in args if (pair := self._sides_of[arg])]
        return [tuple(pair[side] for pair in pairs) for side in (0, 1)] if len(pairs) == len(args) else None

    def _around(self, node: Node) -> tuple[Node, Node] | None:
        if node is real(STEP):
            return mul(1 - SLACK, node), mul(1 + SLACK, node)
        sides = self._known_sides(node.args)
        if sides is None or (node.op == "load" and node.data.level > Level.FIXED):
            return None
        return rebuild(node, sides[0]), rebuild(node, sides[1])
