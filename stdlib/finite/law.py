"""The law of the state, as tables of means over paths with a row for each time.

Kernels read the tables and add up what belongs in them, so paths stay independent and the time loop stays fused.
The driver repeats a kernel until the tables agree with the paths.

A distance is a mean too. With a kernel k, anchors A drawn from the law and anchors B from the target, it is the mean
of 2 (mean k(x, A) - mean k(x, B)) + mean k(B, B) - mean k(A, A), and so is its gradient with the anchors held fixed.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import networkx as nx

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array, read, scalar
from ctlc.compiler.graph import Axis, Buffer, Level, Node, position
from ctlc.compiler.indexing import reduce, rewrite
from ctlc.compiler.operations import add, apply, div, mul, neg, real, sub, total, where
from ctlc.compiler.problem import STEP, Distance, Problem
from ctlc.compiler.program import Function

FEATURES = ("E(...)", "energy_distance", "mmd", "cost at")
_DUE = Buffer("cost is due", ("points",), Level.SHARED)
DUE = apply("index", graph.load(_DUE, [STEP]))  # 1 at a step where a `cost at` line is charged, else 0


@dataclass(frozen=True)
class Mean:
    """`when` holds the times at which it is needed: "step", "date" (of a `cost at` line) and "end"."""

    stand_in: Buffer
    value: Array
    when: frozenset[str]
    distance: Distance | None

    @property
    def table(self) -> Buffer:
        return Buffer(f"{self.stand_in.name} means", ("points", *self.stand_in.shape), Level.SHARED)

    @property
    def prices(self) -> Buffer:
        """The derivative of the whole cost by the table."""
        return Buffer(f"{self.stand_in.name} prices", self.table.shape, Level.SHARED)


def dated_cost(problem: Problem) -> Node:
    """What the `cost at` lines charge at this step."""

    def charged(step: Node, value: Node) -> Node:
        return where(apply("eq", step, real(STEP)), value, 0)

    lines = problem.timed_costs
    return total(arrays.reduce("sum", arrays.elementwise(charged, each.steps, each.values)).node for each in lines)


def means(problem: Problem) -> list[Mean]:
    """Each after those that it reads."""
    values = {each.buffer: each.value for each in problem.expectations}
    values |= {each.buffer: each.value for each in problem.distances}
    reads = nx.DiGraph()
    for buffer, value in values.items():
        reads.add_edges_from((buffer, source) for source in graph.buffers_read(value.nodes))
    users = {
        "step": [problem.running, *_moving(problem)],
        "date": [dated_cost(problem)],
        "end": [dated_cost(problem), problem.terminal, *(n for each in problem.reports.values() for n in each.nodes)],
    }
    for when, roots in users.items():
        reads.add_node(when)
        reads.add_edges_from((when, source) for source in graph.buffers_read(roots))
    needed = {when: nx.descendants(reads, when) for when in users}
    needed["date"] -= needed["step"]
    distances, found = {each.buffer: each for each in problem.distances}, []
    for buffer, value in values.items():
        times, distance = frozenset(when for when in users if buffer in needed[when]), distances.get(buffer)
        found.append(Mean(buffer, _witness(distance, times) if distance else value, times, distance))
    return found


def _moving(problem: Problem) -> list[Node]:
    """All that decides where a path goes."""
    domains = [each.domain for each in problem.controls if each.domain]
    bounds = [end for domain in domains for end in (domain.low, domain.high, domain.radius)]
    parts = [*(each.next for each in problem.states), *(each.policy for each in problem.controls), *bounds]
    return [node for array in parts if array for node in array.nodes]


def _witness(distance: Distance, when: frozenset[str]) -> Array:
    name, x = distance.buffer.name, distance.value
    axis, row = Axis("anchor", f"{name} anchor count"), STEP if when != {"end"} else graph.whole(0)

    def closeness(side: str) -> Node:
        anchors = Buffer(f"{name} {side} anchors", (f"{name} rows", axis.size, x.size), Level.SHARED)
        gap = arrays.elementwise(sub, x, read(anchors, row, position(axis)))
        square = arrays.inner(gap, gap)
        if distance.bandwidth:
            kernel = apply("exp", div(square, mul(-2, mul(distance.bandwidth, distance.bandwidth))))
        elif x.size == 1:
            kernel = neg(apply("abs", gap.at(0)))
        else:
            kernel = neg(where(apply("lt", 0, square), apply("sqrt", square), 0))
        return div(reduce("sum", kernel, axis), real(graph.extent(axis.size)))

    offsets = Buffer(f"{name} offsets", (f"{name} rows",), Level.SHARED)
    return scalar(add(mul(2, sub(closeness("own"), closeness("target"))), graph.load(offsets, [row])))


def law_functions(problem: Problem) -> list[Function]:
    functions = [_target_function(distance) for distance in problem.distances]
    if problem.timed_costs:
        steps = arrays.flatten(each.steps for each in problem.timed_costs)

        def is_due(step: Node) -> Node:
            return arrays.fold(
                "greatest", steps.size, lambda n: where(apply("eq", steps.at(n), real(step)), 1, 0), [step]
            )

        due = {_DUE.name: arrays.build(_DUE.shape, is_due)}
        functions.append(Function("timetable", "The steps at which a cost is charged.", due))
    return functions


def _target_function(distance: Distance) -> Function:
    own_step = graph.load(Buffer("step of draw", (), Level.PATH))
    forms = rewrite(distance.target.nodes, lambda old, _: own_step if old is real(STEP) else None)
    results = {"draws": distance.target.map(forms.__getitem__), "bandwidth": scalar(distance.bandwidth or 0)}
    return Function(f"{distance.buffer.name} target", "Draws from the target of a distance.", results, per_path=True)


def law_facts(problem: Problem, found: list[Mean]) -> dict[str, Any] | None:
    if not found:
        return None
    stand_ins = {mean.stand_in for mean in found}
    depths: dict[Buffer, int] = {}
    for mean in found:
        depths[mean.stand_in] = 1 + max((depths.get(b, 0) for b in graph.buffers_read(mean.value.nodes)), default=0)
    feeds_back = bool(stand_ins & set(graph.buffers_read(_moving(problem))))
    outcomes = [problem.running, problem.terminal, dated_cost(problem)]
    outcomes += [node for report in problem.reports.values() for node in report.nodes]
    charged = [problem.running, problem.terminal, dated_cost(problem), *_moving(problem)]
    for mean in reversed(found):
        charged += mean.value.nodes if mean.stand_in in graph.buffers_read(charged) else []
    return {
        "priced": [mean.stand_in.name for mean in found if mean.stand_in in graph.buffers_read(charged)],
        "means": [(mean.stand_in.name, mean.stand_in.shape) for mean in found],
        "distances": [_distance_facts(mean.distance, mean.when) for mean in found if mean.distance],
        "depth": max(depths.values()),
        "feeds back": feeds_back,
        "separable": not feeds_back and max(depths.values()) == 1 and _add_the_same(outcomes, stand_ins),
    }


def _distance_facts(distance: Distance, when: frozenset[str]) -> dict[str, Any]:
    return {
        "name": distance.buffer.name,
        "size": distance.value.size,
        "at end only": when == {"end"},
        "draws": [(draw.buffer.name, draw.buffer.shape, draw.law) for draw in distance.draws],
    }


def _add_the_same(outcomes: Iterable[Node], stand_ins: set[Buffer]) -> bool:
    """Whether the means only add the same amount to every path's outcomes."""
    outcomes = list(outcomes)
    affected = graph.dependents(outcomes, stand_ins)
    for node in graph.walk(outcomes):
        if node in affected and node.level == Level.PATH:
            others = [arg for arg in node.args if arg not in affected]
            scaled = node.op == "mul" and others and all(arg.level < Level.PATH for arg in others)
            if not (node.op in ("add", "sub", "neg", "sum") or scaled):
                return False
    return True
