"""Draws of laws that have no simple inverse, from a fixed number of standard draws, as kernels need."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from ctlc.compiler.graph import ONE, Node, const
from ctlc.compiler.operations import add, apply, div, mul, neg, sub, total, where

GAMMA_TRIES = 5  # each is accepted at least 95% of the time

_LEAST_EXPANDED_MEAN, _MOST_COUNTED = 10, 34  # below that mean, fewer than one draw in 10^9 is larger
# P(N < x) is the regularised upper gamma function Q(x, mean). The x at which that equals the normal law's Φ(z) is
# mean + z √mean + Σ p_k(z) / mean^(k/2). These are the coefficients of each p_k, from the lowest power of z.
_EXPANSION = (
    (1 / 3, 0, 1 / 6),
    (0, -1 / 36, 0, -1 / 72),
    (-8 / 405, 0, 7 / 810, 0, 1 / 270),
    (0, 671 / 38880, 0, -137 / 38880, 0, -23 / 17280),
    (-16 / 25515, 0, -5189 / 408240, 0, 5 / 3024, 0, 19 / 34020),
)
_log, _sqrt = functools.partial(apply, "log"), functools.partial(apply, "sqrt")


def poisson_tails(mean: Node, count: int) -> list[Node]:
    """The chances that a Poisson number exceeds 0, 1, ..., count - 1."""
    none, term, partial_sum, tails = apply("exp", neg(mean)), ONE, ONE, []
    for n in range(1, count + 1):
        tails.append(sub(1, mul(none, partial_sum)))
        term = mul(term, div(mean, n))
        partial_sum = add(partial_sum, term)
    return tails


def poisson(z: Node, mean: Node) -> Node:
    """By inversion of a normal draw, so that common random numbers serve nearby means."""
    chance = mul(0.5, sub(1, apply("erf", div(z, math.sqrt(2)))))
    tails = poisson_tails(apply("min", mean, _LEAST_EXPANDED_MEAN), _MOST_COUNTED)
    counted = total(where(apply("lt", chance, tail), 1, 0) for tail in tails)
    root = _sqrt(apply("max", mean, _LEAST_EXPANDED_MEAN))
    z = apply("max", z, mul(-math.sqrt(2), root))  # the expansion ends there, where the draw is 0
    rest = _polynomial([_polynomial([const(c) for c in row], z) for row in _EXPANSION], div(1, root))
    expanded = apply("max", apply("floor", add(mean, add(mul(z, root), rest))), 0)
    return where(apply("lt", mean, _LEAST_EXPANDED_MEAN), counted, expanded)


def _polynomial(coefficients: Sequence[Node], x: Node) -> Node:
    return functools.reduce(lambda higher, each: add(mul(higher, x), each), reversed(coefficients))


def student(radial: Node, angular: Node, dof: Node) -> Node:
    """From two uniforms, by Bailey's form of the Box-Muller method."""
    half = neg(div(_log(radial), dof))
    excess = mul(2, mul(apply("exp", half), apply("sinh", half)))  # exp(2 half) - 1, exact also for a large dof
    return mul(_sqrt(mul(dof, excess)), apply("cos", mul(2 * math.pi, angular)))


def gamma(shape: Node, normals: Sequence[Node], uniforms: Sequence[Node]) -> Node:
    """Marsaglia and Tsang's method for shape + 1. The last try stands untested, and its uniform lowers the shape."""
    centre = add(shape, 2 / 3)
    cubes = [apply("pow", add(1, div(z, mul(3, _sqrt(centre)))), 3) for z in normals]
    chosen = apply("max", cubes[-1], 0)
    for z, u, cube in reversed(list(zip(normals, uniforms, cubes, strict=True))[:-1]):
        bar = add(mul(0.5, mul(z, z)), mul(centre, add(sub(1, cube), _log(cube))))
        chosen = where(apply("and", apply("lt", 0, cube), apply("lt", _log(u), bar)), cube, chosen)
    return mul(mul(centre, chosen), apply("exp", div(_log(uniforms[-1]), shape)))
