"""How far a kernel reaches into its arrays, as data against which `stdlib/runtime/inspection.py` tests a launch."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from ctlc.compiler.graph import Buffer, Node, Size, extent, position, walk
from ctlc.compiler.indexing import is_computed
from ctlc.stdlib.runtime.device import Reach, Whole

Loops = tuple[tuple[Node, Node], ...]  # each one's counter and count, the outermost first
Access = tuple[Loops, Buffer, Sequence[Node]]


def reaches(accesses: Iterable[Access], inputs: Collection[Buffer]) -> tuple[Reach, ...]:
    """An input that is read only in loops which do not run may be a placeholder, so each fact has its loops."""
    read: dict[Loops, dict[str, None]] = defaultdict(dict)
    bounds: dict[Loops, dict[tuple[str, Whole, Size], None]] = defaultdict(dict)
    given = set(inputs)
    for loops, buffer, indices in accesses:
        if any(is_computed(count) for _, count in loops):
            continue
        if buffer in given:
            read[loops][buffer.name] = None
        for index, size in zip(indices, buffer.shape, strict=True):
            if _may_stray(index, size, loops):
                along = tuple((position(axis), extent(axis.size)) for axis in index.axes)
                bounds[loops + along][buffer.name, _whole(index), size] = None
    return tuple(
        (
            tuple((str(_whole(counter)), _whole(count)) for counter, count in loops),
            tuple(name for name in read.get(loops, ()) if not _read_outside(name, loops, read)),
            tuple(bounds.get(loops, ())),
        )
        for loops in read | bounds
    )


def _read_outside(name: str, loops: Loops, read: dict[Loops, dict[str, None]]) -> bool:
    return any(name in read.get(loops[:depth], ()) for depth in range(len(loops)))


def _may_stray(index: Node, size: Size, loops: Loops) -> bool:
    """An index that comes from a real number has been clipped, and one that the compiler knows has been tested."""
    if (index.op == "axis" and index.data.size == size) or (index, extent(size)) in loops or is_computed(index):
        return False
    sizes = [size, *(axis.size for axis in index.axes)]
    return any(isinstance(each, str) for each in sizes) or any(node.op == "integer" for node in walk([index]))


def _whole(node: Node) -> Whole:
    if node.op == "axis":
        return f"axis {node.data.name} of {node.data.size}"
    return node.data if node.op in ("const", "integer") else (node.op, *map(_whole, node.args))
