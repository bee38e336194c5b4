"""SIMD values for numba kernels: one lane is one path, and a tile is as many paths as there are lanes.

Everything here lowers straight to LLVM vector instructions, so a kernel reads like scalar code and never depends on
the auto-vectoriser. The precision of lanes follows from the arrays they come from. Indices are not checked.
"""

import operator
from collections.abc import Callable

from ....stdlib.runtime.storage.machine_code import processor
from .binding import ARRAY, INDEX, MASK, NOTHING, NUMBER, OUTPUT, REAL, WHOLE, define_operator, primitive
from .emitter import INT32, INT64, Pointer, Value, constant, integers, loop, select, subroutine
from .machine import lane_count as lane_count
from .machine import native_count as native_count
from .shuffles import sum_each

_SLOW_GATHERS = processor()[0].startswith("znver")  # on AMD's Zen, plain loads are several times as fast


def _contractible(function: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    return lambda a, b: function(a, b).contractible()


def _define_operators() -> None:
    for name, kinds in {
        "add": (REAL, WHOLE),
        "sub": (REAL, WHOLE),
        "mul": (REAL, WHOLE),
        "truediv": (REAL,),
        "floordiv": (WHOLE,),
        "mod": (WHOLE,),
        "and": (MASK,),
        "or": (MASK,),
        "xor": (MASK,),
    }.items():
        function = getattr(operator, f"__{name}__")
        for spelling in (function, getattr(operator, f"__i{name}__")):
            define_operator(spelling, _contractible(function), 2, {kind: kind for kind in kinds})
    for function in (operator.lt, operator.le, operator.gt, operator.ge):
        define_operator(function, function, 2, {REAL: MASK, WHOLE: MASK})
    define_operator(operator.eq, Value.equals, 2, {REAL: MASK, WHOLE: MASK})
    define_operator(operator.ne, Value.differs, 2, {REAL: MASK, WHOLE: MASK})
    define_operator(operator.neg, operator.neg, 1, {REAL: REAL})
    define_operator(operator.invert, operator.invert, 1, {MASK: MASK})


_define_operators()


def widths(array: Pointer) -> tuple[int, int]:
    """The lanes of a tile and of a native vector, in the array's precision."""
    dtype = f"f{array.itemsize}"
    return lane_count(dtype), native_count(dtype)


@primitive(MASK, REAL, REAL)
def where(mask: Value, a: Value, b: Value) -> Value:
    return select(mask, a, b)


def _extreme(bound: Callable[[Value, Value], Value], a: Value, b: Value) -> Value:
    # A plain number goes second, where its test for NaN folds away.
    a, b = (a, a.like(b)) if a.count else (b, b.like(a))
    return select(b.differs(b), b, bound(a, b))


@primitive(REAL | NUMBER, REAL | NUMBER)
def minimum(a: Value, b: Value) -> Value:
    return _extreme(Value.at_most, a, b)


@primitive(REAL | NUMBER, REAL | NUMBER)
def maximum(a: Value, b: Value) -> Value:
    return _extreme(Value.at_least, a, b)


@primitive(REAL)
def absolute(x: Value) -> Value:
    return abs(x)


@primitive(REAL)
def sqrt(x: Value) -> Value:
    return x.intrinsic("sqrt")


@primitive(REAL)
def floor(x: Value) -> Value:
    return x.intrinsic("floor")


@primitive(REAL, returns=WHOLE)
def whole(x: Value) -> Value:
    """Whole numbers as integer lanes. NaN gives 0, so that a path that has diverged still indexes safely."""
    return select(x.equals(x), x, 0).to(INT32)


@primitive(REAL, returns=INDEX)
def first(x: Value) -> Value:
    """The whole number in lane 0, or 0 for NaN."""
    x = x.lane(0)
    return select(x.equals(x), x, 0).to(INT64)


@primitive(ARRAY, REAL | WHOLE)
def splat(array: Pointer, x: Value) -> Value:
    """A number, or integer lanes, as real lanes of the array's precision."""
    return x.to(array.element).broadcast(widths(array)[0])


@subroutine("noinline")
def _load_each(_: Value, array: Pointer, indices: Value) -> Value:
    """A gather by plain loads, from an array that does not change. The first argument gives the type."""
    pairs = indices.view(INT64)  # which halves the work of taking the indices out of their vectors
    offsets = [half for n in range(pairs.count) for half in (pairs.lane(n) & 0xFFFFFFFF, pairs.lane(n) >> 32)]
    parts = [(array + offset).load(1) for offset in offsets]
    while len(parts) > 1:
        parts = [a.shuffle(range(2 * a.count), b) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


@primitive(ARRAY, INDEX | WHOLE)
def spread(array: Pointer, index: Value) -> Value:
    """array[index] of an input, in every lane. With integer lanes, each lane reads its own element."""
    if not index.count:
        return (array + index).load().broadcast(widths(array)[0])
    if _SLOW_GATHERS:
        return _load_each(constant(array.builder, array.element, 0, index.count), array, index)
    return array.gather(index)


@primitive(ARRAY, INDEX | WHOLE)
def load(scratch: Pointer, slot: Value) -> Value:
    """The tile in a slot. With integer lanes, each lane reads its own element of its own slot."""
    tile, _ = widths(scratch)
    if slot.count:
        return scratch.gather(slot.to(INT64) * tile + integers(slot.builder, range(tile)))
    return (scratch + slot * tile).load(tile)


@primitive(OUTPUT, INDEX, REAL, returns=NOTHING)
def store(scratch: Pointer, slot: Value, value: Value) -> None:
    (scratch + slot * value.count).store(value)


@primitive(ARRAY, INDEX)
def load_paths(array: Pointer, start: Value) -> Value:
    """One tile of consecutive elements."""
    return (array + start).load(widths(array)[0])


@primitive(OUTPUT, INDEX, REAL, returns=NOTHING)
def store_paths(array: Pointer, start: Value, value: Value) -> None:
    (array + start).store(value)


@primitive(ARRAY, returns=INDEX)
def tile_size(array: Pointer) -> Value:
    return constant(array.builder, INT64, widths(array)[0])


@primitive(ARRAY, INDEX)
def live(array: Pointer, count: Value) -> Value:
    """1 in the first `count` lanes and 0 in the others."""
    tile, _ = widths(array)
    return (integers(array.builder, range(tile)).to(array.element) < count).to(array.element)


@primitive(OUTPUT, returns=INDEX)
def claim(sums: Pointer) -> Value:
    """The next number from the counter that the array starts with. No two threads get the same one."""
    return Value(sums.builder, sums.builder.atomic_rmw("add", sums.view(INT32).ir, INT32(1), "monotonic")).to(INT64)


@primitive(OUTPUT, INDEX, REAL, returns=NOTHING)
def accumulate(partial: Pointer, slot: Value, value: Value) -> None:
    """Add a tile into the one native vector in a slot of `partial`."""
    tile, native = widths(partial)
    place = partial + slot * native
    total = place.load(native)
    # A chain, not a tree, so that each addition can fuse with a product that made the value.
    for start in range(0, tile, native):
        total = (total + value.shuffle(range(start, start + native))).contractible()
    place.store(total)


@primitive(OUTPUT, INDEX, OUTPUT, INDEX, INDEX, returns=NOTHING)
@subroutine("noinline", results=0)
def fold(out: Pointer, start: Value, partial: Pointer, slot: Value, count: Value) -> None:
    """For r < count, add the sum of native slot `slot + r` to out[start + r], and zero that slot."""
    builder, (_, native) = out.builder, widths(partial)
    out, partial = out + start, partial + slot * native
    zero = constant(builder, partial.element, 0, native)

    def take(row: Value) -> Value:
        place = partial + row * native
        vector = place.load(native)
        place.store(zero)
        return vector

    grouped = count.at_least(0) & -native
    with loop(builder, 0, grouped, native) as row:
        sums = sum_each([take(row + r) for r in range(native)])
        (out + row).store((out + row).load(native) + sums)
    with loop(builder, grouped, count) as row:
        (out + row).store((out + row).load() + sum_each([take(row)] * native).lane(0))
