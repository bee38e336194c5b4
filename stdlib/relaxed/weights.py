"""The weights of a cloud's particles."""

from __future__ import annotations

import math

from ctlc.compiler.graph import Node, const, integer
from ctlc.compiler.operations import add, apply, is_finite, mul, sub, where
from ctlc.stdlib.runtime.relaxed.common import FAINTEST

PARTICLE = integer("particle")
_DEGREE, _POWER = 4, 16


def defined(log: Node) -> Node:
    """An action whose cost is undefined gets no weight."""
    return where(is_finite(log), log, -math.inf)


def weight(log: Node, top: Node) -> Node:
    """exp(log - top) to within 4e-6, which is far closer than any cloud resolves a law, at a third of exp's cost."""
    gap, root = sub(log, top), const(0)
    for n in reversed(range(_DEGREE + 1)):
        root = add(mul(root, gap), 1 / (math.factorial(n) * _POWER**n))
    return where(apply("lt", gap, FAINTEST), 0, apply("pow", root, _POWER))


def times_weight(weight_: Node, value: Node) -> Node:
    return where(apply("eq", weight_, 0), 0, mul(weight_, value))
