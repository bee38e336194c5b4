"""Takes the guards against rounding and bad indices out of a graph, because they would hide its sense."""

from __future__ import annotations

import math
from collections.abc import Mapping

from ctlc.compiler import graph
from ctlc.compiler.arrays import Array
from ctlc.compiler.checker.clock import SLACK
from ctlc.compiler.graph import ONE, Level, Node, walk
from ctlc.compiler.indexing import rebuild
from ctlc.compiler.operations import apply, real
from ctlc.compiler.problem import STEP, Problem

_HALF, _LOWEST, _HIGHEST = map(graph.const, (0.5, -math.inf, math.inf))
_TIME_FACTORS = {graph.const(1 - SLACK), graph.const(1 + SLACK)}


class Plain:
    def __init__(self, problem: Problem, stand_ins: Mapping[Node, Node]) -> None:
        self.labels, self._stand_ins = dict(problem.labels), stand_ins
        steps = problem.steps
        rounded = steps and steps.op == "floor" and steps.args[0].op == "add" and _HALF in steps.args[0].args
        self._written = {steps: next(a for a in steps.args[0].args if a is not _HALF)} if steps and rounded else {}

    def __call__(self, array: Array) -> Array:
        nodes = walk(array.nodes, self._stand_ins.__contains__)
        forms = dict.fromkeys(_TIME_FACTORS, ONE) if set(nodes) >= _TIME_FACTORS else {}
        forms |= self._stand_ins
        written = dict(self._written)
        for node in nodes:
            if value := _written_index(node):
                written[node], forms[node.args[0]] = value, graph.truth(True)
        for node in nodes:
            if node in written:
                forms[node] = forms[written[node]]
            elif node not in forms:
                forms[node] = _unguarded(rebuild(node, [forms[arg] for arg in node.args]))
            if node in self.labels:
                self.labels.setdefault(forms[node], self.labels[node])
        return array.map(forms.__getitem__)


def _written_index(node: Node) -> Node | None:
    """The index that `indexing.as_index` would test, with a negative one counted from the end."""
    if node.op != "where" or node.args[0].op != "eq" or node.args[1].op != "floor":
        return None
    inside, wrapped = node.args[0].args
    return wrapped if counts_back(wrapped) and inside is node.args[1] else None


def counts_back(node: Node) -> bool:
    return node.op == "where" and node.args[0] is apply("lt", node.args[2], 0)


def _unguarded(node: Node) -> Node:
    """Without tests that cannot fail, and with what `Clock` does twice done once."""
    if node.op == "lt" and node.level > Level.FIXED and (node.args[0] is _LOWEST or node.args[1] is _HIGHEST):
        return graph.truth(True)
    if node is apply("lt", real(STEP), 0):
        return graph.truth(False)
    if node.op in ("and", "or"):
        first, second = node.args
        if node.op == "and" and first.op == second.op == "le" and first.args == second.args[::-1]:
            return apply("eq", *first.args)
        return first if first is second else node
    if node.op == "where" and node.args[1].op == "floor":
        value, floor = node.args[2], node.args[1]
        ceiling = apply("neg", apply("floor", apply("neg", value)))
        return value if node.args[0] is apply("le", ceiling, floor) and floor.args[0] is value else node
    return node
