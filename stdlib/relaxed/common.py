"""Clouds of which all paths have most in common, and differ only in some prices. The host works that part out once.

On the window's grid, paths share a table with a row for each particle: its log weights at the steady prices, and its
statistics. The other prices tilt those weights. The kernel tells how steeply, so that the host can leave out rows that
have none. Gaussian laws whose curved statistics have steady prices share their covariance, and need no particles.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from ctlc.compiler import arrays, graph, indexing
from ctlc.compiler.arrays import Array, elementwise, flatten, matmul, read, scalar
from ctlc.compiler.derivatives import Gradient
from ctlc.compiler.graph import ONE, ZERO, Axis, Level, Node, position
from ctlc.compiler.operations import add, apply, div, mul, real, sub, where
from ctlc.compiler.program import put
from ctlc.stdlib.relaxed.hamiltonian import TEMPERATURE, Hamiltonian
from ctlc.stdlib.relaxed.notation import local, shared
from ctlc.stdlib.relaxed.statistics import Statistic, store
from ctlc.stdlib.relaxed.weights import weight
from ctlc.stdlib.structure.degrees import degree

if TYPE_CHECKING:
    from ctlc.stdlib.relaxed.cloud import Cloud

_ROW = Axis("cloud", "common rows")  # by its name the innermost axis, so that sums along it stay in registers
TILT = local("cloud tilt")  # the most that one price has changed a log weight, from one end of the grid to the other


def common_row(model: Hamiltonian) -> Array | None:
    """What paths share at the chart's position, if enough: an element for each of its entries, then the statistics."""
    every, chart = model.statistics.all, model.chart
    statistics = arrays.substitute(flatten(each.array for each in every), chart.actions)
    others = set(graph.buffers_read([*chart.stretch.nodes, *statistics.nodes])) - {chart.position}
    if model.summed_shocks or not model.problem.continuous or any(buffer.level > Level.FIXED for buffer in others):
        return None
    if not model.gaussian:
        return _grid_row(model) if chart.size == 1 or model.separable else None
    if degree([each.value for each in every if each not in model.steady], model.controls) > 1:
        return None
    energies = model.by_entry({each: mul(price, each.value) for each, price in model.steady.items()})
    energy = div(arrays.reduce("sum", arrays.substitute(energies, chart.actions)).node, TEMPERATURE)
    return flatten([Gradient(energy, [chart.position]).array(chart.position), statistics])


def _grid_row(model: Hamiltonian) -> Array:
    """A particle at which anything is undefined gets no weight, and statistics of zero."""
    every, volume = model.statistics.all, graph.load(local("particle volume"))

    def if_finite(node: Node, value: Node, otherwise: float) -> Node:
        return where(apply("lt", apply("abs", node), shared("largest number").node), value, otherwise)

    energies = {each: if_finite(each.value, mul(model.steady.get(each, ZERO), each.value), math.inf) for each in every}
    logs = elementwise(
        lambda stretch, energy: sub(add(volume, stretch), div(energy, TEMPERATURE)),
        model.chart.stretch,
        model.by_entry(energies),
    )
    parts = [logs.map(lambda log: if_finite(log, log, -math.inf))]
    parts += [each.array.map(lambda node: if_finite(node, node, 0)) for each in every]
    return arrays.substitute(flatten(parts), model.chart.actions)


def tilted_entries(model: Hamiltonian) -> Array:
    """For each statistic in a row, the entry whose weights its price tilts, or -1 if that price is steady."""
    entries = arrays.build((model.chart.size,), real) if model.separable else scalar(0)
    return flatten(
        Statistic(each.mean, graph.const(-1) if each in model.steady else model.entry(entries, each)).array
        for each in model.statistics.all
    )


def weigh_in_common(cloud: Cloud) -> None:
    """Leaves the cloud's mass and the statistics' sums, but no weights of particles."""
    columns, width = dict[Statistic, Node](), cloud.size
    for each in cloud.model.statistics.all:
        columns[each] = add(width, arrays.flat_index([position(axis) for axis in each.mean.axes], each.array.shape))
        width += each.array.size
    (_weigh_gaussian if cloud.model.gaussian else _weigh_grid)(cloud, columns, width)


def _weigh_grid(cloud: Cloud, columns: dict[Statistic, Node], width: int) -> None:
    model, table = cloud.model, shared("common table", "common rows", width)
    values = {each: table.at(position(_ROW), column) for each, column in columns.items()}
    slopes = {each: mul(div(-1, TEMPERATURE), model.price(each)) for each in values if each not in model.steady}
    gains, tilt = {each: mul(slope, values[each]) for each, slope in slopes.items()}, graph.load(TILT)
    for each, slope in slopes.items():
        own = Statistic(each.mean, mul(apply("abs", slope), shared("common ranges", width).at(columns[each])))
        steepest = arrays.reduce("greatest", flatten([own.array])).node
        tilt = where(apply("lt", tilt, steepest), steepest, tilt)  # a path that has failed asks for no rows
    steady = arrays.build(cloud.group, lambda *entry: table.at(position(_ROW), *(entry or (0,))))
    logs = elementwise(add, steady, model.by_entry(gains))
    top = logs.map(lambda log: indexing.reduce("greatest", log, _ROW))
    weights = elementwise(weight, logs, top)
    cloud.kernel.do(
        put(TILT, tilt),
        put(cloud.top, top),
        put(cloud.mass, weights.map(lambda each: indexing.reduce("sum", each, _ROW))),
        (store(s.mean, indexing.reduce("sum", mul(model.entry(weights, s), v), _ROW)) for s, v in values.items()),
    )


def _weigh_gaussian(cloud: Cloud, columns: dict[Statistic, Node], width: int) -> None:
    """Newton's step finds the mean. The table has the deviations, and what the spread adds to each statistic."""
    kernel, size, table = cloud.kernel, cloud.size, shared("common table", width)
    slope, deviations = cloud.at(cloud.slope, read(cloud.centre)), arrays.build((size,), table.at)
    if cloud.joint:
        step = matmul(shared("common covariance", size, size), slope)
    else:
        step = elementwise(lambda each, deviation: mul(mul(deviation, deviation), each), slope, deviations)
    kernel.do(put(cloud.centre, elementwise(sub, read(cloud.centre), step)))
    centre, volume = read(cloud.centre), shared("common volume").node
    kernel.do(
        (store(s.mean, add(cloud.at(scalar(s.value), centre).node, table.at(column))) for s, column in columns.items()),
        put(cloud.top, cloud.at(cloud.energy, centre).map(lambda energy: sub(volume, energy))),
        put(cloud.mass, read(cloud.mass).map(lambda _: ONE)),
        *(put(each, deviations) for each in (cloud.scale, cloud.deviation)),
        put(cloud.mean, centre),
    )
