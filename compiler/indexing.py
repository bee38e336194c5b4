"""The nodes that bind or move axes (reductions, gather, scatter), and rewriting of whole graphs."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence

from ctlc.compiler import graph
from ctlc.compiler.graph import REDUCTIONS, ZERO, Axis, Node, Part, extent, intern, position, walk, whole
from ctlc.compiler.operations import ELEMENTWISE, add, apply, clip, mul, product, real, total, where, where_equal

# Repeated parts could make either of these grow exponentially.
_MOST_FACTORS = 32  # into which a product is opened
_LONGEST_EXACT_INDEX = 64  # operations; a longer one is worked out in reals


def reduce(op: str, body: Node, axis: Axis) -> Node:
    """`body` reduced along `axis` by one of `REDUCTIONS`."""
    if axis not in body.axes:
        return mul(real(extent(axis.size)), body) if op == "sum" else body
    outside: list[Node] = []
    if op == "sum" and body.op == "mul":
        # Regrouped as matrix times vector, the form that back ends contract fast.
        factors = _factors(body, axis)
        for n, factor in enumerate(factors):
            if axis in (pair := _diagonal_axes(factor)):  # only one term of the sum is not zero
                other, terms = position((pair - {axis}).pop()), [*factors[:n], factor.args[1], *factors[n + 1 :]]
                return product(gather(term, {axis: other}) for term in terms)
        outside = [factor for factor in factors if axis not in factor.axes]
        vectors = [factor for factor in factors if factor.axes == (axis,)]
        matrices = [factor for factor in factors if axis in factor.axes and len(factor.axes) > 1]
        body = mul(product(matrices), product(vectors))
    rest = [each for each in body.axes if each != axis]
    return mul(product(outside), intern(op, (body,), axis, axes=rest, level=extent(axis.size).level))


def _diagonal_axes(node: Node) -> set[Axis]:
    """The two axes of a diagonal matrix, such as diag(x) or eye(n), and none for any other node."""
    if node.op != "where" or node.args[2] is not ZERO or node.args[0].op != "eq":
        return set()
    axes = {side.args[0].data for side in node.args[0].args if side.op == "real" and side.args[0].op == "axis"}
    return axes if len(axes) == 2 and len({axis.size for axis in axes}) == 1 else set()


def _factors(node: Node, axis: Axis) -> list[Node]:
    factors, stack = list[Node](), [node]
    while stack:
        each = stack.pop()
        mixed = len(each.axes) > 1 and each.level > graph.Level.FIXED
        opens = each.op == "mul" and axis in each.axes and (each is node or mixed) and each.args[0] is not each.args[1]
        if opens and len(factors) + len(stack) < _MOST_FACTORS:
            stack.extend(reversed(each.args))
        else:
            factors.append(each)
    return factors


def sum_over(body: Node, axes: Iterable[Axis]) -> Node:
    for axis in reversed(graph.ordered(axes)):
        body = reduce("sum", body, axis)
    return body


def gather(body: Node, indices: Mapping[Axis, Node]) -> Node:
    """`body` with each axis set to its index, all at once. The indices are ints within range."""
    moved = {axis: indices[axis] for axis in body.axes if indices.get(axis, position(axis)) is not position(axis)}
    if not moved:
        return body
    if body.op == "axis":
        return moved[body.data]
    if body.op in ("load", "real") or body.kind != "real" or _diagonal_axes(body):
        return rebuild(body, [gather(arg, moved) for arg in body.args])
    if body.op == "gather":
        inner = {axis: gather(index, moved) for axis, index in zip(body.data, body.args[1:], strict=True)}
        return gather(body.args[0], moved | inner)
    if body.op == "scatter" and (picked := _pick(body, moved)) is not None:
        return picked
    kept = [axis for axis in body.axes if axis not in moved]
    axes = kept + [axis for index in moved.values() for axis in index.axes]
    return intern("gather", (body, *moved.values()), tuple(moved), axes=axes)


def _pick(node: Node, moved: Mapping[Axis, Node]) -> Node | None:
    """One element of a scatter, where the compiler can see which parts land on it."""
    targets, parts = node.data[0], graph.parts(node)
    if not all(axis in moved and moved[axis].op == "const" for axis in targets):
        return None
    if any(part.over or any(index.op != "const" for index in part.indices) for part in parts):
        return None
    wanted = tuple(moved[axis] for axis in targets)
    return gather(total(part.value for part in parts if part.indices == wanted), moved)


def scatter(targets: Sequence[Axis], parts: Iterable[Part]) -> Node:
    """The array along `targets` that is the sum of `parts`. The parts' other free axes stay free."""
    dense, sparse = ZERO, []
    for part in parts:
        if part.value is ZERO:
            continue
        placed = {axis for index in part.indices for axis in index.axes}
        value = sum_over(part.value, [axis for axis in part.over if axis not in placed])
        part = Part(part.indices, value, tuple(axis for axis in part.over if axis in placed))
        whole_array = _as_whole_array(targets, part)
        if whole_array is None:
            sparse.append(part)
        else:
            dense = add(dense, whole_array)
    if not sparse:
        return dense
    args = tuple(node for part in sparse for node in (part.value, *part.indices))
    free = [axis for part in sparse for node in (part.value, *part.indices) for axis in set(node.axes) - set(part.over)]
    data = (tuple(targets), tuple(part.over for part in sparse))
    return add(dense, intern("scatter", args, data, axes=[*targets, *free]))


def _as_whole_array(targets: Sequence[Axis], part: Part) -> Node | None:
    """A part that only renames axes, or that lands in a place computed at run time, needs no scatter."""
    sources = [index.data for index in part.indices if index.op == "axis" and index.data in part.over]
    if len(set(sources)) == len(targets) and [axis.size for axis in sources] == [axis.size for axis in targets]:
        return gather(part.value, {source: position(axis) for source, axis in zip(sources, targets, strict=True)})
    if not any(is_computed(index) for index in part.indices):
        return None
    fresh = {axis: position(Axis(f"{axis.name}'", axis.size)) for axis in part.over}
    value = gather(part.value, fresh)
    for axis, index in zip(targets, part.indices, strict=True):
        value = where_equal(position(axis), gather(index, fresh), value)
    return sum_over(value, [index.data for index in fresh.values()])


def is_computed(index: Node) -> bool:
    """Whether an index comes from a real number, so that paths may differ in it."""
    return any(node.op == "index" for node in walk([index], lambda node: node.op == "index"))


def as_index(value: Node, size: int) -> tuple[Node, Node]:
    """A real as an index in range, negative ones counting from the end, and the test that it was a valid one."""
    exact = _as_int(value) if _is_short_formula(value) else None
    if exact is not None:
        index, low, high = exact
        if low >= 0 and high < size:
            return index, graph.truth(True)
        if -size <= low and high < size:
            return add(index, size) if high < 0 else apply("mod", add(index, size), size), graph.truth(True)
    wrapped = where(apply("lt", value, 0), add(value, size), value)
    inside = apply("floor", clip(wrapped, 0, size - 1))
    valid = apply("eq", inside, wrapped)
    return apply("index", where(valid, inside, 0)), valid


def _is_short_formula(value: Node) -> bool:
    written_out = [value]
    for node in written_out:
        if len(written_out) > 2 * _LONGEST_EXACT_INDEX:
            return False
        written_out += node.args
    return True


def _as_int(value: Node) -> tuple[Node, int, int] | None:
    """A real that is whole by construction as an int node, with its least and greatest value."""
    if value.op == "const":
        number = value.data
        return (whole(number), int(number), int(number)) if math.isfinite(number) and number == int(number) else None
    if value.op == "axis":
        return (value, 0, value.data.size - 1) if isinstance(value.data.size, int) else None
    if value.op == "real":
        return _as_int(value.args[0])
    if value.op == "neg":
        inner = _as_int(value.args[0])
        return inner and (mul(-1, inner[0]), -inner[2], -inner[1])
    if value.op not in ("add", "sub", "mul", "floordiv", "mod"):
        return None
    left, right = map(_as_int, value.args)
    if left is None or right is None:
        return None
    (a, a_low, a_high), (b, b_low, b_high) = left, right
    if value.op in ("floordiv", "mod"):
        if b_low != b_high or b_low <= 0:
            return None
        turns = max(0, -(a_low // b_low))
        result = apply(value.op, add(a, turns * b_low), b)
        return (result, 0, b_low - 1) if value.op == "mod" else (add(result, -turns), a_low // b_low, a_high // b_low)
    corners = [apply(value.op, whole(x), whole(y)).data for x in (a_low, a_high) for y in (b_low, b_high)]
    return apply(value.op, a, b), min(corners), max(corners)


def rebuild(node: Node, args: Sequence[Node]) -> Node:
    """`node` with other arguments."""
    if tuple(args) == node.args:
        return node
    if node.op in ELEMENTWISE:
        return apply(node.op, *args)
    if node.op == "load":
        return graph.load(node.data, args)
    if node.op in REDUCTIONS:
        return reduce(node.op, args[0], node.data)
    if node.op == "gather":
        return gather(args[0], dict(zip(node.data, args[1:], strict=True)))
    changed = dict(zip(node.args, args, strict=True))
    parts = [
        Part(tuple(changed[i] for i in part.indices), changed[part.value], part.over) for part in graph.parts(node)
    ]
    return scatter(node.data[0], parts)


def rewrite(roots: Iterable[Node], rule: Callable[[Node, Node], Node | None]) -> dict[Node, Node]:
    """The new form of every node under `roots`.

    `rule(old, new)` sees each node before and after its arguments were rewritten, and may replace it.
    """
    forms: dict[Node, Node] = {}
    for node in walk(roots):
        rebuilt = rebuild(node, [forms[arg] for arg in node.args])
        forms[node] = rule(node, rebuilt) or rebuilt
    return forms
