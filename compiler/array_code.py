"""Graphs as Python code on whole arrays, for numpy or torch.

The code calls `xp`, an object like `stdlib/runtime/numpy_ops.py`. A node becomes an array with one
dimension for each of its axes, in order, and a last one over paths if it differs between them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ctlc.compiler import graph
from ctlc.compiler.arrays import Array, own_axes
from ctlc.compiler.graph import REDUCTIONS, Axis, Buffer, Level, Node, Size, walk
from ctlc.compiler.naming import Names
from ctlc.compiler.operations import SYMBOLS
from ctlc.stdlib.runtime import numpy_ops

PATHS = Axis("path", "paths")
Dims = tuple[Axis, ...]
_FUNCTION_NAMES = {"min": "minimum", "max": "maximum", "pow": "power", "abs": "absolute"}


def dims(node: Node) -> Dims:
    return (*node.axes, PATHS) if node.level == Level.PATH else node.axes


def tuple_text(items: Iterable[str]) -> str:
    listed = list(items)
    return f"({', '.join(listed)}{',' if len(listed) == 1 else ''})"


class ArrayCode:
    """Collects the lines that compute nodes, each node once.

    `source` gives the code for a buffer, or for a run-time integer by its name. A PATH buffer has a last
    dimension over paths, and their number is the integer "paths".
    """

    def __init__(
        self, names: Names, source: Callable[[Buffer | str], str], labels: Mapping[Node, str] | None = None
    ) -> None:
        self.lines: list[str] = []
        self._names, self._source, self._labels = names, source, labels or {}
        self._texts: dict[Node, str] = {}

    def value(self, root: Node) -> str:
        """The name or literal that holds a node."""
        stack = [root]
        while stack:
            node = stack[-1]
            missing = [] if node in self._texts else [each for each in _operands(node) if each not in self._texts]
            if missing:
                stack.extend(reversed(missing))
            elif stack.pop() not in self._texts:
                text = self._compute(node)
                plain = node.op in ("const", "integer") or text.isidentifier()
                self._texts[node] = text if plain else self._bind(self._wish(node), text)
        return self._texts[root]

    def aligned(self, node: Node, target: Dims) -> str:
        """A node's value, ready to broadcast over the dimensions `target`."""
        text, own = self.value(node), dims(node)
        present = [axis for axis in target if axis in own]
        if present != list(own):
            text = f"xp.permute({text}, {tuple(own.index(axis) for axis in present)})"
        tail = target[target.index(present[0]) :] if present else ()
        return text if len(tail) == len(own) else f"{text}[{', '.join(':' if a in own else 'None' for a in tail)}]"

    def filled(self, node: Node, target: Dims) -> str:
        """A node's value, stretched to the dimensions `target`."""
        if dims(node) == target and node.op != "const":
            return self.value(node)
        return f"xp.broadcast({self.aligned(node, target)}, {self.shape(axis.size for axis in target)})"

    def summed(self, node: Node, over: Sequence[Axis]) -> tuple[str, Dims]:
        """The code for a sum along some of a node's dimensions, and the dimensions that are left."""
        own = dims(node)
        left = tuple(axis for axis in own if axis not in over)
        if _is_contraction(node):
            letters = {axis: chr(ord("a") + n) for n, axis in enumerate(own)}
            a, b, out = ("".join(letters[axis] for axis in each) for each in (*map(dims, node.args), left))
            return f'xp.einsum("{a},{b}->{out}", {", ".join(map(self.value, node.args))})', left
        return f"xp.total({self.value(node)}, {tuple(own.index(axis) for axis in over)})", left

    def array(self, array: Array, per_path: bool = False) -> str:
        """The name of a new array with the elements of `array`, and a last dimension over paths if `per_path`."""
        extra = (PATHS,) if per_path else ()
        axes = own_axes(array.shape)
        values = {index: self.aligned(node, (*axes.values(), *extra)) for index, node in array.cells.items()}
        name = self._bind("array", f"xp.zeros({self.shape([*array.shape, *(axis.size for axis in extra)])})")
        for index, value in values.items():
            subscript = ", ".join(":" if dim in axes else str(each.data) for dim, each in enumerate(index))
            self.lines.append(f"{name}[{subscript or '...'}] = {value}")
        return name

    def shape(self, sizes: Iterable[Size]) -> str:
        return tuple_text(map(self._size, sizes))

    def select(self, text: str, indices: Sequence[Node], sizes: Sequence[Size], per_path: bool) -> tuple[str, Dims]:
        """The code that indexes an array of these sizes (and paths, if `per_path`), and its dimensions."""
        whole = [each.data for each in indices if each.op == "axis"]
        spans = all(each.data.size == size for each, size in zip(indices, sizes, strict=True) if each.op == "axis")
        if spans and len(set(whole)) == len(whole) and all(each.op == "axis" or not dims(each) for each in indices):
            subscripts = [":" if each.op == "axis" else self.value(each) for each in indices]
            found = (*whole, PATHS) if per_path else tuple(whole)
        else:
            found = graph.ordered(axis for each in indices for axis in each.axes)
            found += (PATHS,) if per_path or any(each.level == Level.PATH for each in indices) else ()
            subscripts = [self.aligned(each, found) for each in indices]
            subscripts += [f"xp.arange({self._size(PATHS.size)})"] if per_path else []
        return (text if set(subscripts) <= {":"} else f"{text}[{', '.join(subscripts)}]"), found

    def _size(self, size: Size) -> str:
        return self._source(size) if isinstance(size, str) else str(size)

    def _wish(self, node: Node) -> str:
        return self._labels.get(node) or (node.data.name if node.op in ("load", "axis") else "v")

    def _bind(self, wish: str, text: str) -> str:
        name = self._names.fresh(wish)
        self.lines.append(f"{name} = {text}")
        return name

    def _compute(self, node: Node) -> str:
        op, own = node.op, dims(node)
        if op == "const":
            return _literal(node.data)
        if op == "integer":
            return self._source(node.data)
        if op == "axis":
            return f"xp.arange({self._size(node.data.size)})"
        if op in ("load", "gather"):
            text, found = self._read(node)
            return text if found == own else f"xp.permute({text}, {tuple(found.index(axis) for axis in own)})"
        if op == "sum":
            return self.summed(node.args[0], [node.data])[0]
        if op in REDUCTIONS:
            return f"xp.{op}({self.value(node.args[0])}, {dims(node.args[0]).index(node.data)})"
        if op == "scatter":
            return self._scatter(node)
        args = [self.aligned(arg, own) for arg in node.args]
        if op in SYMBOLS:
            return f"{args[0]} {SYMBOLS[op]} {args[1]}"
        if op in ("neg", "not"):
            return f"{'-' if op == 'neg' else '~'}{args[0]}"
        return f"xp.{_FUNCTION_NAMES.get(op, op)}({', '.join(args)})"

    def _read(self, node: Node) -> tuple[str, Dims]:
        if node.op == "load":
            return self.select(self._source(node.data), node.args, node.data.shape, node.data.level == Level.PATH)
        body, moved = node.args[0], dict(zip(node.data, node.args[1:], strict=True))
        indices = [moved.get(axis, graph.position(axis)) for axis in body.axes]
        return self.select(self.value(body), indices, [axis.size for axis in body.axes], body.level == Level.PATH)

    def _scatter(self, node: Node) -> str:
        targets = node.data[0]
        rest = tuple(axis for axis in node.axes if axis not in targets)
        paths = dims(node)[len(node.axes) :]
        name = self._bind("placed", f"xp.zeros({self.shape(axis.size for axis in dims(node))})")
        for part in graph.parts(node):
            if not part.over and not rest:
                place = ", ".join(self.value(part.indices[targets.index(axis)]) for axis in node.axes)
                self.lines.append(f"{name}[{place}] += {self.value(part.value)}")
                continue
            space = (*part.over, *rest)
            places = dict(zip(targets, part.indices, strict=True))
            index = tuple_text(self.filled(places.get(axis, graph.position(axis)), space) for axis in node.axes)
            self.lines.append(f"xp.add_at({name}, {index}, {self.filled(part.value, (*space, *paths))})")
        return name


def _is_contraction(node: Node) -> bool:
    """A product that is larger than its factors, so that it should be summed without being formed."""
    return (
        node.op == "mul"
        and all(len(dims(arg)) > 0 for arg in node.args)
        and len(dims(node)) > 1
        and (dims(node.args[0]) != dims(node.args[1]))
    )


def _operands(node: Node) -> Sequence[Node]:
    if node.op == "sum" and _is_contraction(node.args[0]):
        return node.args[0].args
    # An axis that only selects a whole dimension needs no array of positions.
    return [arg for arg in node.args if arg.op != "axis"]


def _literal(value: float) -> str:
    text = repr(value) if math.isfinite(value) else f'float("{value}")'
    return f"({text})" if text.startswith("-") else text


def evaluate(array: Array, inputs: Mapping[Buffer | str, Any]) -> np.ndarray:
    """The value of an array in float64, given its buffers and run-time integers."""
    if all(node.op == "const" for node in array.nodes) and not own_axes(array.shape):
        return np.array([node.data for node in array.nodes], dtype=float).reshape([int(n) for n in array.shape])
    names = Names(["xp", "float"])
    scope: dict[str, Any] = {"xp": numpy_ops}

    def source(key: Buffer | str) -> str:
        name = names.of(key, "given")
        scope[name] = inputs[key] if isinstance(key, str) else np.asarray(inputs[key], dtype=float)
        return name

    code = ArrayCode(names, source)
    result = code.array(array, any(node.level == Level.PATH for node in walk(array.nodes)))
    with np.errstate(all="ignore"):
        exec("\n".join(code.lines), scope)  # only numbers and names from `Names` are in this text
    return scope[result]
