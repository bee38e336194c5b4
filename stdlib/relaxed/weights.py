"""The weights of a cloud's particles."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from ctlc.compiler import graph
from ctlc.compiler.graph import ZERO, Node, integer
from ctlc.compiler.operations import add, apply, div, is_finite, mul, sub, where
from ctlc.compiler.program import put
from ctlc.stdlib.relaxed.hamiltonian import TEMPERATURE
from ctlc.stdlib.relaxed.notation import shared
from ctlc.stdlib.relaxed.statistics import store

if TYPE_CHECKING:
    from ctlc.stdlib.relaxed.cloud import Cloud

PARTICLE = integer("particle")
_FAINTEST = -40.0  # the log of a weight that counts for nothing; subnormal weights would slow every product


def defined(log: Node) -> Node:
    """An action whose cost is undefined gets no weight."""
    return where(is_finite(log), log, -math.inf)


def weight(log: Node, top: Node) -> Node:
    gap = sub(log, top)
    return where(apply("lt", gap, _FAINTEST), 0, apply("exp", apply("max", gap, _FAINTEST)))


def times_weight(weight_: Node, value: Node) -> Node:
    return where(apply("eq", weight_, 0), 0, mul(weight_, value))


def weigh_from_table(cloud: Cloud) -> None:
    """The statistics' means where all paths have the same particles, so that only the prices differ between them.

    A row of the table is a particle's log weight at prices of zero, and then its statistics, which are all finite.
    """
    kernel, model, every = cloud.kernel, cloud.model, cloud.model.statistics.all
    table = shared("particle table", "particles", 1 + len(every))
    log, *values = (table.at(PARTICLE, graph.whole(column)) for column in range(1 + len(every)))
    top, mass = graph.load(cloud.top), graph.load(cloud.mass)
    kernel.do(store(each.beside("gain"), mul(div(-1, TEMPERATURE), model.price(each))) for each in every)
    kernel.do(put(cloud.top, graph.const(-math.inf)), put(cloud.mass, ZERO), (store(s.mean, ZERO) for s in every))
    for each, value in zip(every, values, strict=True):
        log = add(log, mul(each.beside("gain"), value))
    with kernel.loop(PARTICLE, integer("particles")):
        kernel.do(put(cloud.logs, log, PARTICLE), put(cloud.top, where(apply("lt", top, log), log, top)))
    with kernel.loop(PARTICLE, integer("particles")):
        found = weight(graph.load(cloud.logs, [PARTICLE]), top)
        sums = [store(each.mean, add(each.mean, mul(found, value))) for each, value in zip(every, values, strict=True)]
        kernel.do(put(cloud.weights, found, PARTICLE), put(cloud.mass, add(mass, found)), sums)
    kernel.do(store(each.mean, mul(each.mean, div(1, mass))) for each in every)
