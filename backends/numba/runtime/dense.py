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
) -> list[Value]:
    """For each row, the sum over k < depth of row[k * stride] times the `count` elements from panel[k * step]."""
    builder = panel.builder
    sums = [Variable(constant(builder, panel.element, 0, count)) for _ in rows]
    with loop(builder, 0, depth) as k:
        vector, offset = (panel + k * step).load(count), k * stride
        for row, total in zip(rows, sums, strict=True):
            total.set(vector.muladd((row + offset).load(), total.get()))
    return [total.get() for total in sums]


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
            for i, total in zip(block, sums, strict=True):
                (scratch + ((out_slot + i) * tile + lane)).store(total)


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

    def add_panel(left: Value, panel: Pointer, count: int, mask: Value | None) -> None:
        with loop(builder, 0, rows, _BLOCK_ROWS) as top:
            block = _block_rows(top, rows)
            sums = _multiply([scratch + (a_slot + i) * tile for i in block], 1, panel, full, count, tile)
            for r, total in enumerate(sums):
                with builder.if_then((top + r < rows).ir, likely=True):
                    place = out + (start + (top + r) * row_stride + left)
                    if mask is None:
                        place.store(place.load(count) + total)
                    else:
                        place.add_where(mask, total)

    with loop(builder, 0, columns, full) as left:
        remaining = columns - left
        _transpose_panel(work, scratch + (b_slot + left) * tile, remaining, full)
        with builder.if_else((remaining >= full).ir) as (wide, narrow):
            with wide:
                add_panel(left, work, full, None)
            with narrow, loop(builder, 0, remaining, native) as j:
                add_panel(left + j, work + j, native, integers(builder, range(native)) < (remaining - j).to(INT32))
