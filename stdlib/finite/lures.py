"""A cost on the distance from `stop when`, which only the sweep pays, at run-time weights that are usually zero.

A path that never stops has no gradient towards stopping, whatever that would gain.
"""

from __future__ import annotations

from dataclasses import replace

from ctlc.compiler import graph
from ctlc.compiler.graph import ZERO, Buffer, Level, Node
from ctlc.compiler.operations import add, apply, mul, neg, sub, where
from ctlc.compiler.problem import Problem

_MOST = 4


def lures(problem: Problem) -> list[Node]:
    """For each way to stop, how far the states are from it."""
    ways = _ways(problem.stop.test, False) if problem.stop else []
    moving = graph.dependents(ways, [state.buffer for state in problem.states])
    return [way for way in ways if way in moving][:_MOST]


def with_lures(problem: Problem) -> Problem:
    distances, cost = lures(problem), ZERO
    for number, distance in enumerate(distances):
        weight = graph.load(Buffer("lure weights", (len(distances),), Level.SHARED), [number])
        cost = add(cost, where(apply("lt", 0, weight), mul(weight, distance), 0))
    return replace(problem, running=add(problem.running, neg(cost) if problem.maximise else cost))


def _ways(test: Node, negated: bool) -> list[Node]:
    if test.op == "not":
        return _ways(test.args[0], not negated)
    if test.op in ("and", "or"):
        first, second = (_ways(each, negated)[:_MOST] for each in test.args)
        return first + second if (test.op == "or") != negated else [add(a, b) for a in first for b in second]
    if test.op not in ("lt", "le"):
        return [ZERO]
    return [apply("max", sub(*(test.args[::-1] if negated else test.args)), 0)]
