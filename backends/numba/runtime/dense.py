"""Products of a matrix with tiles, blocked so that the running sums fill the vector registers.

A block may pass the last row or column and drop what it finds there, so a few loop bodies serve every size. A large
model's weights, tapes and sums are seldom in the cache, so each block prefetches for a later one.
"""

from collections.abc import Iterator

from .binding import ARRAY, INDEX, NOTHING, OUTPUT, primitive
from .emitter import INT32, Pointer, Value, Variable, constant, integers, loop, select, subroutine
from .lanes import widths
from .machine import REGISTERS, VECTORS_PER_TILE
from .shuffles import transpose

# A block of sums takes three quarters of the registers, and the operands take the rest.
_BLOCK_ROWS, _LAST_ROWS = 6, 4
_BLOCK_VECTORS = min(REGISTERS // 8, VECTORS_PER_TILE)
_ROWS_AHEAD = 32  # of a matrix that is stored by columns


def _row_blocks(rows: Value, exact: bool = True) -> Iterator[tuple[Value, int]]:
    """Opens loops over blocks of rows, and yields in each the first row and the height.

    With `exact`, up to two lower blocks come last, so that an even number of rows is covered with none to spare.
    """
    even = (rows + 1) & -2
    # 6a + 4b leaves b when divided by 3.
    split = (even - even % 3 * _LAST_ROWS).at_least(0) if exact else rows
    for start, stop, height in [(rows.like(0), split, _BLOCK_ROWS), (split, rows, _LAST_ROWS)][: 1 + exact]:
        with loop(rows.builder, start, stop, height) as top:
            yield top, height


def _multiply(
    rows: list[Pointer],
    stride: Value | int,
    panel: Pointer,
    step: int,
    count: int,
    depth: Value | int,
    upcoming: tuple[Pointer, Value | int],
) -> list[dict[int, Value]]:
    """For each row, the sum over k < depth of row[k * stride] times the `count` elements from panel[k * step].

    Meanwhile it prefetches from `upcoming`, which is a start and a stride.
    A sum is native vectors by their offsets, since LLVM scalarises a wide one whose length is no power of two.
    """
    builder, (_, native) = panel.builder, widths(panel)
    starts = range(0, count, native)
    sums = [{j: Variable(constant(builder, panel.element, 0, native)) for j in starts} for _ in rows]
    with loop(builder, 0, depth) as k:
        vectors, offset = {j: (panel + k * step + j).load(native) for j in starts}, k * stride
        (upcoming[0] + k * upcoming[1]).prefetch()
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
    by_column = row_stride.equals(1)
    for top, height in _row_blocks(rows):
        block = [(top + r).at_most(rows - 1) for r in range(height)]
        weights = [matrix + (start + i * row_stride) for i in block]
        ahead = select(by_column, _ROWS_AHEAD, height * row_stride)
        upcoming = weights[0] + ahead, select(by_column, column_stride, _BLOCK_ROWS)
        with loop(builder, 0, tile, count) as lane:
            sums = _multiply(weights, column_stride, scratch + (x_slot * tile + lane), tile, count, columns, upcoming)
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

    Up to 64 tiles from `work_slot` are overwritten. They must come after the others, as five more of `a` may be read.
    """
    builder, (tile, native) = scratch.builder, widths(scratch)
    work, full = scratch + work_slot * tile, _BLOCK_VECTORS * native

    def add_panel(left: Value, count: int, last_mask: Value | None) -> None:
        for top, height in _row_blocks(rows, exact=last_mask is None):
            places = [out + (start + top * row_stride + left) + r * row_stride for r in range(height)]
            for place in places:
                (place + full).prefetch(count, writing=True)
            # Each of the first four blocks prefetches a quarter of the next panel.
            upcoming = scratch + (b_slot + left + full + (top // _BLOCK_ROWS).at_most(3) * (full // 4)) * tile
            factors = [scratch + (a_slot + top) * tile + r * tile for r in range(height)]
            sums = _multiply(factors, 1, work, full, count, tile, (upcoming, full // 4))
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


@primitive(OUTPUT, INDEX, INDEX, returns=NOTHING)
def clear(out: Pointer, start: Value, count: Value) -> None:
    (out + start).clear(count)
