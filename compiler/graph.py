"""The expression graph: interned scalar nodes, indexed by named axes.

A node is one number for each value of its free axes, so `A @ x` is the single node sum_j A[i, j] x[j]
whatever the sizes. A node that lacks an axis is constant along it. Equal nodes are one object.

    const                   a number, in `data`
    axis                    the position along the Axis in `data`
    integer                 a whole number known at run time (a size, a loop counter), named by `data`
    load                    an element of the Buffer in `data`; `args` are its indices
    sum, greatest, least    `args[0]` reduced along the Axis in `data`
    gather                  `args[0]` with the axes in `data` set to the indices `args[1:]`
    scatter                 the transpose of gather: parts added into zeros, see `Part`
    anything else           an elementwise operation, see `operations.py`

Build nodes with the functions of `operations.py` and `indexing.py`, which simplify as they go.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Literal

Kind = Literal["real", "int", "bool"]
Size = int | str  # a string names a run-time integer
REDUCTIONS = ("sum", "greatest", "least")


class Level(IntEnum):
    """How often a value changes."""

    CONSTANT = 0  # known to the compiler
    FIXED = 1  # follows from the params, so it is computed once a solve
    SHARED = 2  # the same on every path
    PATH = 3


@dataclass(frozen=True)
class Axis:
    name: str
    size: Size


@dataclass(frozen=True)
class Buffer:
    """A named array of reals that nodes read: a param, a state, a tape."""

    name: str
    shape: tuple[Size, ...]
    level: Level


@dataclass(frozen=True)
class Part:
    """One term of a scatter: `value` is added at `indices`, once for each position along the axes `over`."""

    indices: tuple[Node, ...]
    value: Node
    over: tuple[Axis, ...]


class Node:
    __slots__ = ("__weakref__", "args", "axes", "data", "kind", "level", "op")

    op: str
    args: tuple[Node, ...]
    data: Any
    kind: Kind
    axes: tuple[Axis, ...]
    level: Level

    def __repr__(self) -> str:
        detail = getattr(self.data, "name", self.data)
        return f"<{self.op}{'' if detail is None else f' {detail}'}>"


_interned: weakref.WeakValueDictionary[tuple, Node] = weakref.WeakValueDictionary()
_interning = threading.Lock()


def ordered(axes: Iterable[Axis]) -> tuple[Axis, ...]:
    """Distinct axes in storage order, the outermost first."""
    return tuple(sorted(set(axes), key=lambda axis: (axis.name, str(axis.size)), reverse=True))


def intern(
    op: str,
    args: tuple[Node, ...],
    data: Any = None,
    *,
    kind: Kind = "real",
    axes: Iterable[Axis] | None = None,
    level: Level = Level.CONSTANT,
) -> Node:
    """The one node with these parts. Its axes default to those of its arguments."""
    key = (op, args, repr(data) if op == "const" else data, kind, level)
    with _interning:
        node = _interned.get(key)
        if node is None:
            node = _interned[key] = Node()
            node.op, node.args, node.data, node.kind = op, args, data, kind
            node.axes = ordered((axis for arg in args for axis in arg.axes) if axes is None else axes)
            node.level = max([level, *(arg.level for arg in args)])
        return node


def const(value: float) -> Node:
    return intern("const", (), float(value))


def whole(value: int) -> Node:
    return intern("const", (), int(value), kind="int")


def truth(value: bool) -> Node:
    return intern("const", (), bool(value), kind="bool")


def position(axis: Axis) -> Node:
    return intern("axis", (), axis, kind="int", axes=(axis,), level=extent(axis.size).level)


def integer(name: str) -> Node:
    return intern("integer", (), name, kind="int", level=Level.SHARED)


def extent(size: Size) -> Node:
    return integer(size) if isinstance(size, str) else whole(size)


def load(buffer: Buffer, indices: Iterable[Node | int] = ()) -> Node:
    args = tuple(whole(index) if isinstance(index, int) else index for index in indices)
    return intern("load", args, buffer, level=buffer.level)


def parts(node: Node) -> list[Part]:
    """The terms of a scatter, whose `data` is its target axes and each term's `over`."""
    targets, overs = node.data
    width = len(targets) + 1
    return [
        Part(node.args[n * width + 1 : (n + 1) * width], node.args[n * width], over) for n, over in enumerate(overs)
    ]


def walk(roots: Iterable[Node], stop: Callable[[Node], bool] | None = None) -> list[Node]:
    """Every node under `roots`, arguments first. It does not look beneath a node that passes `stop`."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            if stop is None or not stop(node):
                stack.extend((arg, False) for arg in reversed(node.args))
    return order


def buffers_read(roots: Iterable[Node]) -> list[Buffer]:
    return list(dict.fromkeys(node.data for node in walk(roots) if node.op == "load"))


def dependents(roots: Iterable[Node], sources: Iterable[Buffer]) -> set[Node]:
    """The nodes under `roots` whose value depends on one of `sources`."""
    wanted = set(sources)
    found: set[Node] = set()
    for node in walk(roots):
        if (node.op == "load" and node.data in wanted) or any(arg in found for arg in node.args):
            found.add(node)
    return found


ZERO, ONE = const(0), const(1)
