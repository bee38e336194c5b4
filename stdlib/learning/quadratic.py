"""The planner for linear-quadratic problems: a path is a replica, and runs the Riccati recursion for its estimate.

As in `runtime/riccati/recursions.py`, one symmetric matrix holds a quadratic in (1, x) or in (1, x, u).
"""

from __future__ import annotations

import math
from collections.abc import Iterable

from ctlc.compiler import arrays
from ctlc.compiler.arrays import Array, elementwise, matmul, read
from ctlc.compiler.graph import ONE, ZERO, Buffer, Level, Node
from ctlc.compiler.operations import add, apply, div, mul, neg, sub, total, where
from ctlc.compiler.problem import STEP, Problem
from ctlc.compiler.program import Function, Kernel, put
from ctlc.stdlib.finite.closed_loop import STEPS
from ctlc.stdlib.finite.policies import split
from ctlc.stdlib.learning.polynomials import Polynomial, dot, entries, expand, factorise, matrix, vector
from ctlc.stdlib.learning.system import System, local, table, upper
from ctlc.stdlib.structure.degrees import degree
from ctlc.stdlib.structure.quadratic import not_quadratic

_ROUNDING = 1e-12


def is_quadratic(problem: Problem) -> bool:
    moves, draws = [node for state in problem.states for node in state.next.nodes], problem.step_draws
    plain = all(degree(moves, [draw.buffer]) == 0 for draw in draws if draw.law != "normal")
    return plain and degree(moves, [draw.buffer for draw in draws]) <= 1 and not not_quadratic(problem)


def _transposed(array: Array) -> Array:
    return arrays.build(array.shape[::-1], lambda i, j: array.at(j, i))


def _sandwich(outer: Array, inner: Array) -> Array:
    return upper(matmul(_transposed(outer), matmul(inner, outer)))


class QuadraticPlanner:
    """States are measured from a typical initial state, so that no digits are lost far from the origin."""

    name = "quadratic"

    def __init__(self, system: System) -> None:
        self.system = system
        self.centre = system.quiet(arrays.flatten(system.loop.initial.values()))
        self._gains = local("gain tape", "steps", system.p, 1 + system.d)

    def prepare(self, kernel: Kernel) -> None:
        """Copies the replica's gains, which are slow to gather, for all the episodes of this path."""
        with kernel.loop(STEP, STEPS):
            kernel.do(put(self._gains, self._looked_up(), STEP))

    def _looked_up(self) -> Array:
        return table("policy gains", self._gains.shape[1:], STEP)

    def act(self, kernel: Kernel, prepared: bool) -> None:
        gains, gap = (
            read(self._gains, STEP) if prepared else self._looked_up(),
            elementwise(sub, self.system.x, self.centre),
        )
        kernel.do(put(self.system.action, matmul(gains, arrays.concatenate([vector([ONE]), gap]))))

    def functions(self) -> list[Function]:
        return [Function("centre", "Where the gains measure the states from.", {"value": self.centre})]

    def _expanded(self, nodes: Iterable[Node]) -> list[Polynomial]:
        system = self.system
        gap = Buffer("state gap", (system.d,), Level.PATH)
        shifted = arrays.substitution(
            listed := list(nodes), split(elementwise(add, self.centre, read(gap)), system.states)
        )
        return expand([shifted[node] for node in listed], [gap, system.action])

    def _form(self, node: Node, size: int) -> Array:
        rows = [[ZERO] * size for _ in range(size)]
        for monomial, coefficient in self._expanded([node])[0].items():
            i, j = (0, 0, *(1 + place for place in monomial))[-2:]
            rows[i][j] = rows[j][i] = coefficient if i == j else mul(0.5, coefficient)
        return matrix(rows)

    def _linear(self, nodes: Iterable[Node], first: Node) -> Array:
        """The matrix from (1, x, u) to (first, nodes)."""
        monomials = [(), *((place,) for place in range(self.system.d + self.system.p))]
        rows: list[Polynomial] = [{(): first}, *self._expanded(nodes)]
        return matrix([row.get(each, ZERO) for each in monomials] for row in rows)

    def kernels(self) -> list[Kernel]:
        system, size = self.system, 1 + self.system.d
        p, cost = system.p, self._form(system.loop.running, size + system.p)
        rows = expand(entries(system.next), system.draws)
        move = self._linear([sub(row.get((), ZERO), c) for row, c in zip(rows, entries(self.centre), strict=True)], ONE)
        loadings = [[row.get(draw, ZERO) for row in rows] for draw in sorted({m for row in rows for m in row if m})]
        varying = [each for each in loadings if degree(each, [*system.states, system.action])]
        shocks = [self._linear(each, ZERO) for each in varying]
        sides = [[ZERO, *each] for each in loadings if each not in varying]
        covariance = matrix([total(mul(s[i], s[j]) for s in sides) for j in range(size)] for i in range(size))

        def noise(value: Array) -> Array:
            found = arrays.build(cost.shape, lambda i, j: where(_are_zero(i, j), arrays.inner(value, covariance), 0))
            for shock in shocks:
                found = elementwise(add, found, _sandwich(shock, value))
            return found

        def hamiltonian(value: Array, dynamics: Array) -> Array:
            return elementwise(lambda a, b, c: add(add(a, b), c), cost, noise(value), _sandwich(dynamics, value))

        kernel = Kernel("plan", "Finds the best gains for an estimate, and their exact cost in the true system.")
        believed, true = local("believed value", size, size), local("true value", size, size)
        sums = {name: local(f"{name} so far", *shape) for name, shape in _totals(p).items()}
        terminal = self._form(system.loop.terminal, size)
        kernel.do(put(believed, terminal), put(true, terminal))
        kernel.do(*(put(each, arrays.broadcast(arrays.scalar(0), each.shape)) for each in sums.values()))
        gains = kernel.output("policy gains", ("steps", p, size))
        with kernel.loop(STEP, STEPS, backwards=True):
            value = upper(read(believed))
            whole, real = hamiltonian(value, system.believed(move)), hamiltonian(upper(read(true)), move)
            gain, trouble = _least(whole, size)
            added = {
                "believed curvature": vector(whole.at(n, n) for n in range(size, size + p)),
                "true curvature": vector(real.at(n, n) for n in range(size, size + p)),
                "noise cost": arrays.scalar(noise(value).at(0, 0)),
                "noise variance": arrays.scalar(mul(4, _sandwich(value, covariance).at(0, 0))),
                "unbounded": arrays.scalar(trouble),
            }
            kernel.do(
                put(gains, gain, STEP),
                put(believed, _under(whole, gain, optimal=True)),
                put(true, _under(real, gain, optimal=False)),
                *(put(sums[name], elementwise(add, read(sums[name]), each)) for name, each in added.items()),
            )
        results = {"cost form": upper(read(true)), **{name: read(each) for name, each in sums.items()}}
        kernel.do(*(put(kernel.output(name, array.shape), array) for name, array in results.items()))
        return [kernel]


def _totals(p: int) -> dict[str, tuple[int, ...]]:
    return {"believed curvature": (p,), "true curvature": (p,), "noise cost": (), "noise variance": (), "unbounded": ()}


def _are_zero(i: Node, j: Node) -> Node:
    return apply("eq", apply("real", add(i, j)), 0)


def _block(array: Array, first: tuple[int, int], shape: tuple[int, int]) -> Array:
    return arrays.build(shape, lambda i, j: array.at(add(i, first[0]), add(j, first[1])))


def _least(whole: Array, size: int) -> tuple[Array, Node]:
    """The gain that minimises a quadratic in (1, x, u), and 1 if there is none. An idle action is left at zero."""
    p = int(whole.shape[0]) - size
    curvature = [[whole.at(size + min(i, j), size + max(i, j)) for j in range(p)] for i in range(p)]
    faults: list[Node] = []

    def settle(k: int, pivot: Node) -> Node:
        level = mul(_ROUNDING, apply("abs", curvature[k][k]))
        faults.append(apply("lt", pivot, mul(-1e3, level)))
        return where(apply("lt", level, pivot), pivot, math.inf)

    inverse, pivots = factorise(curvature, settle)
    for row, pivot in zip(inverse, pivots, strict=True):
        terms = [mul(each, whole.at(0, size + n)) for n, each in enumerate(row)]
        sloping = apply("lt", mul(1e-6, total(apply("abs", each) for each in terms)), apply("abs", total(terms)))
        faults.append(apply("and", sloping, apply("eq", pivot, math.inf)))
    columns = list(zip(*inverse, strict=True))
    weighted = [[mul(each, neg(div(1, pivot))) for each, pivot in zip(c, pivots, strict=True)] for c in columns]
    solver = matrix([dot(weighted[min(i, j)], columns[max(i, j)]) for j in range(p)] for i in range(p))
    return matmul(solver, _block(whole, (size, 0), (p, size))), total(where(each, 1, 0) for each in faults)


def _under(whole: Array, gain: Array, optimal: bool) -> Array:
    """A quadratic in (1, x, u) as one in (1, x), where u = gain (1, x)."""
    p, size = map(int, gain.shape)
    cross = _block(whole, (size, 0), (p, size))
    found = elementwise(add, _block(whole, (0, 0), (size, size)), matmul(_transposed(cross), gain))
    if not optimal:
        slope = elementwise(add, cross, matmul(_block(whole, (size, size), (p, p)), gain))
        found = elementwise(add, found, matmul(_transposed(gain), slope))
    if arrays.is_short(size):
        return upper(found)
    return elementwise(lambda a, b: mul(0.5, add(a, b)), found, _transposed(found))
