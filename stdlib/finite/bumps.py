"""The basis of the filter's gain: linear terms, quadratic terms and a grid of Gaussian bumps, in whitened states."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array, elementwise, read, scalar
from ctlc.compiler.graph import ONE, ZERO, Buffer, Level, Node, Part, whole
from ctlc.compiler.operations import add, apply, mul, sub, total, where
from ctlc.compiler.program import Effect, put

_LEAST_EXPONENT = -40  # of a bump; below it, products would be denormal numbers, which are slow


@dataclass(frozen=True)
class Basis:
    """A number for each function of the basis. The two kinds are kept apart, because joining arrays copies them."""

    polynomials: list[Node]
    bumps: Array

    @property
    def size(self) -> int:
        return len(self.polynomials) + self.bumps.size

    def joined(self) -> Array:
        return arrays.flatten([*map(scalar, self.polynomials), self.bumps])

    def combined(self, weights: Array) -> Node:
        rest = arrays.build(self.bumps.shape, lambda n: weights.at(add(n, len(self.polynomials))))
        first = total(mul(weights.at(n), node) for n, node in enumerate(self.polynomials))
        return add(first, arrays.inner(rest, self.bumps))

    def put(self, buffer: Buffer) -> list[Effect]:
        parts = [Part((whole(n),), node, ()) for n, node in enumerate(self.polynomials)]
        for each in put(buffer, self.bumps):
            parts.append(replace(each.part, indices=(add(each.part.indices[0], len(self.polynomials)),)))
        return [Effect(buffer, part) for part in parts]


def basis_at(
    z: Array, along_an_axis: int, live: Node, keep: Callable[[str, Array], Array]
) -> tuple[Basis, list[Basis]]:
    """The values, and the slopes along each state, all times `live`, which is 0 or 1.

    A bump is a product of one bell for each state, so few exponentials are needed. `keep` stores those under a name.
    """
    size = range(z.size)
    centres = read(Buffer("bump centres", (z.size * along_an_axis,), Level.SHARED))  # for each state in turn
    sharpness = graph.load(Buffer("bump sharpness", (), Level.SHARED))
    gaps = arrays.build(centres.shape, lambda n: sub(centres.at(n), z.at(apply("floordiv", n, along_an_axis))))

    def bell(gap: Node) -> Node:
        exponent, least = mul(mul(-0.5, sharpness), mul(gap, gap)), _LEAST_EXPONENT / z.size
        return mul(where(apply("lt", exponent, least), 0, live), apply("exp", apply("max", exponent, least)))

    bells = keep("bells", gaps.map(bell))
    flanks = keep("flanks", elementwise(lambda gap, height: mul(mul(sharpness, gap), height), gaps, bells))
    pairs = [(i, j) for i in size for j in size[i:]]

    def basis(linear: Iterable[Node], quadratic: Iterable[Node], steep: int | None) -> Basis:
        def bump(n: Node) -> Node:
            places = [apply("mod", apply("floordiv", n, along_an_axis**k), along_an_axis) for k in size]
            factors = [(flanks if k == steep else bells).at(add(k * along_an_axis, places[k])) for k in size]
            return functools.reduce(mul, factors)

        return Basis([mul(live, node) for node in (*linear, *quadratic)], arrays.build((along_an_axis**z.size,), bump))

    def slopes(k: int) -> Basis:
        quadratic = (add(z.at(j) if i == k else ZERO, z.at(i) if j == k else ZERO) for i, j in pairs)
        return basis((ONE if i == k else ZERO for i in size), quadratic, k)

    return basis(map(z.at, size), (mul(z.at(i), z.at(j)) for i, j in pairs), None), list(map(slopes, size))
