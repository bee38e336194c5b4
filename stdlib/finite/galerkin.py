"""The kernel of the filter's Galerkin gain. `runtime/filter/gain.py` makes its sums into Poisson's equation."""

from __future__ import annotations

import functools
from dataclasses import replace

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array, elementwise, inner, matmul, read, scalar
from ctlc.compiler.graph import ZERO, Buffer, Level, Node
from ctlc.compiler.operations import add, apply, mul, sub, total
from ctlc.compiler.program import LIVE, Effect, Kernel, put
from ctlc.stdlib.finite.bumps import Basis, basis_at
from ctlc.stdlib.finite.particles import REPLICA, Particles, kept, of_replica, times, unpadded
from ctlc.stdlib.runtime.filter.gain import GRIDS


class GalerkinParticles(Particles):
    def galerkin_kernel(self) -> Kernel:
        """The field is read at the "probe", which is the cloud itself or the midpoint of its move."""
        kernel, d = Kernel("galerkin", "Feedback with a gain on a basis."), self.size
        farthest = Buffer("farthest so far", (), Level.PATH)
        kernel.do(put(farthest, ZERO))
        with self._each_replica(kernel):
            values, slopes, _ = self._basis(kernel, "probe", of_replica("probe", d, level=Level.PATH))
            field = of_replica("field", values.size)
            move = kept(kernel, "whitened move", arrays.stack([scalar(each.combined(field)) for each in slopes]))
            apart = elementwise(lambda a, b: apply("abs", sub(a, b)), move, of_replica("mean move", d))
            kernel.do(put(farthest, apply("max", graph.load(farthest), arrays.reduce("greatest", apart).node)))
            self._move(kernel, matmul(of_replica("colouring", d, d), move))
            self._sum_equation(kernel, self._measure(kernel, graph.load(LIVE)))
        kernel.do(put(kernel.output("farthest move"), graph.load(farthest)))
        return kernel

    def _basis(self, kernel: Kernel, name: str, states: Array) -> tuple[Basis, list[Basis], dict[str, Array]]:
        """The values and slopes at some states, and the "bells" and "flanks" that they are products of."""
        d, factors = self.size, dict[str, Array]()

        def keep(part: str, array: Array) -> Array:
            return factors.setdefault(part, kept(kernel, f"{name} {part}", array))

        z = matmul(of_replica("whitening", d, d), unpadded(elementwise(sub, states, of_replica("frame centre", d))))
        return *basis_at(keep("whitened", z), GRIDS[d][0], graph.load(LIVE), keep), factors

    def _sum_equation(self, kernel: Kernel, innovations: Array) -> None:
        """The sums are in the order of `Equation`."""
        values, slopes, factors = self._basis(kernel, "states", read(self.states))
        source = kept(kernel, "log likelihood", scalar(mul(-0.5, inner(innovations, innovations)))).node
        overlaps = _overlaps(kernel, factors["bells"], factors["flanks"], self.size)
        polynomials = [_products(slopes, n) for n in range(len(values.polynomials))]
        weighted = Basis([mul(source, node) for node in values.polynomials], times(source, values.bumps))
        parts = [Basis([source], overlaps[0]), Basis([], overlaps[1]), values, weighted, *polynomials]
        sums, start, effects = kernel.sum("equation", ("replicas", sum(each.size for each in parts))), 0, []
        for each in parts:
            for part in (effect.part for effect in each.put(sums)):
                effects.append(Effect(sums, replace(part, indices=(REPLICA, add(part.indices[0], start)))))
            start += each.size
        kernel.do(effects)


def _products(slopes: list[Basis], n: int) -> Basis:
    """Of the gradient of polynomial n with the gradient of each function."""
    own = [each.polynomials[n] for each in slopes]
    polynomials = [total(map(mul, own, row)) for row in zip(*(each.polynomials for each in slopes), strict=True)]
    return Basis(polynomials, elementwise(lambda *row: total(map(mul, own, row)), *(each.bumps for each in slopes)))


def _overlaps(kernel: Kernel, bells: Array, flanks: Array, size: int) -> tuple[Array, Array]:
    """The products of the values, and of the gradients, of the two nearest bumps about each midpoint of the grid."""
    along_an_axis, axes = bells.size // size, range(size)
    midpoints = 2 * along_an_axis - 1

    def paired(factors: Array, n: Node) -> Node:
        first, place = mul(along_an_axis, apply("floordiv", n, midpoints)), apply("mod", n, midpoints)
        return mul(*(factors.at(add(first, apply("floordiv", add(place, up), 2))) for up in (0, 1)))

    heights, tilts = (
        kept(kernel, f"paired {name}", arrays.build((size * midpoints,), functools.partial(paired, factors)))
        for name, factors in (("bells", bells), ("flanks", flanks))
    )

    def product(n: Node, steep: int | None = None) -> Node:
        places = [add(k * midpoints, apply("mod", apply("floordiv", n, midpoints**k), midpoints)) for k in axes]
        return functools.reduce(mul, [(tilts if k == steep else heights).at(places[k]) for k in axes])

    shape = (midpoints**size,)
    return arrays.build(shape, product), arrays.build(shape, lambda n: total(product(n, k) for k in axes))
