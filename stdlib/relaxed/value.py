"""The expected cost to go from where a step's drift lands. Its gradient is Y, and its Hessian gives Z."""

from __future__ import annotations

from collections.abc import Callable

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array, elementwise, inner, matmul, read, scalar
from ctlc.compiler.derivatives import Gradient
from ctlc.compiler.graph import Buffer, Level, Node, integer
from ctlc.compiler.operations import add, apply, div, mul, real, sub, where
from ctlc.compiler.problem import Problem
from ctlc.compiler.program import Effect, Kernel
from ctlc.stdlib.finite.policies import split, state_vector
from ctlc.stdlib.relaxed.notation import shared


def _warped(x: Node, knee: Node) -> Node:
    u = div(x, where(apply("lt", 0, knee), knee, 1))
    return where(apply("lt", 0, knee), apply("log", add(u, apply("sqrt", add(1, mul(u, u))))), x)


class Value:
    """A combination of the spec's basis, or else a quadratic plus smoothed kinks along some directions."""

    def __init__(self, problem: Problem, warps: bool, grows: bool) -> None:
        """With `warps`, a state may be measured on a scale that is logarithmic beyond its "value knee".

        With `grows`, there is an exponential too.
        """
        self.size = size = state_vector(problem).size
        self.point = Buffer("landing point", (size,), Level.PATH)
        self._knees = shared("value knee", size) if warps else None
        if problem.basis:
            states = split(read(self.point), [state.buffer for state in problem.states])
            basis = arrays.substitute(problem.basis.features, states)
            self.weights = Buffer("value weights", basis.shape, Level.SHARED)
            self._value = inner(read(self.weights), basis)
        else:
            point = elementwise(_warped, read(self.point), self._knees) if self._knees else read(self.point)
            gaps = elementwise(sub, point, shared("value centre", size))
            self.z = z = elementwise(mul, gaps, shared("value inverse scale", size))
            self.directions = shared("value directions", "features", size)
            self.offsets = elementwise(add, matmul(self.directions, z), shared("value offsets", "features"))
            self.kinks = self.offsets.map(lambda u: apply("sqrt", add(1, mul(u, u))))
            slopes = elementwise(
                add, shared("value slope", size), matmul(shared("value half curvature", size, size), z)
            )
            self._value = add(inner(slopes, z), inner(shared("value weights", "features"), self.kinks))
            if grows:
                power = apply("exp", inner(shared("value rates", size), z))
                self._value = add(self._value, mul(shared("value of exponential").node, power))
        self._gradient = Gradient(self._value, [self.point]).array(self.point)

    def at(self, point: Array) -> Node:
        return arrays.substitute(scalar(self._value), {self.point: point}).node

    def gradient(self, point: Array) -> Array:
        return arrays.substitute(self._gradient, {self.point: point})

    def curvature(self, point: Array, direction: Array) -> Array:
        """The Hessian times a direction."""
        along = Buffer("curvature direction", (self.size,), Level.PATH)
        found = Gradient(inner(read(along), self._gradient), [self.point]).array(self.point)
        return arrays.substitute(found, {self.point: point, along: direction})

    def stretch(self, point: Array) -> Array:
        """How far each state moves for a unit on its own scale."""

        def slope(x: Node, knee: Node) -> Node:
            return where(apply("lt", 0, knee), apply("sqrt", add(mul(x, x), mul(knee, knee))), 1)

        return elementwise(slope, point, self._knees) if self._knees else scalar(1)

    def for_each_axis(self, kernel: Kernel, effects: Callable[[Node, Array], list[Effect]]) -> None:
        """Does the effects for each state's index and unit vector."""

        def unit(index: Node) -> Array:
            return arrays.build((self.size,), lambda i: where(apply("eq", real(i), real(index)), 1, 0))

        if arrays.is_short(self.size):
            kernel.do(*(effects(index, unit(index)) for index in map(graph.whole, range(self.size))))
        else:
            with kernel.loop(integer("row"), graph.whole(self.size)):
                kernel.do(effects(integer("row"), unit(integer("row"))))
