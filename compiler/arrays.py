"""Arrays of nodes with numpy's shapes and broadcasting.

Short dimensions are unrolled into separate nodes, so that zeros and repeats fold away. Long ones are
axes of those nodes, so that the graph does not grow with them.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from ctlc.compiler import graph, indexing
from ctlc.compiler.graph import ZERO, Axis, Buffer, Node, Part, Size, const, position, whole
from ctlc.compiler.operations import Operand, add, apply, mul, real, where

LONGEST_UNROLLED = 8
_AXIS_NAMES = "ijklmn"
MOST_DIMENSIONS = 4

Shape = tuple[Size, ...]
Index = tuple[Node, ...]


def is_short(size: Size) -> bool:
    return isinstance(size, int) and size <= LONGEST_UNROLLED


def own_axes(shape: Shape) -> dict[int, Axis]:
    """The axis of each long dimension. They are named from the right, where broadcasting aligns them."""
    long = [dim for dim, size in enumerate(shape) if not is_short(size)]
    return {dim: Axis(_AXIS_NAMES[len(long) - 1 - n], shape[dim]) for n, dim in enumerate(long)}


def indices(shape: Shape) -> list[Index]:
    """One index for each cell: numbers along short dimensions and axes along long ones."""
    axes = own_axes(shape)
    choices = [
        [position(axes[dim])] if dim in axes else [whole(n) for n in range(int(size))] for dim, size in enumerate(shape)
    ]
    return list(itertools.product(*choices))


@dataclass(frozen=True, eq=False)
class Array:
    """`cells` maps each of `indices(shape)` to its node. A node may also have axes of an enclosing `avg`."""

    shape: Shape
    cells: Mapping[Index, Node]

    @property
    def nodes(self) -> list[Node]:
        return list(self.cells.values())

    @property
    def node(self) -> Node:
        """The one node of a scalar."""
        return self.cells[()]

    @property
    def size(self) -> int:
        return math.prod(int(size) for size in self.shape)

    def at(self, *index: Node | int) -> Node:
        """One element. The indices are ints within range."""
        where_ = tuple(whole(each) if isinstance(each, int) else each for each in index)
        axes = own_axes(self.shape)
        for dim, each in enumerate(where_):
            if dim not in axes and each.op != "const":
                options = [self.at(*where_[:dim], n, *where_[dim + 1 :]) for n in range(int(self.shape[dim]))]
                return _select(each, options)
        cell = self.cells[tuple(position(axes[dim]) if dim in axes else each for dim, each in enumerate(where_))]
        return indexing.gather(cell, {axis: where_[dim] for dim, axis in axes.items()})

    def map(self, function: Callable[[Node], Node]) -> Array:
        return Array(self.shape, {index: function(node) for index, node in self.cells.items()})


def _select(index: Node, options: Sequence[Node]) -> Node:
    chosen = options[-1]
    for n in reversed(range(len(options) - 1)):
        chosen = where(apply("eq", real(index), n), options[n], chosen)
    return chosen


def build(shape: Shape, element: Callable[..., Node]) -> Array:
    """The array whose element at an index is `element(*index)`."""
    return Array(tuple(shape), {index: element(*index) for index in indices(shape)})


def scalar(value: Operand) -> Array:
    return Array((), {(): value if isinstance(value, Node) else const(value)})


def read(buffer: Buffer, *leading: Node | int) -> Array:
    """A buffer as an array, or the part of it at some leading indices."""
    return build(buffer.shape[len(leading) :], lambda *index: graph.load(buffer, (*leading, *index)))


def common_shape(*shapes: Shape) -> Shape | None:
    """The shape that these broadcast to, if any."""
    result = []
    for sizes in itertools.zip_longest(*(reversed(shape) for shape in shapes), fillvalue=1):
        stretched = set(sizes) - {1}
        if len(stretched) > 1:
            return None
        result.append(stretched.pop() if stretched else 1)
    return tuple(reversed(result))


def broadcast(array: Array, shape: Shape) -> Array:
    def element(*index: Node) -> Node:
        aligned = zip(array.shape, index[len(shape) - len(array.shape) :], strict=True)
        return array.at(*(0 if size == 1 else each for size, each in aligned))

    return array if array.shape == shape else build(shape, element)


def elementwise(function: Callable[..., Node], *arrays: Array) -> Array:
    shape = common_shape(*(array.shape for array in arrays))
    assert shape is not None, "the caller checks shapes"
    stretched = [broadcast(array, shape) for array in arrays]
    return build(shape, lambda *index: function(*(array.cells[index] for array in stretched)))


def fold(op: str, size: Size, term: Callable[[Node], Node], beside: Iterable[Node] = ()) -> Node:
    """`term(k)` reduced over k < size by one of `graph.REDUCTIONS`. `beside` holds the other indices that it uses."""
    if is_short(size):
        combine = functools.partial(apply, {"sum": "add", "greatest": "max", "least": "min"}[op])
        return functools.reduce(combine, [term(whole(n)) for n in range(int(size))] or [ZERO])
    taken = {axis for index in beside for axis in index.axes}
    axis = next(Axis(name, size) for name in _AXIS_NAMES if Axis(name, size) not in taken)
    return indexing.reduce(op, term(position(axis)), axis)


def reduce(op: str, array: Array, dims: Iterable[int] | None = None) -> Array:
    """`array` reduced along some dimensions, by default all."""
    for dim in sorted(range(len(array.shape)) if dims is None else dims, reverse=True):
        array = _reduce_one(op, array, dim)
    return array


def _reduce_one(op: str, array: Array, dim: int) -> Array:
    def element(*index: Node) -> Node:
        return fold(op, array.shape[dim], lambda k: array.at(*index[:dim], k, *index[dim:]), index)

    return build(array.shape[:dim] + array.shape[dim + 1 :], element)


def inner(a: Array, b: Array) -> Node:
    """The sum of the elementwise product."""
    return reduce("sum", elementwise(mul, a, b)).node


def matmul(a: Array, b: Array) -> Array:
    """`a @ b` for vectors and matrices."""
    rows = len(a.shape) - 1

    def element(*index: Node) -> Node:
        return fold("sum", a.shape[-1], lambda k: mul(a.at(*index[:rows], k), b.at(k, *index[rows:])), index)

    return build(a.shape[:-1] + b.shape[1:], element)


def assemble(shape: Shape, parts: Iterable[Part]) -> Array:
    """Zeros with `parts` added in. Along short dimensions their indices must be numbers."""
    axes = own_axes(shape)
    grouped: dict[Index, list[Part]] = {index: [] for index in indices(shape)}
    for part in parts:
        cell = tuple(position(axes[dim]) if dim in axes else each for dim, each in enumerate(part.indices))
        grouped[cell].append(Part(tuple(part.indices[dim] for dim in axes), part.value, part.over))
    return Array(tuple(shape), {cell: indexing.scatter(list(axes.values()), group) for cell, group in grouped.items()})


def concatenate(arrays: Sequence[Array]) -> Array:
    """Arrays joined along their first dimension."""
    parts, start = [], 0
    for array in arrays:
        over = tuple(own_axes(array.shape).values())
        parts += [Part((add(index[0], start), *index[1:]), node, over) for index, node in array.cells.items()]
        start += int(array.shape[0])
    return arrays[0] if len(arrays) == 1 else assemble((start, *arrays[0].shape[1:]), parts)


def stack(arrays: Sequence[Array]) -> Array:
    """Arrays of one shape along a new first dimension."""
    return concatenate([reshape(array, (1, *array.shape)) for array in arrays])


def flat_index(index: Sequence[Node], shape: Shape) -> Node:
    """The position of an element in row-major order."""
    flat = whole(0)
    for each, size in zip(index, shape, strict=True):
        flat = add(mul(flat, graph.extent(size)), each)
    return flat


def reshape(array: Array, shape: Shape) -> Array:
    if [size for size in shape if size != 1] == [size for size in array.shape if size != 1]:
        return Array(tuple(shape), dict(zip(indices(shape), array.nodes, strict=True)))

    def element(*index: Node) -> Node:
        flat, source = flat_index(index, shape), []
        for size in reversed(array.shape[1:]):
            source.append(apply("mod", flat, int(size)))
            flat = apply("floordiv", flat, int(size))
        return array.at(flat, *reversed(source))

    return build(shape, element)


def flatten(arrays: Iterable[Array]) -> Array:
    """The elements of all the arrays as one vector."""
    return concatenate([reshape(array, (array.size,)) for array in arrays])


def substitution(roots: Iterable[Node], values: Mapping[Buffer, Array]) -> dict[Node, Node]:
    """The new form of every node under `roots` when buffers are replaced by arrays of their shapes."""
    return indexing.rewrite(
        roots, lambda _, node: values[node.data].at(*node.args) if node.op == "load" and node.data in values else None
    )


def substitute(array: Array, values: Mapping[Buffer, Array]) -> Array:
    return array.map(substitution(array.nodes, values).__getitem__)
