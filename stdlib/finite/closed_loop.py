"""A problem with its policies in place: one step and the end of a path, as functions of the states alone."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

import networkx as nx

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array, read, scalar
from ctlc.compiler.graph import Buffer, Level, Node, integer
from ctlc.compiler.indexing import rewrite
from ctlc.compiler.operations import FUNCTIONS, add, apply, mul, real, sub, total, where
from ctlc.compiler.problem import DT, STEP, Problem
from ctlc.stdlib.finite import law
from ctlc.stdlib.finite.law import Mean, dated_cost, means
from ctlc.stdlib.finite.policies import Network, project
from ctlc.stdlib.finite.stopping import Stopping

FEATURES = (*law.FEATURES, "jumps", "stop when")  # what a closed loop gets right
STEPS = integer("steps")
MIRROR = real(integer("mirror"))
KNOT = apply("floordiv", mul(STEP, integer("knots")), STEPS)


class ClosedLoop:
    """Costs are discounted and to be minimised: a reward has its sign changed.

    The run-time integer "mirror", 1 or -1, is the sign of all normal draws. With `baseline`, the run-time
    integer "baseline" can replace each policy by the feasible action nearest zero. `output` stands in for the default
    policy's. Where paths stop, `initial` and
    `next` hold hidden states too, and `running` includes what the paths that stop pay.
    """

    def __init__(self, problem: Problem, baseline: bool = False, output: Array | None = None) -> None:
        self.problem = problem
        self.labels: dict[Node, str] = {}
        self.weights = {
            w.buffer: Buffer(w.buffer.name, ("knots", *w.buffer.shape), Level.SHARED) for w in problem.weights
        }
        free = any(control.policy is None for control in problem.controls)
        self.network = Network(problem, KNOT) if free else None
        self.trained = [
            *(learned.buffer for learned in problem.learned),
            *self.weights.values(),
            *(self.network.trained if self.network else ()),
        ]
        mirror = MIRROR
        if self.network:  # its search may turn the noise up, by tenths
            mirror = mul(mirror, add(1, mul(0.1, real(integer("extra noise")))))
        self._values: dict[Buffer, Array] = {old: read(new, KNOT) for old, new in self.weights.items()}
        for draw in (*problem.start_draws, *problem.step_draws):
            if draw.law == "normal":
                self._values[draw.buffer] = read(draw.buffer).map(lambda node: mul(mirror, node))
        self.means = means(problem)
        self._values |= {mean.stand_in: read(mean.table, STEP) for mean in self.means}
        self.actions = self._actions(baseline, output)
        self._values |= self.actions
        for buffer, action in self.actions.items():
            self.labels |= {node: buffer.name for node in action.nodes if node.op != "const"}
        self.initial = {state.buffer: self.closed(state.initial) for state in problem.states}
        following = {state.buffer: state.next for state in problem.states}
        running, length, dated = problem.running, graph.load(DT), dated_cost(problem)
        terminal = add(problem.terminal, dated)
        self.stopping = stopping = Stopping(problem) if problem.stop else None
        if stopping:
            self.initial |= stopping.initial
            self.means = [replace(mean, value=stopping.measured[mean.stand_in]) for mean in self.means]
            following, running, length = stopping.next, stopping.cost, graph.ONE
            dated = stopping.of_living(scalar(dated)).node
            terminal = add(stopping.terminal, dated)
        self.next = {buffer: self.closed(value) for buffer, value in following.items()}
        weight = mul(-1 if problem.maximise else 1, apply("exp", mul(apply("log", problem.discount), real(STEP))))
        self.running = self.closed(scalar(mul(mul(weight, length), running))).node
        self.dated = self.closed(scalar(mul(weight, dated))).node  # charged only where `law.DUE`
        self.terminal = self.at_horizon(scalar(mul(weight, terminal))).node

    def closed(self, array: Array) -> Array:
        """An expression of the problem, with policies for controls and this knot's particles for weights."""
        return self._relabelled(array, arrays.substitution(array.nodes, self._values))

    def at_horizon(self, array: Array) -> Array:
        closed, ends = self.closed(array), {STEP: STEPS, KNOT: sub(integer("knots"), 1)}
        return self._relabelled(closed, rewrite(closed.nodes, lambda old, _: ends.get(old)))

    def measured(self, when: str) -> list[tuple[Mean, Node, Array]]:
        """The means that are taken at a "step", a "date" or the "end", each with its table's row and a path's term."""
        row, close = (STEPS, self.at_horizon) if when == "end" else (STEP, self.closed)
        return [(mean, row, close(mean.value)) for mean in self.means if when in mean.when]

    def charges(self, when: str) -> Node:
        """What a path pays, at the tables' prices, for what it adds to them."""
        return total(arrays.inner(read(mean.prices, row), term) for mean, row, term in self.measured(when))

    def _relabelled(self, array: Array, forms: dict[Node, Node]) -> Array:
        for old, new in forms.items():
            label = self.problem.labels.get(old) or self.labels.get(old)
            if label and new.op != "const":
                self.labels.setdefault(new, label)
        return array.map(forms.__getitem__)

    def _actions(self, baseline: bool, output: Array | None) -> dict[Buffer, Array]:
        chosen = self.network.actions(output) if self.network else {}
        actions = {}
        for control in self.problem.controls:
            action = project(control, control.policy) if control.policy else chosen[control.buffer]
            if baseline:
                idle = project(control, arrays.broadcast(scalar(0), action.shape))
                idling = apply("lt", 0, real(integer("baseline")))
                action = arrays.elementwise(lambda a, b, test=idling: where(test, a, b), idle, action)
            actions[control.buffer] = self.closed(action)
        return actions


def downstream(rules: Mapping[Buffer, list[Node]], sources: Iterable[Buffer]) -> set[Buffer]:
    """Some sources and all that they can move, where each buffer is computed from its nodes in `rules`."""
    flow = nx.DiGraph((source, buffer) for buffer, nodes in rules.items() for source in graph.buffers_read(nodes))
    flow.add_node("sources")
    flow.add_edges_from(("sources", source) for source in sources)
    return nx.descendants(flow, "sources")


def work(roots: Iterable[Node]) -> dict[str, int]:
    """Roughly the arithmetic operations in some nodes: under "" those done once, and by run-time size the others."""
    counts = {"": 0}
    for node in graph.walk(roots):
        if node.level == Level.PATH and node.op not in ("load", "gather"):
            size, key = 15 if is_costly(node) else 1, ""
            for axis in node.axes:
                size, key = (size, axis.size) if isinstance(axis.size, str) else (size * axis.size, key)
            counts[key] = counts.get(key, 0) + size
    return counts


def is_costly(node: Node) -> bool:
    return node.op in FUNCTIONS and node.op not in ("abs", "floor", "min", "max", "sqrt")
