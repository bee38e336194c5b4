"""Products of a matrix with tiles, blocked so that the running sums fill the vector registers.

A block that would pass the last row or column repeats that one instead, so one loop body serves every size.
"""

from .binding import ARRAY, INDEX, NOTHING, OUTPUT, primitive
from .emitter import INT32, Pointer, Value, Variable, constant, integers, loop, subroutine
from .lanes import widths
from .machine import REGISTERS, VECTORS_PER_TILE
from .shuffles import transpose

# A block of sums takes three quarters of the registers, and the operands take the rest.
_BLOCK_ROWS = 6
_BLOCK_VECTORS = min(REGISTERS // 8, VECTORS_PER_TILE)


def _block_rows(top: Value, rows: Value) -> list[Value]:
    return [(top + r).at_most(rows - 1) for r in range(_BLOCK_ROWS)]


def _multiply(
    rows: list[Pointer], stride: Value | int, panel: Pointer, step: int, count: int, depth: Value | int
) -> list[dict[int, Value]]:
    """For each row, the sum over k < depth of row[k * stride] times the `count` elements from panel[k * step].

    A sum is native vectors by their offsets, since LLVM scalarises a wide one whose length is no power of two.
    """
    builder, (_, native) = panel.builder, widths(panel)
    starts = range(0, count, native)
    sums = [{j: Variable(constant(builder, panel.element, 0, native)) for j in starts} for _ in rows]
    with loop(builder, 0, depth) as k:
        vectors, offset = {j: (panel + k * step + j).load(native) for j in starts}, k * stride
        for row, totals in zip(rows, sums, strict=True):
            factor = (row + offset).load().broadcast(native)
            for j, total in totals.items():
                total.set(vectors[j].muladd(factor, total.get()))
    return [{j: total.get() for j, total in totals.items()} for totals in sums]


@primitive(OUTPUT, INDEX, ARRAY, INDEX, INDEX, INDEX, INDEX, INDEX, INDEX, returns=NOTHING)
@subroutine("noinline", results=0)
def matvec(
    scratch: Pointer,
    out_slot: Value,
    matrix: Pointer,
    start: Value,
    row_stride: Value,
    column_stride: Value,
    x_slot: Value,
    rows: Value,
    columns: Value,
) -> None:
    """tile[out_slot + i] = sum over j of matrix[start + i*row_stride + j*column_stride] * tile[x_slot + j].

    The two ranges of slots must not overlap.
    """
    builder, (tile, native) = scratch.builder, widths(scratch)
    count = _BLOCK_VECTORS * native
    with loop(builder, 0, rows, _BLOCK_ROWS) as top:
        block = _block_rows(top, rows)
        weights = [matrix + (start + i * row_stride) for i in block]
        with loop(builder, 0, tile, count) as lane:
            sums = _multiply(weights, column_stride, scratch + (x_slot * tile + lane), tile, count, columns)
            for i, totals in zip(block, sums, strict=True):
                place = scratch + ((out_slot + i) * tile + lane)
                for j, total in totals.items():
                    (place + j).store(total)


def _transpose_panel(work: Pointer, tiles: Pointer, columns: Value, count: int) -> None:
    """work[lane * count + j] = lane of tiles[j], for j < count."""
    builder, (tile, native) = work.builder, widths(work)
    with loop(builder, 0, columns.at_most(count), native) as left:
        sources = [tiles + (left + j).at_most(columns - 1) * tile for j in range(native)]
        with loop(builder, 0, tile, native) as lane:
            corner = work + (lane * count + left)
            for row, vector in enumerate(transpose([(source + lane).load(native) for source in sources])):
                (corner + row * count).store(vector)


@primitive(OUTPUT, INDEX, INDEX, OUTPUT, INDEX, INDEX, INDEX, INDEX, INDEX, returns=NOTHING)
@subroutine("noinline", results=0)
def outer_sum(
    out: Pointer,
    start: Value,
    row_stride: Value,
    scratch: Pointer,
    a_slot: Value,
    b_slot: Value,
    rows: Value,
    columns: Value,
    work_slot: Value,
) -> None:
    """out[start + i*row_stride + j] += sum over lanes of tile[a_slot + i] * tile[b_slot + j].

    Up to 64 tiles from `work_slot` are overwritten.
    """
    builder, (tile, native) = scratch.builder, widths(scratch)
    work, full = scratch + work_slot * tile, _BLOCK_VECTORS * native

    def add_panel(left: Value, count: int, last_mask: Value | None) -> None:
        with loop(builder, 0, rows, _BLOCK_ROWS) as top:
            block = _block_rows(top, rows)
            places = [out + (start + i * row_stride + left) for i in block]
            for place in places:  # a large model's sums are seldom in the cache
                place.prefetch(count)
            sums = _multiply([scratch + (a_slot + i) * tile for i in block], 1, work, full, count, tile)
            for r, (place, totals) in enumerate(zip(places, sums, strict=True)):
                with builder.if_then((top + r < rows).ir, likely=True):
                    for j, total in totals.items():
                        if last_mask is None or j + native < count:
                            (place + j).store((place + j).load(native) + total)
                        else:
                            (place + j).add_where(last_mask, total)

    with loop(builder, 0, columns, full) as left:
        remaining = columns - left
        _transpose_panel(work, scratch + (b_slot + left) * tile, remaining, full)
        with builder.if_then((remaining >= full).ir):
            add_panel(left, full, None)
        for count in range(native, full + 1, native):  # the last panel, in as few vectors as hold it
            with builder.if_then(((remaining > count - native) & (remaining <= min(count, full - 1))).ir):
                add_panel(left, count, integers(builder, range(count - native, count)) < remaining.to(INT32))
