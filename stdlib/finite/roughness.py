"""Finds the places in a problem where a gradient along paths may mislead. The driver then tests each one."""

from __future__ import annotations

from dataclasses import dataclass

from ctlc.compiler import graph
from ctlc.compiler.arrays import scalar
from ctlc.compiler.graph import Level, Node, walk
from ctlc.compiler.indexing import sum_over
from ctlc.compiler.operations import apply, total, where
from ctlc.dsl.errors import Span
from ctlc.stdlib.finite.adjoint import steered_states
from ctlc.stdlib.finite.closed_loop import ClosedLoop, downstream
from ctlc.stdlib.finite.constraints import user_means
from ctlc.stdlib.finite.law import dated_cost
from ctlc.stdlib.finite.stopping import ALIVE

_SWITCHES = ("lt", "le", "floor", "floordiv", "mod")
_MOST_WATCHED = 16  # beyond this, the switches of one line are watched together


@dataclass(frozen=True)
class Switch:
    """Numbers, for one step and for the horizon, that change exactly where a path may jump."""

    running: Node
    terminal: Node
    span: Span
    shared: bool  # the same on all paths, so that no noise smooths it
    grazing: bool = False  # of the one path without noise against a boundary, which matters only close to an answer


class Suspects:
    def __init__(self, loop: ClosedLoop) -> None:
        self._loop, problem = loop, loop.problem
        bounds = [end for c in problem.controls if c.domain for end in (c.domain.low, c.domain.high, c.domain.radius)]
        arrays = [
            *(array for state in problem.states for array in (state.next, state.initial)),
            *(array for array in [*bounds, *(control.policy for control in problem.controls)] if array),
        ]
        self._running = [problem.running, *(node for array in arrays for node in array.nodes)]
        self._terminal = [problem.terminal]
        for roots, times in ((self._running, {"step", "date"}), (self._terminal, {"end"})):
            measured = [(mean.distance or mean).value for mean in loop.means if mean.when & times]
            roots += [dated_cost(problem), *(node for array in measured for node in array.nodes)]
        choices = [each.buffer for each in problem.controls] + [each.buffer for each in problem.open_choices()]
        steered = [*choices, *steered_states(loop)]
        self._active = graph.dependents(self._running + self._terminal, steered)
        means = {each.buffer: each.value.nodes for each in user_means(problem)}
        steered += downstream(means | {each.buffer: each.value.nodes for each in problem.distances}, steered)
        self._active_with_means = graph.dependents(self._running + self._terminal, steered)

    def roots(self) -> list[Span]:
        """Where a root or a fractional power is taken, whose slope grows without bound near zero."""
        nodes = _find(self._running + self._terminal, ("sqrt", "pow"), self._active)
        return list(dict.fromkeys(map(self._span, nodes)))

    def switches(self) -> list[Switch]:
        loop = self._loop
        running, terminal = (
            _find(roots, _SWITCHES, self._active_with_means) for roots in (self._running, self._terminal)
        )
        groups: dict[object, list[Node]] = {}
        for node in dict.fromkeys(running + terminal):
            key = node if len(running) + len(terminal) <= _MOST_WATCHED else self._span(node).line
            groups.setdefault(key, []).append(node)
        found = [
            Switch(
                loop.closed(scalar(total(_count(node) for node in nodes if node in running))).node,
                loop.at_horizon(scalar(total(_count(node) for node in nodes if node in terminal))).node,
                self._span(nodes[0]),
                any(node.level < Level.PATH for node in nodes),
            )
            for nodes in groups.values()
        ]
        return [*self._stop(), *found]

    def steers_stop(self) -> bool:
        return bool(self._loop.stopping) and ALIVE in steered_states(self._loop)

    def _stop(self) -> list[Switch]:
        """Whether a path stops for certain, and when. Its cost jumps with those unless noise blurs the boundary."""
        loop, stop = self._loop, self._loop.problem.stop
        if not (loop.stopping and stop and self.steers_stop()):
            return []
        shared = loop.closed(scalar(_count(stop.test))).node.level < Level.PATH
        noisy = loop.problem.start_draws or loop.problem.step_draws
        grazing = all(state.motion for state in loop.problem.states) and not (shared or noisy)
        whether, when = (
            _count(apply("lt", 0, graph.load(ALIVE))),
            loop.closed(scalar(_count(loop.stopping.goes_on))).node,
        )
        return [
            Switch(running, last, stop.span, shared, grazing)
            for running, last in ((graph.ZERO, whether), (when, graph.ZERO))
        ]

    def _span(self, node: Node) -> Span:
        problem = self._loop.problem
        users = (user for user in problem.origins if node in walk([user]))
        return problem.origins.get(node) or problem.origins.get(next(users, node)) or problem.horizon_span


def _find(roots: list[Node], ops: tuple[str, ...], among: set[Node]) -> list[Node]:
    return [node for node in walk(roots) if node.op in ops and node.kind != "int" and node in among]


def _count(node: Node) -> Node:
    number = where(node, 1, 0) if node.kind == "bool" else apply("floordiv", *node.args) if node.op == "mod" else node
    return sum_over(number, number.axes)
