"""Tiles of random numbers from Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011).

For block b, lane l encrypts the counter (first_path + l, first_block + b, stream, sweep) with the key
(low word of seed, high word of seed). With u(w) = (w + 1/2) / 2^32, its words w0..w3 give four uniforms u(wj), or four
normals: r cos(2 pi u(w1)) and r sin(2 pi u(w1)) with r = sqrt(-2 log u(w0)), then the same from w2 and w3.
Every back end computes these formulas, so they agree to rounding.
"""

import math

from . import coefficients
from .binding import INDEX, NOTHING, OUTPUT, primitive
from .elementary import log_of_normal
from .emitter import FLOAT32, FLOAT64, INT32, INT64, Pointer, Value, integers, loop, select, subroutine
from .lanes import widths

_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_ROUNDS = 10
_LOW = 0xFFFFFFFF


def _swapped(lane: int) -> int:
    """The permutation that exchanges the middle two of every four lanes."""
    return lane & ~3 | (0, 2, 1, 3)[lane & 3]


def _multiply(word: Value, multiplier: int) -> tuple[Value, Value]:
    """The high and the low word of each product, with the lanes `_swapped`.

    Processors multiply the even lanes and the odd lanes apart, and in this order one shuffle collects each result.
    """
    if not word.count:
        product = word.to(INT64, signed=False) * multiplier
        return (product >> 32).to(INT32), product.to(INT32)
    pairs = word.view(INT64)
    even, odd = (((half * multiplier).view(INT32)) for half in (pairs & _LOW, pairs >> 32))
    low = [source + base + k for base in range(0, word.count, 4) for source in (0, word.count) for k in (0, 2)]
    return even.shuffle([lane + 1 for lane in low], odd), even.shuffle(low, odd)


def _xor(*words: Value) -> Value:
    """Scalars go first: a word stays a scalar for as long as it is the same in all lanes."""
    total, *others = sorted(words, key=lambda word: word.count)
    for word in others:
        total = word ^ total
    return total


def _encrypt(counter: list[Value], keys: list[list[Value]]) -> list[Value]:
    """Words 2 and 3 are `_swapped` throughout: each product moves to the other pair, which undoes or makes the swap."""
    c0, c1, c2, c3 = counter
    for k0, k1 in keys:
        (high0, low0), (high1, low1) = _multiply(c0, _MULTIPLIERS[0]), _multiply(c2, _MULTIPLIERS[1])
        c0, c1, c2, c3 = _xor(k0, c1, high1), low1, _xor(k1, c3, high0), low0
    order = [_swapped(lane) for lane in range(c0.count)]
    return [c0, c1, c2.shuffle(order), c3.shuffle(order)]


@subroutine("noinline", results=0)
def _fill_words(
    tiles: Pointer, blocks: Value, block: Value, path: Value, stream: Value, sweep: Value, seed: Value
) -> None:
    """Leave the raw words at the start of each tile."""
    builder, (tile, _) = tiles.builder, widths(tiles)
    key = (seed.to(INT32), (seed >> 32).to(INT32))
    keys = [[word + (r * step & _LOW) for word, step in zip(key, _KEY_STEPS, strict=True)] for r in range(_ROUNDS)]
    paths = integers(builder, range(tile)) + path
    # LLVM hoists most of the first three rounds. A whole tile spills, but fewer lanes wait longer on the multiplier.
    with loop(builder, 0, blocks) as b:
        counter = [paths, (block + b).to(INT32), stream.to(INT32), sweep.to(INT32)]
        for j, word in enumerate(_encrypt(counter, keys)):
            (tiles + (4 * b + j) * tile).store(word)


def _uniform64(word: Value) -> Value:
    # Under the exponent of 2^20, the last bit of a double is worth 2^-32.
    return (word.to(INT64, signed=False) | (1023 + 20) << 52).view(FLOAT64) - (2.0**20 - 2.0**-33)


def _squared_radius32(word: Value) -> Value:
    """-2 log u(word). Read as signed, the upper half of the words gives u - 1, which keeps its digits near u = 1."""
    v = word.to(FLOAT32).muladd(2.0**-32, 2.0**-33)
    # u = (1 + f) / 2^halvings with -1/2 <= f < 0.
    f = select(word < 0, v, (v.bits & 0x007FFFFF | 126 << 23).view(FLOAT32) - 1)
    halvings = v.bits.like(126).intrinsic("usub.sat", v.bits >> 23)
    return f.muladd(f.polynomial(coefficients.RADIUS), halvings.to(FLOAT32) * math.log(4))


def _rotate(radius: Value, word: Value) -> tuple[Value, Value]:
    """The radius times the cosine and the sine of 2 pi u(word)."""
    # The angle is pi * t plus a whole number of half turns, with |t| < 1/2. An odd number flips both signs.
    doubled = word << 1
    t = doubled.to(radius.element).muladd(2.0**-32, 2.0**-32)
    odd = ((word ^ doubled) & 1 << 31).to(radius.bits.element, signed=False) << radius.width - 32
    radius = (radius.bits ^ odd).view(radius.element)
    square = t * t
    cosine = square.polynomial(coefficients.COS_PI[t.width])
    return radius * cosine, radius * t * square.polynomial(coefficients.SIN_PI[t.width])


@primitive(OUTPUT, INDEX, INDEX, INDEX, INDEX, INDEX, INDEX, INDEX, returns=NOTHING)
@subroutine("noinline", results=0)
def fill_normal(
    scratch: Pointer,
    slot: Value,
    blocks: Value,
    first_block: Value,
    first_path: Value,
    stream: Value,
    sweep: Value,
    seed: Value,
) -> None:
    """Write 4 * blocks tiles of standard normals, from `slot` on."""
    tile, _ = widths(scratch)
    tiles = scratch + slot * tile
    _fill_words(tiles, blocks, first_block, first_path, stream, sweep, seed)
    # Separate passes have short chains of dependence, so the processor overlaps their iterations.
    with loop(scratch.builder, 0, 4 * blocks, 2) as pair:
        even = tiles + pair * tile
        word = even.view(INT32).load(tile)
        even.store(_squared_radius32(word) if scratch.element == FLOAT32 else log_of_normal(_uniform64(word)) * -2)
    with loop(scratch.builder, 0, 4 * blocks, 2) as pair:
        even, odd = tiles + pair * tile, tiles + (pair + 1) * tile
        x, y = _rotate(even.load(tile).intrinsic("sqrt"), odd.view(INT32).load(tile))
        even.store(x)
        odd.store(y)


@primitive(OUTPUT, INDEX, INDEX, INDEX, INDEX, INDEX, INDEX, INDEX, returns=NOTHING)
@subroutine("noinline", results=0)
def fill_uniform(
    scratch: Pointer,
    slot: Value,
    blocks: Value,
    first_block: Value,
    first_path: Value,
    stream: Value,
    sweep: Value,
    seed: Value,
) -> None:
    """Write 4 * blocks tiles of uniforms, strictly between 0 and 1, from `slot` on."""
    tile, _ = widths(scratch)
    tiles = scratch + slot * tile
    _fill_words(tiles, blocks, first_block, first_path, stream, sweep, seed)
    with loop(scratch.builder, 0, 4 * blocks) as index:
        place = tiles + index * tile
        word = place.view(INT32).load(tile)
        if scratch.element == FLOAT32:
            place.store(word.to(FLOAT32, signed=False).muladd(2.0**-32, 2.0**-33).at_most(1 - 2.0**-24))
        else:
            place.store(_uniform64(word))
