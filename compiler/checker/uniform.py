"""The default reference law of a control with a domain."""

from __future__ import annotations

import math

from ctlc.compiler import arrays
from ctlc.compiler.arrays import Array, elementwise
from ctlc.compiler.checker import distributions
from ctlc.compiler.checker.context import Source
from ctlc.compiler.graph import Node, const, truth
from ctlc.compiler.operations import add, apply, div, is_finite, mul, sub, where
from ctlc.compiler.problem import Domain


def on(domain: Domain, action: Array, source: Source) -> tuple[Node, Array, Domain | None]:
    """The potential, a draw and the support of the uniform law.

    An entry with an infinite bound is standard normal instead. The density on the simplex is that of all entries
    but the last.
    """
    size = action.size
    if domain.kind == "simplex":
        logs = source("uniform", action.shape).map(lambda u: apply("log", u))
        return const(-math.lgamma(size)), elementwise(div, logs, arrays.reduce("sum", logs)), domain
    if domain.radius:
        normals, radius = source("normal", action.shape), domain.radius.node
        length = mul(radius, apply("pow", source("uniform", ()).node, 1 / size))
        scale = div(length, apply("sqrt", arrays.inner(normals, normals)))
        unit_volume = size / 2 * math.log(math.pi) - math.lgamma(size / 2 + 1)
        return add(unit_volume, mul(size, apply("log", radius))), normals.map(lambda z: mul(scale, z)), domain
    assert domain.low
    assert domain.high
    return _on_box(domain.low, domain.high, action, source)


def _on_box(low: Array, high: Array, action: Array, source: Source) -> tuple[Node, Array, Domain | None]:
    standard = distributions.gaussian(arrays.scalar(0), arrays.scalar(1))
    assert standard.potential
    width, bounded = elementwise(sub, high, low), elementwise(_is_bounded, low, high)
    inside = elementwise(lambda u, start, span: add(start, mul(span, u)), source("uniform", action.shape), low, width)
    sample = elementwise(where, bounded, inside, standard.sample(action.shape, source))
    terms = elementwise(where, bounded, width.map(lambda node: apply("log", node)), standard.potential(action))
    sides = (
        elementwise(where, bounded, side, arrays.scalar(end)) for side, end in ((low, -math.inf), (high, math.inf))
    )
    support = None if set(bounded.nodes) == {truth(False)} else Domain("box", *sides)
    return arrays.reduce("sum", terms).node, sample, support


def _is_bounded(low: Node, high: Node) -> Node:
    return apply("and", is_finite(low), is_finite(high))
