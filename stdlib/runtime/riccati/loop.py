"""The loop over steps, which numba compiles once for all problems. `recursions` has the same steps in plain terms.

Each matrix lies in `work`, which starts on a cache line, with rows `width` apart, and is named by the place of its
first entry. States and actions are each padded to whole vectors, and the padding is never summed over. Symmetric
products fill only their lower triangles.
"""

# mypy: allow-untyped-defs, allow-untyped-calls, allow-untyped-decorators

import itertools
import math

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from ..storage.machine_code import processor
from .recursions import CLEARLY
from .sweeps import LANES

# The rows and the vectors of a tile, whose sums stay in registers.
_ROWS, _WIDE = (8, 3) if "+avx512f" in processor()[1].split(",") else (4, 1)
_ZERO = -1  # in place of a matrix
_NUMBERS, _WHOLE = numba.types.CPointer(numba.float64), numba.int64


def _compiled(arrays, integers, result=numba.none):
    """For one signature, or else each constant argument would compile it anew."""
    wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    signature = result(*[_NUMBERS] * arrays, *[_WHOLE] * integers)
    return numba.njit(signature, _nrt=False, error_model="numpy", fastmath={"reassoc"}, **wrappers)


def _tile(vectors):
    """`_product` for `_ROWS` rows and this many vectors of columns."""

    def emit(context, builder, signature, arguments):
        work, width, out, start, a, b, depth = arguments
        vector, lanes = ir.VectorType(ir.DoubleType(), LANES), ir.VectorType(ir.IntType(32), LANES)

        def entry(matrix, row, column):
            return builder.gep(builder.gep(work, [builder.add(matrix, builder.mul(row, width))]), [width.type(column)])

        def whole(matrix, row, j):
            return builder.bitcast(entry(matrix, row, j * LANES), vector.as_pointer())

        def add(total, term):
            builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)

        places = list(itertools.product(range(_ROWS), range(vectors)))
        sums = {place: cgutils.alloca_once_value(builder, vector([0] * LANES)) for place in places}
        with cgutils.for_range(builder, depth) as loop:
            for (i, j), total in sums.items():
                left, right = builder.load(entry(a, loop.index, i)), builder.load(whole(b, loop.index, j))
                left = builder.shuffle_vector(builder.insert_element(right, left, width.type(0)), right, lanes(None))
                add(total, builder.fmul(left, right, flags=["contract"]))
        with builder.if_then(builder.icmp_signed("!=", start, start.type(_ZERO))):
            for (i, j), total in sums.items():
                add(total, builder.load(whole(start, width.type(i), j)))
        for (i, j), total in sums.items():
            builder.store(builder.load(total), whole(out, width.type(i), j))

    return intrinsic(lambda _, work, width, out, start, a, b, depth: (numba.none(work, *[_WHOLE] * 6), emit))


_wide_tile, _narrow_tile = _tile(_WIDE), _tile(1)


@_compiled(1, 8)
def _product(work, width, out, start, a, b, depth, rows, columns):
    """out = start + a' b. With no columns, its lower triangle."""
    for top in range(0, rows, _ROWS):
        left, end = 0, columns or top + 1
        while left < end:
            corner = top * width + left
            added = start if start == _ZERO else start + corner
            if left + (_WIDE - 1) * LANES < end:
                _wide_tile(work, width, out + corner, added, a + top, b + left, depth)
                left += _WIDE * LANES
            else:
                _narrow_tile(work, width, out + corner, added, a + top, b + left, depth)
                left += LANES


@_compiled(2, 6)
def _copy(target, source, at, target_width, start, source_width, rows, columns):
    for i in range(rows):
        for j in range(columns):
            target[at + i * target_width + j] = source[start + i * source_width + j]


@_compiled(1, 3)
def _mirror(work, width, matrix, size):
    for i in range(size):
        for j in range(i + 1, size):
            work[matrix + i * width + j] = work[matrix + j * width + i]


@_compiled(2, 4, numba.float64)
def _inner(work, other, width, matrix, start, size):
    total = 0.0
    for i in range(size):
        for j in range(size):
            total += work[matrix + i * width + j] * other[start + i * size + j]
    return total


@_compiled(1, 5, numba.boolean)
def _inverse_root(work, width, matrix, root, opposite, size):
    """Finds the triangular R with R matrix R' = 1, and its opposite -R', if the matrix is clearly definite."""
    for i in range(size):
        row, pivot = matrix + i * width, work[matrix + i * width + i]
        for j in range(i + 1):
            work[root + i * width + j] = i == j
        for k in range(i):
            entry = 0.0  # of Cholesky's factor
            for j in range(k + 1):
                entry += work[root + k * width + j] * work[row + j]
            pivot -= entry * entry
            for j in range(k + 1):
                work[root + i * width + j] -= entry * work[root + k * width + j]
        if not pivot > CLEARLY * abs(work[row + i]):
            return False
        scale = 1 / math.sqrt(pivot)
        for j in range(i + 1):
            work[root + i * width + j] *= scale
            work[opposite + j * width + i] = -work[root + i * width + j]
    return True


def recede(
    values, costs, motions, scatters, gains, spreads, work,
    size, actions, count, width, first, stop, hold, chooses, drawn,
    cost_stride, motion_stride, scatter_stride, spread_stride,
):  # fmt: skip
    """The arguments of `sweeps._recede`. A step has `count` motions: its shocks, and then its move."""
    # The `value` and the `whole` Hamiltonian swap places at each step, and `half` holds the first of two products.
    both, padded, area = size + actions, -(-size // LANES) * LANES, width * width
    below = padded * width  # from a matrix to its rows for the actions
    value, whole, cost, closed_cost, half, gain, motion = 0, area, 2 * area, 3 * area, 4 * area, 5 * area, 6 * area
    closed_motion, extent = motion + count * area, padded + actions if chooses else size
    root, opposite = closed_cost, closed_motion  # which a sweep that chooses has no other use for
    _copy(work, values, value, width, 0, size, size, size)
    for step in range(stop - 1, first - 1, -1):
        n, is_last = step - first, step == stop - 1
        if is_last or cost_stride:
            at = n * cost_stride
            _copy(work, costs, cost, width, at, both, size, size)
            _copy(work, costs, cost + below, width, at + size * both, both, actions, size)
            _copy(work, costs, cost + below + padded, width, at + size * both + size, both, actions, actions)
            # Where an action is free, rounding in the value could pass for its price.
            if chooses and not _inverse_root(work, width, cost + below + padded, root, opposite, actions):
                return False
        for m in range(count if is_last or motion_stride else 0):
            at, own = n * motion_stride + m * size * both, motion + m * area
            _copy(work, motions, own, width, at, both, size, size)
            _copy(work, motions, own + padded, width, at + size, both, size, actions)
            for i in range(actions):  # the actions' columns once more, as rows
                _copy(work, motions, own + below + i * width, 1, at + size + i, both, size, 1)
        if not chooses and (is_last or cost_stride or motion_stride or (step + 1) % hold == 0):
            _copy(work, gains, gain, width, step // hold * actions * size, size, actions, size)
            _product(work, width, half, cost + below, cost + below + padded, gain, actions, actions, size)
            _product(work, width, closed_cost, cost, gain, half, actions, size, 0)
            _product(work, width, closed_cost, closed_cost, cost + below, gain, actions, size, 0)
            for m in range(count):  # a range whose step varies could raise, and the code could then not be kept
                at = motion + m * area
                _product(work, width, at + count * area, at, at + below, gain, actions, size, size)
        so_far, moves = (cost, motion) if chooses else (closed_cost, closed_motion)
        for m in range(count):
            if chooses and not drawn and m == count - 1:
                _copy(spreads, work, n * spread_stride, actions, so_far + below + padded, width, actions, actions)
            _product(work, width, half, _ZERO, value, moves + m * area, size, size, extent)
            _product(work, width, whole, so_far, moves + m * area, half, size, extent, 0)
            so_far = whole
        work[whole] += _inner(work, scatters, width, value, n * scatter_stride, size)
        if chooses:
            if drawn:
                _copy(spreads, work, n * spread_stride, actions, whole + below + padded, width, actions, actions)
            if not _inverse_root(work, width, whole + below + padded, root, opposite, actions):
                return False
            _product(work, width, half, _ZERO, opposite, whole + below, actions, actions, size)
            _product(work, width, gain, _ZERO, root, half, actions, actions, size)
            _product(work, width, whole, whole, whole + below, gain, actions, size, 0)
            _copy(gains, work, n * actions * size, size, gain, width, actions, size)
        _mirror(work, width, whole, size)
        value, whole = whole, value
    _copy(values, work, 0, size, value, width, size, size)
    return True
