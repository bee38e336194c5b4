"""Tests, floors and indices of continuous time that rounding cannot tip.

With 98 steps to t = 1, step 49 has t = 0.49999999999999994, and yet `t >= 0.5` must hold there. So an operation
that jumps is tried just before and just after t, and a boundary that lies between the two counts as reached.
"""

from __future__ import annotations

from ctlc.compiler.graph import Level, Node, walk
from ctlc.compiler.indexing import rewrite
from ctlc.compiler.operations import apply, div, mul, neg, real, sub, where
from ctlc.compiler.problem import STEP

_SLACK = 5e-7  # relative to t: a few roundings in float32, so that both precisions decide alike


class Clock:
    def __init__(self) -> None:
        self.continuous = False
        self._settled: set[Node] = set()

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
        self._settled.add(node)
        return node

    def _sides(self, args: tuple[Node, ...]) -> list[tuple[Node, ...]] | None:
        """The arguments just before and just after t, if they follow from t and params alone."""
        if not self.continuous or max(arg.level for arg in args) != Level.SHARED:
            return None
        if any(node.op == "load" and node.data.level > Level.FIXED for node in walk(args)):
            return None
        sides = [self._at(args, mul(1 + slack, real(STEP))) for slack in (-_SLACK, _SLACK)]
        return None if sides[0] == args else sides

    def _at(self, args: tuple[Node, ...], step: Node) -> tuple[Node, ...]:
        forms = rewrite(args, lambda old, _: step if old is real(STEP) else old if old in self._settled else None)
        return tuple(forms[arg] for arg in args)
