"""Pieces from which the kernels of a chain are built."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array, read, scalar
from ctlc.compiler.graph import Buffer, Level, Node, Part, load, position, walk
from ctlc.compiler.indexing import rewrite
from ctlc.compiler.operations import add, apply, mul, real, sub
from ctlc.compiler.problem import Draw
from ctlc.compiler.program import LIVE, Effect, Kernel, put


def counted(kernel: Kernel, name: str, count: Node, unrolled: bool) -> Iterator[Node]:
    """Each index below `count`. Unless `unrolled`, that is the counter of a loop, so that the code does not grow."""
    if unrolled:
        yield from map(graph.whole, range(count.data))
    else:
        with kernel.loop(counter := graph.integer(name), count):
            yield counter


def every(kernel: Kernel, period: str, step: Node) -> contextlib.AbstractContextManager[None]:
    """Statements that run if `step` is a multiple of the run-time integer `period`."""
    steps = graph.integer(period)
    return kernel.loop(graph.integer(f"{period} once"), apply("floordiv", sub(steps, apply("mod", step, steps)), steps))


def kept(kernel: Kernel, array: Array, changing: Iterable[Buffer], level: Level = Level.PATH) -> Array:
    """Computes here all of `array` at a level that does not depend on `changing`, and returns it as reading locals."""
    moving = graph.dependents(array.nodes, changing)

    def is_still(node: Node) -> bool:
        return node not in moving and node.kind == "real" and node.level == level and node.op != "load"

    loads, effects = dict[Node, Node](), []
    for node in filter(is_still, walk(array.nodes, is_still)):
        local = Buffer(f"kept {level.name.lower()} {len(loads)}", tuple(axis.size for axis in node.axes), Level.PATH)
        index = tuple(map(position, node.axes))
        effects.append(Effect(local, Part(index, node, node.axes)))
        loads[node] = load(local, index)
    kernel.do(effects)
    return array.map(rewrite(array.nodes, lambda old, _: loads.get(old)).__getitem__)


def zeroed(buffer: Buffer) -> list[Effect]:
    return put(buffer, arrays.broadcast(scalar(0), buffer.shape))


def increased(buffer: Buffer, amount: Array) -> list[Effect]:
    return put(buffer, arrays.elementwise(add, read(buffer), amount))


def live(array: Array) -> Array:
    return array.map(lambda node: mul(load(LIVE), node))


def outer(left: Array, right: Array) -> Array:
    """To be summed over the chains."""
    left = live(left)
    return arrays.build((left.size, right.size), lambda i, j: mul(left.at(i), right.at(j)))


def whiten(kernel: Kernel, *vectors: Buffer) -> None:
    """Takes vectors over the features to orthonormal ones, unless the host can as well do that to their sums."""
    matrix = read(Buffer("whitening matrix", vectors[0].shape * 2, Level.SHARED))
    with kernel.when("whiten"):
        kernel.do(*(put(vector, arrays.matmul(matrix, read(vector))) for vector in vectors))


def mirrored(draw: Draw, values: Array, side: Node) -> Array:
    """The values of a draw on `side` 0. On side 1, -z for a normal z and 1 - u for a uniform u."""
    flip = real(side)
    return values.map(lambda value: add(mul(sub(1, mul(2, flip)), value), flip if draw.law == "uniform" else 0))
