"""Graphs as Python code on whole arrays, for numpy or torch.

The code calls `xp`, an object like `stdlib/runtime/numpy_ops.py`. A node becomes an array with one
dimension for each of its axes, in order, and a last one over paths if it differs between them.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ctlc.compiler import graph
from ctlc.compiler.arrays import Array, own_axes
from ctlc.compiler.graph import REDUCTIONS, Axis, Buffer, Level, Node, Size, intern, walk, whole
from ctlc.compiler.naming import Names
from ctlc.compiler.operations import SYMBOLS, add, product
from ctlc.stdlib.runtime import numpy_ops

PATHS = Axis("path", "paths")
Dims = tuple[Axis, ...]
_WIDEST_SPREAD = 100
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
        self._spread: dict[Node, int] = {}  # the operations that opening a node would write out, or 0

    def value(self, root: Node) -> str:
        """The code for a node: a name, a literal, or an expression that needs no brackets."""
        stack = [root]
        while stack:
            node = stack[-1]
            missing = [] if node in self._texts else [each for each in self._operands(node) if each not in self._texts]
            if missing:
                stack.extend(reversed(missing))
            elif stack.pop() not in self._texts:
                self._texts[node] = self._kept(node, self._compute(node))
        return self._texts[root]

    def aligned(self, node: Node, target: Dims) -> str:
        """A node's value, ready to broadcast over the dimensions `target`."""
        return _aligned(self.value(node), dims(node), target)

    def filled(self, node: Node, target: Dims) -> str:
        """A node's value, stretched to the dimensions `target`."""
        if dims(node) == target and node.op != "const":
            return self.value(node)
        return f"xp.broadcast({self.aligned(node, target)}, {self.extents(target)})"

    def summed(self, node: Node, over: Sequence[Axis]) -> tuple[str, Dims]:
        """The code for a sum along some axes, which the node need not have, and the dimensions that are left."""
        left = tuple(axis for axis in dims(node) if axis not in over)
        terms = [
            f"{'+' if sign > 0 else '-'} {_aligned(*self._contracted(factors, over), left)}"
            for sign, factors in self._terms(node)
        ]
        text = " ".join(terms).removeprefix("+ ")
        return (text if len(terms) == 1 and terms[0][0] == "+" else f"({text})"), left

    def array(self, array: Array, per_path: bool = False) -> str:
        """The name of a new array with the elements of `array`, and a last dimension over paths if `per_path`."""
        extra = (PATHS,) if per_path else ()
        axes = own_axes(array.shape)
        cells = {index: node for index, node in array.cells.items() if node is not graph.ZERO}
        values = {index: self.aligned(node, (*axes.values(), *extra)) for index, node in cells.items()}
        name = self.bind("array", f"xp.zeros({tuple_text([*map(self.size, array.shape), *map(self.extent, extra)])})")
        for index, value in values.items():
            subscript = ", ".join(":" if dim in axes else str(each.data) for dim, each in enumerate(index))
            self.lines.append(f"{name}[{subscript or '...'}] = {value}")
        return name

    def size(self, size: Size) -> str:
        return self._source(size) if isinstance(size, str) else str(size)

    def extent(self, axis: Axis) -> str:
        return self.size(axis.size)

    def extents(self, axes: Iterable[Axis]) -> str:
        return tuple_text(map(self.extent, axes))

    def bind(self, wish: str, text: str) -> str:
        name = self._names.fresh(wish)
        self.lines.append(f"{name} = {text}")
        return name

    def subscript(self, indices: Sequence[Node], sizes: Sequence[Size], per_path: bool) -> tuple[str, Dims]:
        """The subscript into an array of these sizes (and paths, if `per_path`), and the dimensions that it finds."""
        if is_view(indices):
            subscripts = [self._slice(each, size) for each, size in zip(indices, sizes, strict=True)]
            found = (*(axis for each in indices for axis in each.axes), *((PATHS,) if per_path else ()))
            while subscripts and subscripts[-1] == ":":
                subscripts.pop()
        else:
            found = graph.ordered(axis for each in indices for axis in each.axes)
            found += (PATHS,) if per_path or any(each.level == Level.PATH for each in indices) else ()
            subscripts = [self.aligned(each, found) for each in indices]
            subscripts += [f"xp.arange({self.extent(PATHS)})"] if per_path else []
        return ", ".join(subscripts), found

    def add_into(
        self, name: str, indices: Sequence[Node], sizes: Sequence[Size], per_path: bool, value: tuple[str, Dims]
    ) -> None:
        """Adds a value into an array, at indices that paths share and that may repeat."""
        if is_view(indices):
            subscript, found = self.subscript(indices, sizes, per_path)
            self.lines.append(f"{name}[{subscript or '...'}] += {_aligned(*value, found)}")
            return
        space = graph.ordered(axis for each in indices for axis in each.axes)
        index = tuple_text(self.filled(each, space) for each in indices)
        space += (PATHS,) if per_path else ()
        self.lines.append(f"xp.add_at({name}, {index}, xp.broadcast({_aligned(*value, space)}, {self.extents(space)}))")

    def _slice(self, index: Node, size: Size) -> str:
        if not index.axes:
            return self.value(index)
        start, axis = _start(index), index.axes[0]
        assert start
        if start is whole(0):
            return ":" if axis.size == size else f":{self.extent(axis)}"
        return f"{self.value(start)} : {self.value(add(start, graph.extent(axis.size)))}"

    def _kept(self, node: Node, text: str) -> str:
        """What stands for a node from now on, given the code that computes it."""
        if node.op in ("const", "integer") or text.isidentifier():
            return text
        return self.bind(self._labels.get(node) or (node.data.name if node.op in ("load", "axis") else "v"), text)

    def _operands(self, node: Node) -> Sequence[Node]:
        if node.op == "sum":
            return [factor for _, factors in self._terms(node.args[0]) for factor in factors]
        # An index that only selects a slice needs no array of positions.
        return [arg for arg in node.args if arg.kind != "int" or not arg.axes]

    def _compute(self, node: Node) -> str:
        op, own = node.op, dims(node)
        if op == "const":
            return _literal(node.data)
        if op == "integer":
            return self._source(node.data)
        if op == "axis":
            return f"xp.arange({self.extent(node.data)})"
        if op in ("load", "gather"):
            text, indices, sizes, level = self._read(node)
            subscript, found = self.subscript(indices, sizes, level == Level.PATH)
            return _aligned(f"{text}[{subscript}]" if subscript else text, found, own)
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
            return f"-{args[0]}" if op == "neg" else f"{args[0]} ^ True"  # ~ would be wrong on a Python bool
        return f"xp.{_FUNCTION_NAMES.get(op, op)}({', '.join(args)})"

    def _read(self, node: Node) -> tuple[str, Sequence[Node], Sequence[Size], Level]:
        """The array that a load or a gather reads, the indices, and that array's sizes and level."""
        if node.op == "load":
            return self._source(node.data), node.args, node.data.shape, node.data.level
        body, moved = node.args[0], dict(zip(node.data, node.args[1:], strict=True))
        indices = [moved.get(axis, graph.position(axis)) for axis in body.axes]
        return self.value(body), indices, [axis.size for axis in body.axes], body.level

    def _scatter(self, node: Node) -> str:
        name = self.bind("placed", f"xp.zeros({self.extents(dims(node))})")
        for part in graph.parts(node):
            places = dict(zip(node.data[0], part.indices, strict=True))
            indices = [places.get(axis, graph.position(axis)) for axis in node.axes]
            value = self.value(part.value), dims(part.value)
            self.add_into(name, indices, [axis.size for axis in node.axes], node.level == Level.PATH, value)
        return name

    def _spreads(self, root: Node) -> bool:
        """Whether a node is linear in a few outer products, which should be summed without being formed."""

        def ends(node: Node) -> bool:
            return node in self._spread or node.op not in ("add", "sub", "neg", "mul") or len(dims(node)) < 3

        for node in itertools.filterfalse(ends, walk([root], ends)):
            outer = node.op == "mul" and all(len(dims(arg)) < len(dims(node)) for arg in node.args)
            inner = sum(self._spread.get(arg, 0) for arg in node.args)
            self._spread[node] = inner + 1 if outer or 0 < inner < _WIDEST_SPREAD else 0
        return bool(self._spread.get(root))

    def _terms(self, node: Node) -> list[tuple[int, tuple[Node, ...]]]:
        """A node as signed products, opened only as far as its outer products."""
        if node.op == "mul":
            wide = [arg for arg in node.args if self._spreads(arg)]
            if len(wide) != 1:
                return [(1, node.args)]
            other = node.args[node.args[0] is wide[0]]
            return [(sign, (*factors, other)) for sign, factors in self._terms(wide[0])]
        if not self._spreads(node) or node in self._texts:
            return [(1, (node,))]
        signs = zip({"add": (1, 1), "sub": (1, -1), "neg": (-1,)}[node.op], node.args, strict=True)
        return [(outer * sign, factors) for outer, arg in signs for sign, factors in self._terms(arg)]

    def _contracted(self, factors: Sequence[Node], over: Sequence[Axis]) -> tuple[str, Dims]:
        factors = list(factors)
        while len(factors) > 2:
            pair = min(itertools.combinations(factors, 2), key=lambda two: len({*dims(two[0]), *dims(two[1])}))
            for factor in pair:
                factors.remove(factor)
            factors.append(product(pair))
        whole_product = intern("mul", tuple(factors)) if len(factors) > 1 else factors[0]
        own = dims(whole_product)
        left = tuple(axis for axis in own if axis not in over)
        if left == own:
            text = self.value(whole_product)
        elif len(own) > 1 and all(map(dims, factors)) and len(set(map(dims, factors))) > 1:
            letters = {axis: chr(ord("a") + n) for n, axis in enumerate(own)}
            a, b, out = ("".join(letters[axis] for axis in each) for each in (*map(dims, factors), left))
            text = f'xp.einsum("{a},{b}->{out}", {", ".join(map(self.value, factors))})'
        else:
            text = f"xp.total({self.value(whole_product)}, {tuple(n for n, a in enumerate(own) if a in over)})"
        repeats = [self.extent(axis) for axis in over if axis not in own]
        return (f"({' * '.join([text, *repeats])})" if repeats else text), left


def _aligned(text: str, own: Dims, target: Dims) -> str:
    present = [axis for axis in target if axis in own]
    if present != list(own):
        text = f"xp.permute({text}, {tuple(own.index(axis) for axis in present)})"
    tail = target[target.index(present[0]) :] if present else ()
    return text if len(tail) == len(own) else f"{text}[{', '.join(':' if a in own else 'None' for a in tail)}]"


def _start(index: Node) -> Node | None:
    """Where an index starts, if it counts up by one along its only axis."""
    if index.op == "axis":
        return whole(0)
    if index.op == "add" and index.level < Level.PATH:
        shift, moving = sorted(index.args, key=lambda arg: len(arg.axes))
        if not shift.axes and (start := _start(moving)):
            return add(start, shift)
    return None


def is_view(indices: Sequence[Node]) -> bool:
    """Whether numbers and slices can stand for these indices."""
    axes = [axis for each in indices for axis in each.axes]
    return len(set(axes)) == len(axes) and all(not dims(each) or _start(each) for each in indices)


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
