"""The expected cost to go from where a step's drift lands. Its gradient is Y, and its Hessian gives Z."""

from __future__ import annotations

from collections.abc import Callable

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array, elementwise, inner, matmul, read, scalar
from ctlc.compiler.derivatives import Gradient
from ctlc.compiler.graph import Buffer, Level, Node, integer
from ctlc.compiler.operations import add, apply, div, mul, real, sub, where
from ctlc.compiler.problem import Problem
from ctlc.compiler.program import LIVE, Effect, Kernel, put
from ctlc.stdlib.finite.policies import split, state_vector
from ctlc.stdlib.relaxed.notation import outer, scaled, shared


def _warped(x: Node, knee: Node) -> Node:
    u = div(x, where(apply("lt", 0, knee), knee, 1))
    return where(apply("lt", 0, knee), apply("log", add(u, apply("sqrt", add(1, mul(u, u))))), x)


class Value:
    """A combination of the spec's basis, or else a quadratic plus smoothed kinks along some directions."""

    def __init__(self, problem: Problem, warps: bool) -> None:
        """With `warps`, a state may be measured on a scale that is logarithmic beyond its "value knee"."""
        self.size = size = state_vector(problem).size
        self.point = Buffer("landing point", (size,), Level.PATH)
        self._basis = None
        if problem.basis:
            states = split(read(self.point), [state.buffer for state in problem.states])
            self._basis = arrays.substitute(problem.basis.features, states)
            self._theta = Buffer("value weights", self._basis.shape, Level.SHARED)
            self._value = inner(read(self._theta), self._basis)
        else:
            point = elementwise(_warped, read(self.point), shared("value knee", size)) if warps else read(self.point)
            gaps = elementwise(sub, point, shared("value centre", size))
            self._z = z = elementwise(mul, gaps, shared("value inverse scale", size))
            self._directions = shared("value directions", "features", size)
            self._offsets = elementwise(add, matmul(self._directions, z), shared("value offsets", "features"))
            self._kinks = self._offsets.map(lambda u: apply("sqrt", add(1, mul(u, u))))
            slopes = elementwise(
                add, shared("value slope", size), matmul(shared("value half curvature", size, size), z)
            )
            self._value = add(inner(slopes, z), inner(shared("value weights", "features"), self._kinks))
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

    def for_each_axis(self, kernel: Kernel, effects: Callable[[Node, Array], list[Effect]]) -> None:
        """Does the effects for each state's index and unit vector."""

        def unit(index: Node) -> Array:
            return arrays.build((self.size,), lambda i: where(apply("eq", real(i), real(index)), 1, 0))

        if arrays.is_short(self.size):
            kernel.do(*(effects(index, unit(index)) for index in map(graph.whole, range(self.size))))
        else:
            with kernel.loop(integer("row"), graph.whole(self.size)):
                kernel.do(effects(integer("row"), unit(integer("row"))))

    def moments_kernel(self, with_values: bool) -> Kernel:
        kernel = Kernel("moments", "The sums from which the features' gradients are fitted to the adjoint.")
        live, scale = graph.load(LIVE), shared("value scale", self.size)
        target = elementwise(mul, scale, read(Buffer("adjoint sample", (self.size,), Level.PATH)))
        if self._basis:
            gram, cross = kernel.sum("gram sum", self._basis.shape * 2), kernel.sum("cross sum", self._basis.shape)
            squares = kernel.sum("squares sum")

            def row(index: Node, unit: Array) -> list[Effect]:
                slope = mul(scale.at(index), inner(unit, self._gradient))
                slopes, wanted = Gradient(slope, [self._theta]).array(self._theta), mul(live, inner(unit, target))
                return put(gram, outer(scaled(live, slopes), slopes)) + put(cross, scaled(wanted, slopes))

            self.for_each_axis(kernel, row)
            kernel.do(put(squares, mul(live, inner(target, target))))
            return kernel
        z, g = self._z, elementwise(div, self._offsets, self._kinks)
        live_z, live_g, live_target = (scaled(live, each) for each in (z, g, target))
        sums = {"z": live_z, "g": live_g, "y": live_target, "squares": scalar(inner(live_target, target))}
        sums |= {"zz": outer(live_z, z), "yz": outer(live_target, z), "gz": outer(live_g, z), "gg": outer(live_g, g)}
        sums["gy"] = elementwise(mul, live_g, matmul(self._directions, target))
        if with_values:
            entries = [z.at(n) for n in range(self.size)]
            terms = [graph.ONE, *entries, *(mul(a, b) for n, a in enumerate(entries) for b in entries[n:])]
            plain, kinks = arrays.stack(list(map(scalar, terms))), self._kinks
            live_plain, live_kinks = scaled(live, plain), scaled(live, kinks)
            value = graph.load(Buffer("value sample", (), Level.PATH))
            sums |= {"pp": outer(live_plain, plain), "kp": outer(live_kinks, plain), "kk": outer(live_kinks, kinks)}
            sums |= {
                "pv": scaled(value, live_plain),
                "kv": scaled(value, live_kinks),
                "vv": scalar(mul(mul(live, value), value)),
            }
        kernel.do(*(put(kernel.sum(f"{name} sum", array.shape), array) for name, array in sums.items()))
        return kernel
