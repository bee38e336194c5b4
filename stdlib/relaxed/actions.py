"""Coordinates for actions in which every point is feasible, so that particles move without meeting a wall."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ctlc.compiler import arrays
from ctlc.compiler.arrays import Array, elementwise, read, scalar
from ctlc.compiler.graph import ZERO, Buffer, Level, Node
from ctlc.compiler.operations import add, apply, clip, div, is_finite, mul, neg, sub, where
from ctlc.compiler.problem import Domain
from ctlc.stdlib.finite.policies import split

NARROWEST = 1e-30  # bounds that meet count as this far apart


def coordinate_count(control: Buffer, domain: Domain | None) -> int:
    return read(control).size - bool(domain and domain.kind == "simplex")


def intersection(domain: Domain | None, support: Domain | None) -> Domain | None:
    """Two boxes, or a domain and a support that adds nothing to it."""
    if not (domain and domain.low and domain.high and support and support.low and support.high):
        return domain or support
    low = elementwise(lambda a, b: apply("max", a, b), domain.low, support.low)
    return Domain("box", low, elementwise(lambda a, b: apply("min", a, b), domain.high, support.high))


class Chart:
    """Some controls as functions of the vector `position`.

    `stretch` is a vector of the same length whose sum is the log of the Jacobian. In a box each entry is its own.
    """

    def __init__(self, controls: Sequence[tuple[Buffer, Domain | None]]) -> None:
        counts = [coordinate_count(*each) for each in controls]
        self.size = sum(counts)
        self.position = Buffer("action position", (self.size,), Level.PATH)
        shapes = [
            Buffer(buffer.name, buffer.shape if domain is None or domain.kind == "box" else (count,), Level.PATH)
            for (buffer, domain), count in zip(controls, counts, strict=True)
        ]
        pieces = split(read(self.position), shapes).values()
        mapped = [_mapped(piece, domain) for piece, (_, domain) in zip(pieces, controls, strict=True)]
        self.actions = {b: arrays.reshape(value, b.shape) for (b, _), (value, _) in zip(controls, mapped, strict=True)}
        self.stretch = arrays.flatten(stretch for _, stretch in mapped)
        self.starts = {buffer: sum(counts[:n]) for n, (buffer, _) in enumerate(controls)}
        self.boxes = all(domain is None or domain.kind == "box" for _, domain in controls)


def _mapped(v: Array, domain: Domain | None) -> tuple[Array, Array]:
    if domain is None:
        return v, v.map(lambda _: ZERO)
    if domain.low and domain.high:
        return elementwise(_in_box, v, domain.low, domain.high), elementwise(_box_stretch, v, domain.low, domain.high)
    if domain.radius:
        length = apply("sqrt", add(arrays.inner(v, v), 1e-24))
        ratio = mul(apply("max", domain.radius.node, NARROWEST), div(apply("tanh", length), length))
        log_sech = sub(sub(math.log(2), length), apply("softplus", mul(-2, length)))
        radial = add(apply("log", apply("max", domain.radius.node, NARROWEST)), mul(2, log_sech))
        share = div(add(radial, mul(v.size - 1, apply("log", ratio))), v.size)
        return v.map(lambda each: mul(ratio, each)), v.map(lambda _: share)
    logits = arrays.concatenate([v, arrays.broadcast(scalar(0), (1,))])
    top = arrays.reduce("greatest", logits).node
    powers = logits.map(lambda each: apply("exp", sub(each, top)))
    whole = arrays.reduce("sum", powers).node
    share = mul(-logits.size / v.size, add(top, apply("log", whole)))
    return powers.map(lambda each: div(each, whole)), v.map(lambda each: add(each, share))


def _in_box(v: Node, low: Node, high: Node) -> Node:
    """Between two bounds, a standard normal position is a uniform action."""
    between = add(mul(0.5, add(low, high)), mul(mul(0.5, sub(high, low)), apply("erf", mul(0.5**0.5, v))))
    return where(apply("and", is_finite(low), is_finite(high)), clip(between, low, high), beside_bound(v, low, high))


def beside_bound(v: Node, low: Node, high: Node) -> Node:
    """The action where at most one bound is finite."""
    below = where(is_finite(high), sub(high, apply("exp", neg(v))), v)
    return where(is_finite(low), add(low, apply("exp", v)), below)


def _box_stretch(v: Node, low: Node, high: Node) -> Node:
    width = apply("log", apply("max", sub(high, low), NARROWEST))
    between = sub(sub(width, math.log(2 * math.pi) / 2), mul(0.5, mul(v, v)))
    return where(apply("and", is_finite(low), is_finite(high)), between, beside_stretch(v, low, high))


def beside_stretch(v: Node, low: Node, high: Node) -> Node:
    return where(is_finite(low), v, where(is_finite(high), neg(v), 0))
