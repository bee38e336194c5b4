"""Lets the forward kernel step on the noise of a run with twice the steps, so that the two differ by the step alone.

With the run-time integer "halves" at 2, each step draws what that run draws in two, and adds up their increments.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array, elementwise, read, scalar
from ctlc.compiler.graph import ZERO, Buffer, Level, Node, integer
from ctlc.compiler.indexing import rewrite
from ctlc.compiler.operations import add, apply, div, mul, real, where
from ctlc.compiler.problem import DT, STEP, Draw, Problem
from ctlc.compiler.program import Kernel, put

_HALF, _HALVES = integer("half"), integer("halves")


def can_halve(problem: Problem) -> bool:
    """Whether there is a value, and half the step would pose the same problem: nothing happens once a step."""
    of_processes = {*problem.brownian_draws, *(draw for each in problem.jumps for draw in each.draws)}
    stepwise = any(state.shock is None for state in problem.states) or not of_processes.issuperset(problem.step_draws)
    return bool(problem.cost_spans) and not stepwise


class PairedNoise:
    def __init__(self, problem: Problem, closed: Callable[[Array], Array]) -> None:
        self._streams = dict(enumerate(problem.step_draws, len(problem.start_draws)))
        self._twins = {
            draw.buffer: replace(draw.buffer, name=f"{draw.buffer.name} half") for draw in problem.step_draws
        }
        in_half = {buffer: read(twin) for buffer, twin in self._twins.items()} | {DT: scalar(div(graph.load(DT), 2))}
        self._terms: dict[Buffer, Array] = {}  # by the local that adds them up
        self._normals: dict[Buffer, Buffer] = {}
        self._jumps: dict[Node, Node] = {}
        for draw in problem.brownian_draws:
            pair = self._normals[draw.buffer] = replace(draw.buffer, name=f"{draw.buffer.name} pair")
            self._terms[pair] = in_half[draw.buffer].map(lambda node: mul(math.sqrt(0.5), node))
        for each in problem.jumps:
            increment = closed(each.increment)
            pair = Buffer(f"{each.clock.name} pair", increment.shape, Level.PATH)
            self._terms[pair] = arrays.substitute(_in_half_steps(increment), in_half)
            self._jumps |= dict(zip(increment.nodes, read(pair).nodes, strict=True))

    def start(self, kernel: Kernel) -> None:
        kernel.do(*(put(pair, term.map(lambda _: ZERO)) for pair, term in self._terms.items()))

    def draw(self, kernel: Kernel) -> None:
        """To be called within the time loop."""

        def added(so_far: Node, term: Node) -> Node:
            return add(where(apply("lt", 0, real(_HALF)), so_far, 0), term)

        with kernel.loop(_HALF, _HALVES):
            for stream, draw in self._streams.items():
                kernel.sample(Draw(self._twins[draw.buffer], draw.law), stream, add(mul(STEP, 2), _HALF))
            kernel.do(*(put(pair, elementwise(added, read(pair), term)) for pair, term in self._terms.items()))

    def applied(self, kernel: Kernel) -> Kernel:
        """The kernel reading the pairs' sums in place of its own noise, if they are drawn."""
        paired = apply("lt", 0, real(_HALVES))

        def rule(old: Node, new: Node) -> Node | None:
            if old.op == "load" and old.data in self._normals:
                return where(paired, graph.load(self._normals[old.data], new.args), new)
            return where(paired, self._jumps[old], new) if old in self._jumps else None

        return kernel.rewritten(rewrite(kernel.roots(), rule))


def _in_half_steps(array: Array) -> Array:
    """Time is the step's number times its length, and both halves keep the rate of the whole step's start."""
    now = mul(2, real(STEP))
    return array.map(rewrite(array.nodes, lambda old, _: now if old is real(STEP) else None).__getitem__)
