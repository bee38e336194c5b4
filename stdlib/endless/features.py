"""The basis of a chain, with each `polynomial` taken in standardised variables, which spans the same functions."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array, read, scalar
from ctlc.compiler.derivatives import Gradient
from ctlc.compiler.graph import Axis, Buffer, Level, Node, position
from ctlc.compiler.indexing import gather
from ctlc.compiler.monomials import exponents, monomial_count, monomials
from ctlc.compiler.operations import add, apply, mul, sub, total, where
from ctlc.compiler.problem import Basis, Problem
from ctlc.compiler.program import Effect, Function, put
from ctlc.compiler.tangents import Tangent, unit_vector
from ctlc.stdlib.endless.blocks import increased
from ctlc.stdlib.finite.policies import split, state_vector

_DEFAULT_DEGREES = {1: 6, 2: 4, 3: 4, 4: 3}  # by the number of states, and 2 for more
_MOST_DEFAULT_STATES = 20


def basis_objection(problem: Problem, algorithm: str) -> str | None:
    if problem.basis or state_vector(problem).size <= _MOST_DEFAULT_STATES:
        return None
    return problem.horizon_span.describe(
        f"with more than {_MOST_DEFAULT_STATES} states, {algorithm} needs a basis", "add a line such as basis x^2"
    )


def in_a_power(problem: Problem) -> Problem:
    """With the default basis of its one state, taken in the input "power" of that state, where 0 means the log."""
    power, degree = graph.load(Buffer("power", (), Level.SHARED)), _DEFAULT_DEGREES[1]

    def raised(x: Node) -> Node:
        log = apply("log", x)
        return where(apply("eq", power, 1), x, where(apply("eq", power, 0), log, apply("exp", mul(power, log))))

    variable = state_vector(problem).map(raised)
    return replace(problem, basis=Basis(monomials(variable, degree), ((0, variable, degree),), problem.horizon_span))


def weighted_sum(terms: Iterable[tuple[Node, Node]]) -> Node:
    """Of nodes with their weights. As in Horner's rule, a multiple of an earlier node joins the weight of that one."""
    weights, parts = dict[Node, Node](), list[Node]()
    for node, weight in terms:
        weights[node] = add(weights.get(node, graph.ZERO), weight)
    order = {node: n for n, node in enumerate(weights)}
    while weights:
        node, weight = weights.popitem()
        if node.op == "mul" and (factors := [arg for arg in node.args if arg in weights]):
            shared = max(factors, key=order.__getitem__)
            weights[shared] = add(weights[shared], mul(node.args[node.args[0] is shared], weight))
        else:
            parts.append(mul(weight, node))
    return total(reversed(parts))


class Features:
    """`values` is the vector of features in `x`, a buffer of all states. Without a `basis` line, it is polynomial."""

    def __init__(self, problem: Problem, x: Buffer) -> None:
        self.x, basis, self._size = x, problem.basis, read(x).size
        self._place = (basis.span if basis else problem.horizon_span).located
        states = split(read(x), [state.buffer for state in problem.states])
        if basis:
            self.values = arrays.substitute(basis.features, states)
            self._polynomials = [(start, arrays.substitute(v, states), degree) for start, v, degree in basis.monomials]
        else:
            degree = _DEFAULT_DEGREES.get(self._size, 2)
            self.values, self._polynomials = monomials(read(x), degree), [(0, read(x), degree)]
        self.count, self._written = self.values.size, basis is not None
        self.is_polynomial = any(
            variables.nodes == read(x).nodes and monomial_count(variables.size, degree) == self.count
            for _, variables, degree in self._polynomials
        )
        self._entries: list[Node] = []  # where the features are written out one by one
        if self._polynomials:
            self._entries = self._standardised()
            self.values = arrays.stack([scalar(node) for node in self._entries])
        self.theta = read(Buffer("theta value", (self.count,), Level.SHARED))

    def _standardised(self) -> list[Node]:
        entries = [self.values.at(k) for k in range(self.count)]
        for n, (start, variables, degree) in enumerate(self._polynomials):
            centre = read(Buffer(f"polynomial {n} centre", variables.shape, Level.SHARED))
            gain = read(Buffer(f"polynomial {n} gain", variables.shape, Level.SHARED))
            # Entry by entry, so that the derivative along one state leaves the others out.
            scaled = [mul(gain.at(k), sub(variables.at(k), centre.at(k))) for k in range(variables.size)]
            own = monomials(arrays.stack([scalar(node) for node in scaled]), degree)
            entries[start : start + own.size] = [own.at(k) for k in range(own.size)]
        return entries

    def centred(self) -> Array:
        return arrays.elementwise(sub, self.values, read(Buffer("feature means", (self.count,), Level.SHARED)))

    def combined(self) -> Node:
        """The sum of the features times `theta`."""
        if not self._entries:
            return arrays.inner(self.values, self.theta)
        return weighted_sum((node, self.theta.at(k)) for k, node in enumerate(self._entries))

    def gradient(self) -> Array:
        """Of `combined`."""
        return Gradient(self.combined(), [self.x]).array(self.x)

    def adding_slopes(self, sums: Buffer, direction: Array) -> list[Effect]:
        """Adds the derivative of each feature along a direction to its entry of `sums`."""
        along = Tangent({self.x: direction})
        if not self._entries:
            return increased(sums, along.array(self.values))
        totals = [add(graph.load(sums, [k]), along.of(node)) for k, node in enumerate(self._entries)]
        return [effect for k, node in enumerate(totals) for effect in put(sums, node, graph.whole(k))]

    def slopes(self, coordinate: Node) -> Array:
        """The derivative of every feature by one state, whose index is an int node."""
        return Tangent({self.x: unit_vector(self._size, coordinate)}).array(self.values)

    def jacobian(self) -> Array:
        """The slopes by all states, in shape (states, features)."""
        if arrays.is_short(self._size):
            return arrays.stack([self.slopes(graph.whole(n)) for n in range(self._size)])
        axis = Axis("state", self._size)
        slopes = self.slopes(position(axis))
        return arrays.build((self._size, self.count), lambda n, k: gather(slopes.at(k), {axis: n}))

    def facts(self) -> dict[str, Any]:
        tables = [(start, exponents(v.size, degree).tolist()) for start, v, degree in self._polynomials]
        return {"features": self.count, "polynomials": tables, "basis": self._place, "basis written": self._written}

    def functions(self) -> list[Function]:
        """What `runtime/endless/features.py` calls."""
        variables = {str(n): each for n, (_, each, _) in enumerate(self._polynomials)}
        return [
            Function("variables", "What each polynomial is taken of.", variables, per_path=True),
            Function("features", "The features, polynomials standardised.", {"values": self.values}, per_path=True),
            Function("value", "Their sum, each times its theta.", {"values": scalar(self.combined())}, per_path=True),
        ]
