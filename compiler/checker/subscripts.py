"""Indexing as numpy does it: numbers, slices, new dimensions and arrays of indices."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ctlc.compiler import arrays, indexing
from ctlc.compiler.arrays import Array
from ctlc.compiler.checker import shapes
from ctlc.compiler.checker.context import Context, Guard
from ctlc.compiler.graph import Node, truth
from ctlc.compiler.operations import add, apply, mul, where
from ctlc.dsl.errors import Span


@dataclass(frozen=True)
class Pick:
    """An index, or an array of them."""

    value: Array
    span: Span


Subscript = Pick | slice | None


def subscript(context: Context, array: Array, given: Sequence[Subscript], span: Span) -> Array:
    used = sum(each is not None for each in given)
    if used > len(array.shape):
        hint = "give at most one index for each dimension" if array.shape else "remove the index, or declare a shape"
        raise span.error(f"too many indices for {shapes.describe(array.shape)}", hint)
    subscripts = [*given, *[slice(None)] * (len(array.shape) - used)]
    real_ones = [n for n, each in enumerate(subscripts) if each is not None]
    sizes = {n: int(size) for n, size in zip(real_ones, array.shape, strict=True)}
    picks = {n: each for n, each in enumerate(subscripts) if isinstance(each, Pick)}
    ranges = {
        n: range(*each.indices(sizes[n])) if each else range(1)
        for n, each in enumerate(subscripts)
        if not isinstance(each, Pick)
    }
    proven = {n: _check_known(context, pick, sizes[n]) for n, pick in picks.items()}

    # The picks broadcast together. Their dimensions stay in place if they are adjacent, and come first if not.
    picked_shape = shapes.common(span, *(pick.value.shape for pick in picks.values()))
    start = min(picks) if picks and max(picks) - min(picks) < len(picks) else 0
    stop = start + len(picked_shape)
    lengths = tuple(len(each) for each in ranges.values())
    shape = (*lengths[:start], *picked_shape, *lengths[start:])
    shapes.check_size(shape, span)
    # Along a short dimension, an index that is not a number is a choice among all the entries.
    choices = [sizes[n] for n in picks if arrays.is_short(sizes[n]) and not proven[n]]
    context.budget.write_out((math.prod(choices) - 1) * math.prod(int(n) for n in shape if arrays.is_short(n)), span)
    values = {n: arrays.broadcast(pick.value, picked_shape) for n, pick in picks.items()}

    def element(*index: Node) -> Node:
        along = dict(zip(ranges, index[:start] + index[stop:], strict=True))
        places = {n: add(mul(along[n], each.step), each.start) for n, each in ranges.items()}
        guards = []
        for n, value in values.items():
            places[n], valid = _as_index(context.clock.index(value.at(*index[start:stop])), sizes[n])
            if not proven[n] and valid is not truth(True):
                guards.append(Guard(valid, _out_of_range("this index", sizes[n]), picks[n].span))
        return functools.reduce(functools.partial(_guarded, context), guards, array.at(*(places[n] for n in sizes)))

    return arrays.build(shape, element)


def _out_of_range(index: str, size: int) -> str:
    return f"{index} must be a whole number within range, for a dimension of size {size}"


def _check_known(context: Context, pick: Pick, size: int) -> bool:
    """Whether the compiler knows the index, which must then be valid."""
    if not size:
        raise pick.span.error("this indexes an empty array", "check the bounds of its slice")
    known = context.constant(pick.value)
    if known is None:
        return False
    wrong = known[~((known == np.floor(known)) & (known >= -size) & (known < size))]
    if wrong.size:
        hint = f"indices run from 0 to {size - 1}, or from -{size} to -1 from the end"
        raise pick.span.error(_out_of_range(f"the index {wrong[0]:g}", size), hint)
    return True


def _as_index(value: Node, size: int) -> tuple[Node, Node]:
    index, valid = indexing.as_index(value, size)
    if valid.op != "const":
        # `x[i + 1]` can wrap around where it is invalid, and so stay plain integer arithmetic.
        wrapped, exact = indexing.as_index(apply("mod", value, size), size)
        if exact is truth(True):
            return wrapped, apply("and", apply("le", -size, value), apply("lt", value, size))
    return index, valid


def _guarded(context: Context, element: Node, guard: Guard) -> Node:
    node = where(guard.valid, element, math.nan)
    context.guards.setdefault(node, guard)
    return node
