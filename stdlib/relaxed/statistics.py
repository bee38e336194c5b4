"""Averages over the law of actions, reduced to the means of a few functions of the action."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array, read
from ctlc.compiler.graph import ONE, REDUCTIONS, Buffer, Level, Node, Part, position, walk
from ctlc.compiler.indexing import gather, is_computed, rebuild, sum_over
from ctlc.compiler.operations import add, div, mul, neg, product, total
from ctlc.compiler.problem import Average
from ctlc.compiler.program import Effect
from ctlc.stdlib.structure.degrees import linear_args

_MOST_TERMS = 4096


class Tangled(Exception):
    """A node is a function of both the action and an average, which does not multiply out."""


@dataclass(frozen=True)
class Statistic:
    """`mean` is a load, at positions along the axes of `value`, from a buffer that holds the mean of `value`."""

    mean: Node
    value: Node

    @property
    def array(self) -> Array:
        """`value` along dimensions of its own, or as a scalar if it is one element of its buffer."""
        axes = self.mean.axes
        shape = tuple(axis.size for axis in axes)
        return arrays.build(shape, lambda *index: gather(self.value, dict(zip(axes, index, strict=True))))

    def beside(self, role: str) -> Node:
        """The same element of another buffer of this shape."""
        return graph.load(replace(self.mean.data, name=f"{self.mean.data.name} {role}"), self.mean.args)

    def summed(self, node: Node) -> Node:
        return sum_over(node, self.mean.axes)


def store(place: Node, value: Node) -> Effect:
    """The effect that writes where the load `place` reads."""
    return Effect(place.data, Part(place.args, value, place.axes))


class Statistics:
    """Whatever is linear stays outside the means, so `B @ u` costs one product a path and not one a particle.

    With `coarse`, a sum of statistics is one statistic, which saves memory but hides the coordinates in it.
    """

    def __init__(self, controls: Sequence[Buffer], averages: Iterable[Average], coarse: bool) -> None:
        self.means = {control: replace(control, name=f"{control.name} mean") for control in controls}
        self._coarse, self._averages = coarse, dict[Buffer, Array]()
        self._found = {
            node: Statistic(graph.load(mean, node.args), node)
            for control, mean in self.means.items()
            for node in read(control).nodes
        }
        for average in averages:
            self._averages[average.buffer] = self.averaged(average.value)

    @property
    def all(self) -> list[Statistic]:
        return list(self._found.values())

    def averaged(self, array: Array) -> Array:
        """The mean of an expression over the law, as a function of the statistics' means."""
        return self.resolved(array.map(self._linearised(array.nodes).__getitem__))

    def resolved(self, array: Array) -> Array:
        """An expression with the statistics' means in place of each `avg`."""
        return arrays.substitute(array, self._averages)

    def whole(self, node: Node) -> Node:
        """The mean of a node, as one statistic."""
        if node not in self._found:
            buffer = Buffer(f"statistic {len(self._found)}", tuple(axis.size for axis in node.axes), Level.PATH)
            self._found[node] = Statistic(graph.load(buffer, map(position, node.axes)), node)
        return self._found[node].mean

    def _linearised(self, roots: list[Node]) -> dict[Node, Node]:
        active, of_law = graph.dependents(roots, self.means), graph.dependents(roots, self._averages)

        def is_curved(node: Node) -> bool:
            if node.op == "sum" and self._coarse and node not in of_law:
                return is_curved(node.args[0])
            if node.op == "mul":
                return all(arg in active for arg in node.args)
            divides = node.op == "div" and node.args[1] in active
            return divides or any(arg in active and arg not in linear_args(node) for arg in node.args)

        forms: dict[Node, Node] = {}
        for node in walk(roots, lambda each: each not in active or is_curved(each)):
            if node not in active:
                forms[node] = node
            elif is_curved(node) and node in of_law:
                terms = [(weight, product(factors)) for factors, weight in _terms(node, active, of_law).items()]
                means = self._linearised([term for _, term in terms])
                forms[node] = total(mul(weight, means[term]) for weight, term in terms)
            elif is_curved(node):
                forms[node] = self.whole(node)
            elif node.op == "load":
                forms[node] = graph.load(self.means[node.data], node.args)
            else:
                forms[node] = rebuild(node, [forms[arg] for arg in node.args])
        return forms

    def owner(self, statistic: Statistic) -> Node | None:
        """The one entry of a control that each element of a statistic depends on, if there is just one."""
        active = graph.dependents([statistic.value], self.means)
        loads = [node for node in active if node.op == "load"]
        moved = any(node.op in (*REDUCTIONS, "gather", "scatter") for node in active)
        return loads[0] if len(loads) == 1 and not moved and not any(map(is_computed, loads[0].args)) else None


def _terms(root: Node, active: set[Node], of_law: set[Node]) -> dict[tuple[Node, ...], Node]:
    """A polynomial such as (u - avg(u))^2, as weights that read no action by factors that read no average."""
    order = walk([root], lambda node: not (node in active and node in of_law))
    found: dict[Node, dict[tuple[Node, ...], Node]] = {}
    for node in order:
        if not (node in active and node in of_law):
            found[node] = {(node,): ONE} if node in active else {(): node}
            continue
        first, last = found[node.args[0]].items(), found[node.args[-1]].items()
        if node.op in ("add", "sub", "neg"):
            terms = [*(first if node.op != "neg" else ()), *((f, w if node.op == "add" else neg(w)) for f, w in last)]
        elif node.op == "mul" and len(first) * len(last) <= _MOST_TERMS:
            terms = [(tuple(sorted(f + g, key=order.index)), mul(v, w)) for f, v in first for g, w in last]
        elif node.op == "div" and node.args[1] not in active:
            terms = [(factors, div(weight, node.args[1])) for factors, weight in first]
        else:
            raise Tangled(node)
        merged = found[node] = {}
        for factors, weight in terms:
            merged[factors] = add(merged[factors], weight) if factors in merged else weight
    return found[root]
