"""The SIMD value type against numpy."""

import numba
import numpy as np
import pytest
from samples import output_of

from ctlc.backends.numba.runtime import lanes
from ctlc.backends.numba.runtime.lanes import lane_count, load, native_count, store

kernel = numba.njit(nogil=True, _nrt=False, error_model="numpy")
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
both = pytest.mark.parametrize("dtype", [np.float32, np.float64])

EXPRESSIONS = [
    *("a + b", "a - b", "a * b", "a / b", "-a", "2 - a", "a * 0.1", "3 / a", "absolute(a)", "sqrt(a)", "floor(a)"),
    *(f"where(a {symbol} b, 1, 0.0)" for symbol in ("<", "<=", ">", ">=", "==", "!=")),
    *("where((0 < a) & ~(b > 1.0) | (a == b), a, b)", "where(1 != a, a, 2)"),
    *(f"{name}({pair})" for name in ("minimum", "maximum") for pair in ("a, b", "a, 1", "0.5, a", "a, nan")),
]


@both
def test_expressions_match_numpy(dtype):
    tile = lane_count(dtype)
    lines = "".join(f"    store(out, {i}, {text})\n" for i, text in enumerate(EXPRESSIONS))
    scope = {**vars(lanes), "nan": np.nan}
    exec(f"def run(x, y, slot, out):\n    a, b = load(x, slot), load(y, slot)\n{lines}", scope)
    run = kernel(scope["run"])
    values = np.array([0, -1.5, 1, 2.75, 1e-40, np.inf, -np.inf, np.nan], dtype)
    a, b = np.repeat(values, 8), np.tile(values, 8)
    a.flags.writeable = False
    out = np.empty((64 // tile, len(EXPRESSIONS), tile), dtype)
    for slot in range(64 // tile):
        run(a, b, slot, out[slot].ravel())
    for i, text in enumerate(EXPRESSIONS):
        np.testing.assert_array_equal(out[:, i].ravel(), eval(text, {**vars(np), "a": a, "b": b}), err_msg=text)


@both
def test_integer_lanes_index_tables_and_slots(dtype):
    @kernel
    def run(x, table, divisor, out):
        i = lanes.whole(load(x, 0))
        store(out, 0, lanes.splat(x, (2 * i + 1) // divisor + i * i % 7 + 50 // (i + 1) + i % (i // 2 + 1)))
        store(out, 1, lanes.spread(table, i + 3))
        store(out, 2, load(table, i))
        store(out, 3, lanes.spread(table, lanes.first(load(x, 0))))
        store(out, 4, lanes.tile_size(x))
        return lanes.first(lanes.splat(x, np.nan))

    tile, rng = lane_count(dtype), np.random.default_rng(0)
    i, table = rng.integers(0, 20, tile), rng.normal(size=(20, tile)).astype(dtype)
    x, out = i.astype(dtype), np.empty((5, tile), dtype)
    x[1], i[1] = np.nan, 0
    assert run(x, table.ravel(), 3, out.ravel()) == 0
    np.testing.assert_array_equal(out[0], (2 * i + 1) // 3 + i * i % 7 + 50 // (i + 1) + i % (i // 2 + 1))
    np.testing.assert_array_equal(out[1], table.flat[i + 3])
    np.testing.assert_array_equal(out[2], table[i, np.arange(tile)])
    np.testing.assert_array_equal(out[3], table.flat[i[0]])
    np.testing.assert_array_equal(out[4], tile)


@both
def test_lanes_are_carried_through_loops_over_unaligned_paths(dtype):
    @kernel
    def run(x, count, out):
        total = lanes.splat(x, 0)
        seen = total > 1
        for start in range(3):
            total += lanes.load_paths(x, start)
            seen |= total > 20
        lanes.store_paths(out, 1, lanes.where(seen, -total, total) * lanes.live(x, count))

    tile = lane_count(dtype)
    x, total = np.arange(tile + 2, dtype=dtype), 3 * np.arange(tile) + 3
    for count in (-1, 0, 3, tile, 2**40):
        out = np.full(tile + 2, 7, dtype)
        run(x, count, out)
        np.testing.assert_array_equal(out, [7, *np.where(total > 20, -total, total) * (np.arange(tile) < count), 7])


@both
def test_accumulate_and_fold_sum_over_paths(dtype):
    @kernel
    def run(x, partial, count, out):
        for r in range(count):
            lanes.accumulate(partial, 1 + r, load(x, r) * load(x, r + 1))
            lanes.accumulate(partial, 1 + r, 1)
        lanes.fold(out, 2, partial, 1, count)

    tile, native = lane_count(dtype), native_count(dtype)
    for count in (0, 1, native, 2 * native + 3):
        x = np.random.default_rng(count).integers(-9, 9, (count + 1, tile)).astype(dtype)
        partial, out = np.ones((count + 2, native), dtype), np.full(count + 3, 5, dtype)
        run(x.ravel(), partial.ravel(), count, out)
        np.testing.assert_array_equal(out, [5, 5, *(x[:-1] * x[1:]).sum(1) + tile + native + 5, 5])
        np.testing.assert_array_equal(partial.sum(1), [native, *[0] * count, native])


def test_mixed_precisions_and_read_only_outputs_are_refused():
    copy = kernel(lambda x, out: store(out, 0, load(x, 0)))
    for out in (np.zeros(64, np.float32), np.frombuffer(bytes(512)), np.zeros(128)[::2]):
        with pytest.raises(numba.TypingError):
            copy(np.zeros(64), out)


PORTABLE = """
import numba, numpy as np
from ctlc.backends.numba.runtime import dense, elementary as e, lanes as l, philox

@numba.njit(_nrt=False, error_model="numpy")
def run(scratch, matrix, out):
    philox.fill_normal(scratch, 0, 1, 0, 0, 0, 0, 0)
    x, y = l.load(scratch, 0), l.load(scratch, 1)
    l.store(scratch, 4, e.tanh(x) + e.sin(y * 2.0**42) + e.cos(y) + e.power(l.absolute(x), y) + e.mod(x, y))
    dense.matvec(scratch, 5, matrix, 0, 5, 1, 0, 3, 5)
    dense.outer_sum(out, 0, 5, scratch, 5, 0, 3, 5, 8)

for dtype in (np.float32, np.float64):
    assert l.native_count(dtype) * dtype().itemsize == 16
    s, matrix, out = np.zeros((80, l.lane_count(dtype)), dtype), np.arange(15, dtype=dtype), np.zeros(15, dtype)
    run(s.ravel(), matrix, out)
    x, y, (u, v) = s[0], s[1], (np.array([0x6627E8D5, 0xE169C58D]) + 0.5) / 2**32
    for actual, expected in [
        (x[0], np.sqrt(-2 * np.log(u)) * np.cos(2 * np.pi * v)),
        (s[4], np.tanh(x) + np.sin(y * 2.0**42) + np.cos(y) + abs(x) ** y + x % y),
        (out.reshape(3, 5), matrix.reshape(3, 5) @ s[:5] @ s[:5].T),
    ]:
        np.testing.assert_allclose(actual, expected, rtol=0, atol=20 * np.finfo(dtype).eps * abs(expected).max())
print("agrees")
"""


def test_a_generic_processor():
    assert output_of("-c", PORTABLE, env={"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}).strip() == "agrees"
