"""Moves all that follows from the params out of a kernel, to be computed once a solve in float64."""

from __future__ import annotations

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array
from ctlc.compiler.graph import Buffer, Level, Node, position, walk
from ctlc.compiler.indexing import gather, is_computed, rewrite
from ctlc.compiler.program import Function, Kernel


def hoist(kernel: Kernel) -> tuple[Kernel, Function]:
    """The kernel reading its fixed values from buffers, and the function that fills those."""
    fixed = [node for node in walk(kernel.roots(), _is_fixed) if _is_fixed(node)]
    scalars = [node for node in fixed if not node.axes]
    constants = Buffer(f"{kernel.name} constants", (len(scalars),), Level.FIXED)
    loads = {node: graph.load(constants, [n]) for n, node in enumerate(scalars)}
    results = {constants.name: arrays.stack([arrays.scalar(node) for node in scalars])} if scalars else {}
    for n, node in enumerate(node for node in fixed if node.axes):
        table = Buffer(f"{kernel.name} table {n}", tuple(axis.size for axis in node.axes), Level.FIXED)
        loads[node] = graph.load(table, map(position, node.axes))
        results[table.name] = _as_array(node)
    hoisted = kernel.rewritten(rewrite(kernel.roots(), lambda old, _: loads.get(old)))
    hoisted.labels |= {loads[node]: node.data.name for node in scalars if node.op == "load"}
    return hoisted, Function(f"{kernel.name} inputs", f"The fixed values that {kernel.name} reads.", results)


def _is_fixed(node: Node) -> bool:
    if node.level > Level.FIXED or node.kind != "real" or node.op in ("const", "real"):
        return False
    # A param's own array is read in place.
    return not (node.op == "load" and node.axes and not any(map(is_computed, node.args)))


def _as_array(node: Node) -> Array:
    shape = tuple(axis.size for axis in node.axes)
    return arrays.build(shape, lambda *index: gather(node, dict(zip(node.axes, index, strict=True))))
