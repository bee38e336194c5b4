"""A problem as the planners and the episodes see it, and the buffers that they share."""

from __future__ import annotations

from dataclasses import replace

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array, Shape, read, scalar
from ctlc.compiler.graph import Buffer, Level, Node
from ctlc.compiler.indexing import rewrite
from ctlc.compiler.operations import apply, mul, real
from ctlc.compiler.problem import Problem
from ctlc.stdlib.finite.closed_loop import ClosedLoop
from ctlc.stdlib.finite.policies import split, state_vector
from ctlc.stdlib.structure.vectors import size_of

REPLICA = apply("index", graph.load(Buffer("replica number", (), Level.PATH)))


def local(name: str, *shape: int | str) -> Buffer:
    return Buffer(name, shape, Level.PATH)


def table(name: str, shape: Shape, *leading: Node) -> Array:
    """This path's replica's part of a table, whose dimensions are a step for each of `leading`, `shape`, replicas."""
    buffer = Buffer(name, (*["steps"] * len(leading), *shape, "replicas"), Level.SHARED)
    return arrays.build(shape, lambda *index: graph.load(buffer, (*leading, *index, REPLICA)))


def upper(array: Array) -> Array:
    """A symmetric matrix that reads only its upper triangle, so that the other is never computed."""
    if not arrays.is_short(array.shape[0]):
        return array
    return arrays.build(array.shape, lambda i, j: array.at(*sorted((i.data, j.data))))


class System:
    """The closed loop in which the free controls are read from the local `action`, which a planner's policy fills."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.free = [control for control in problem.controls if control.policy is None]
        self.states = [state.buffer for state in problem.states]
        self.unknowns = [each.buffer for each in problem.unknowns]
        self.d, self.p = size_of(self.states), size_of(control.buffer for control in self.free)
        self.action, self.x = local("free actions", self.p), state_vector(problem)
        self.chosen = split(read(self.action), [control.buffer for control in self.free])
        controls = [c if c.policy else replace(c, policy=self.chosen[c.buffer], domain=None) for c in problem.controls]
        self.loop = ClosedLoop(replace(problem, controls=controls))
        self.estimate = local("estimated unknowns", size_of(self.unknowns))
        self.draws = [draw.buffer for draw in problem.step_draws]
        mirror = real(graph.integer("mirror"))
        following = arrays.flatten(self.loop.next.values())
        self.next = following.map(
            rewrite(following.nodes, lambda old, _: graph.ONE if old is mirror else None).__getitem__
        )

    def believed(self, array: Array) -> Array:
        """An expression with this path's estimate for the unknowns."""
        return arrays.substitute(array, split(read(self.estimate), self.unknowns))

    def quiet(self, array: Array) -> Array:
        """An expression with each draw at the middle of its law."""
        draws = self.problem.start_draws + self.problem.step_draws
        middles = {d.buffer: arrays.broadcast(scalar(0.5 * (d.law == "uniform")), d.buffer.shape) for d in draws}
        return arrays.substitute(array, middles)

    def running_at(self, action: Array) -> Node:
        return arrays.substitute(scalar(self.loop.running), {self.action: action}).node


def scaled(factor: Node | float, array: Array) -> Array:
    return array.map(lambda node: mul(factor, node))
