"""Elementary functions of real lanes, to a few ulp over the whole range, with numpy's special values.

Each is written once for both precisions. The rare arguments that need the C library take a branch, but a lane's result
never depends on the other lanes.
"""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from . import coefficients
from .binding import REAL, primitive
from .emitter import Value, Variable, lane_by_lane, select, subroutine

_LN2 = Fraction("0.693147180559945309417232121458176568075500134360255254120680009")
_HALF_PI = Fraction("1.570796326794896619231321691639751442098584699687552910487472296")


def _mantissa(x: Value) -> int:
    return 23 if x.width == 32 else 52


def _bias(x: Value) -> int:
    return 127 if x.width == 32 else 1023


def _split(number: Fraction, *bits: int) -> list[float]:
    """Terms with the given numbers of significant bits, whose sum is nearly `number`."""
    terms = []
    for count in bits:
        unit = Fraction(2) ** (math.frexp(number)[1] - count)
        terms.append(float(round(number / unit) * unit))
        number -= Fraction(terms[-1])
    return terms


def _ln2(x: Value) -> list[float]:
    """log 2 in two terms, the first so short that its product with any exponent is exact."""
    return _split(_LN2, 15, 24) if x.width == 32 else _split(_LN2, 41, 53)


def _nearest(x: Value, scale: float, offset: int = 0) -> tuple[Value, Value]:
    """The whole number k nearest to x * scale, and integers whose low bits hold k + offset."""
    shift = 1.5 * 2.0 ** _mantissa(x) + offset
    shifted = x.muladd(scale, shift)
    return shifted - shift, shifted.bits


def _power_of_two(exponent: Value, x: Value) -> Value:
    """From the low bits of a biased exponent, in the precision of x."""
    return (exponent << _mantissa(x)).view(x.element)


def _flip(x: Value, odd: Value) -> Value:
    """Negate x where the integer `odd` is odd."""
    return (x.bits ^ odd << x.width - 1).view(x.element)


def _patch(values: Sequence[Value], rare: Value, slow: Callable[[], Sequence[Value]]) -> list[Value]:
    """Replace the rare lanes of each value by slow code, which runs only if there are any."""
    results = [Variable(value) for value in values]
    with rare.builder.if_then(rare.any().ir, likely=False):
        for result, exact in zip(results, slow(), strict=True):
            result.set(select(rare, exact, result.get()))
    return [result.get() for result in results]


def _exp(x: Value, tail: Value | None = None, halvings: int = 0) -> Value:
    """exp(x + tail) / 2^halvings, for a tail far below 1."""
    limit = 105 if x.width == 32 else 750
    x = x.at_most(limit).at_least(-limit)
    k, exponent = _nearest(x, 1 / math.log(2), 2 * _bias(x) - halvings)
    high, low = _ln2(x)
    r = k.muladd(-low, k.muladd(-high, x))
    if tail is not None:
        r = r + select(abs(x) < limit, tail, 0)
    # Scaling in two halves lets the last product overflow, or round to a subnormal, as it should.
    half = exponent >> 1
    return r.polynomial(coefficients.EXP[x.width]) * _power_of_two(half, x) * _power_of_two(exponent - half, x)


@primitive(REAL)
@subroutine()
def exp(x: Value) -> Value:
    return _exp(x)


def _decompose(x: Value) -> tuple[Value, Value]:
    """e and f with x = 2^e (1 + f) and 1 + f within a factor sqrt(2) of 1, for positive normal x."""
    mantissa, bias = _mantissa(x), _bias(x)
    root = int(np.array(math.sqrt(0.5), f"f{x.width // 8}").view(f"i{x.width // 8}"))
    bits = x.bits + ((bias << mantissa) - root)
    # Read as the low bits of 2^mantissa, the exponent needs no conversion from 64-bit integers, which AVX2 lacks.
    e = (bits >> mantissa | (bias + mantissa) << mantissa).view(x.element) - (2.0**mantissa + bias)
    return e, ((bits & (1 << mantissa) - 1) + root).view(x.element) - 1


def _decompose_any(x: Value) -> tuple[Value, Value]:
    """The same, for subnormal x too."""
    tiny = x < 2.0 ** (1 - _bias(x))
    e, f = _decompose(select(tiny, x * 2.0 ** _mantissa(x), x))
    return e - select(tiny, x.like(_mantissa(x)), 0), f


def _log(e: Value, f: Value) -> Value:
    """e log 2 + log(1 + f), from log(1 + f) = 2 atanh z with z = f / (2 + f), and 2 z = f - z f."""
    z = f / (f + 2)
    square = z * z
    return e.muladd(math.log(2), z.muladd(square.muladd(square.polynomial(coefficients.LOG[f.width]), -f), f))


def log_of_normal(x: Value) -> Value:
    """The logarithm of positive, finite, normal numbers only."""
    return _log(*_decompose(x))


def _log_limits(x: Value, usual: Value) -> Value:
    """`usual` for positive finite x, and log x elsewhere."""
    unusual = select(x.equals(0), x.like(-math.inf), math.nan)
    return select(x > 0, select(x < math.inf, usual, x), unusual)


@primitive(REAL)
@subroutine()
def log(x: Value) -> Value:
    return _log_limits(x, _log(*_decompose_any(x)))


def _log1p(x: Value) -> Value:
    u = x + 1
    # The second term restores what rounding 1 + x lost.
    return log_of_normal(u) + (x - (u - 1)) / u


@primitive(REAL)
@subroutine()
def log1p(x: Value) -> Value:
    return _log_limits(x + 1, _log1p(x).copysign(x))


@subroutine("noinline", "cold")
def _library_sin(x: Value) -> Value:
    return lane_by_lane(lambda lane: lane.intrinsic("sin"), x)


@subroutine("noinline", "cold")
def _library_cos(x: Value) -> Value:
    return lane_by_lane(lambda lane: lane.intrinsic("cos"), x)


@subroutine(results=2)
def _sincos(x: Value) -> list[Value]:
    k, quadrant = _nearest(x, 2 / math.pi)
    # Three terms leave r accurate even beside a multiple of pi / 2, until k is huge.
    r = x
    for term in _split(_HALF_PI, *[_mantissa(x) + 1] * 3):
        r = k.fma(-term, r)
    square = r * r
    # The reduction loses the sign of a zero.
    sine = select(x.equals(0), x, r * square.polynomial(coefficients.SIN[x.width]))
    cosine = square.polynomial(coefficients.COS[x.width])
    odd = quadrant << x.width - 1 < 0
    usual = _flip(select(odd, cosine, sine), quadrant >> 1), _flip(select(odd, sine, cosine), (quadrant + 1) >> 1)
    huge = abs(x) > (2.0**17 if x.width == 32 else 2.0**40)
    return _patch(usual, huge, lambda: (_library_sin(x), _library_cos(x)))


@primitive(REAL)
def sin(x: Value) -> Value:
    return _sincos(x)[0]


@primitive(REAL)
def cos(x: Value) -> Value:
    return _sincos(x)[1]


@primitive(REAL)
def tan(x: Value) -> Value:
    sine, cosine = _sincos(x)
    return sine / cosine


def _first_quadrant(t: Value, steep: Value) -> Value:
    """atan t, or atan(1 / t) where `steep`, for 0 <= t <= 1."""
    square = t * t
    angle = (t * square).muladd(square.polynomial(coefficients.ATAN[t.width]), t)
    return select(steep, math.pi / 2 - angle, angle)


@primitive(REAL)
@subroutine()
def atan(x: Value) -> Value:
    size = abs(x)
    return _first_quadrant(size.at_most(1) / size.at_least(1), size > 1).copysign(x)


@primitive(REAL, REAL)
@subroutine()
def atan2(y: Value, x: Value) -> Value:
    rise, run = abs(y), abs(x)
    steep = rise > run
    t = select(steep, run, rise) / select(steep, rise, run)
    # Two zeros count as flat, and two infinities as diagonal.
    angle = _first_quadrant(select(rise.equals(run), select(run > 0, x.like(1), 0), t), steep)
    return select(x.bits < 0, math.pi - angle, angle).copysign(y)


@primitive(REAL)
@subroutine()
def sinh(x: Value) -> Value:
    size, square = abs(x), x * x
    half = _exp(size, halvings=1)
    return select(size < 1, size * square.polynomial(coefficients.SINH[x.width]), half - 0.25 / half).copysign(x)


@primitive(REAL)
@subroutine()
def cosh(x: Value) -> Value:
    half = _exp(abs(x), halvings=1)
    return half + 0.25 / half


@primitive(REAL)
@subroutine("alwaysinline")
def tanh(x: Value) -> Value:
    """The addition formula, for x = k log(2) / 2 + r: the first part's tanh is (2^k - 1) / (2^k + 1).

    That takes 15 operations in float32, never passes 1, and reaches it exactly.
    """
    limit = 10 if x.width == 32 else 20
    x = x.at_most(limit).at_least(-limit)
    k, exponent = _nearest(x, 2 / math.log(2), _bias(x))
    r = k.muladd(-math.log(2) / 2, x)
    t = r * (r * r).polynomial(coefficients.TANH[x.width])
    scale = _power_of_two(exponent, x)
    # Negating 1 - 2^k keeps the sign of a zero.
    above, below = scale + 1, -(1 - scale)
    return above.muladd(t, below) / below.muladd(t, above)


@primitive(REAL)
@subroutine()
def erf(x: Value) -> Value:
    size = abs(x).at_most(4 if x.width == 32 else 6)
    square = size * size
    near = size.muladd(square.polynomial(coefficients.ERF[x.width]), size)
    far = exp(-square).muladd(-((size - 1) / (size + 2)).polynomial(coefficients.ERFC[x.width]), 1)
    return select(size < 1, near, far).copysign(x)


@primitive(REAL)
@subroutine()
def sigmoid(x: Value) -> Value:
    small = exp(-abs(x))
    return select(x < 0, small, 1) / (small + 1)


@primitive(REAL)
@subroutine()
def softplus(x: Value) -> Value:
    return x.at_least(0) + _log1p(exp(-abs(x)))


def _exact_sum(large: Value, small: Value) -> tuple[Value, Value]:
    total = large + small
    return total, small - (total - large)


def _exact_product(a: Value, b: Value | float) -> tuple[Value, Value]:
    product = a * b
    return product, a.fma(b, -product)


def _long_log(x: Value) -> tuple[Value, Value]:
    """log x as the sum of two terms, with the dozen extra bits that a large power needs."""
    e, f = _decompose_any(x)
    divisor, divisor_tail = _exact_sum(f.like(2), f)
    z = f / divisor
    z_tail = (-z).muladd(divisor_tail, (-z).fma(divisor, f)) / divisor
    # 2 atanh z = 2 z + 2/3 z^3 + ..., and only these two terms need tails.
    square, square_tail = _exact_product(z, z)
    cube, cube_tail = _exact_product(square, z)
    two_thirds, two_thirds_tail = _split(Fraction(2, 3), *[_mantissa(x) + 1] * 2)
    cubic, tail = _exact_product(cube, two_thirds)
    tail = square_tail.muladd(z, cube_tail).muladd(two_thirds, tail)
    tail = z_tail.muladd(square.polynomial((2, 2, 2)), tail)
    tail = cube.muladd(square.polynomial((two_thirds_tail, *coefficients.LONG_LOG[x.width])), tail)
    high, low = _ln2(x)
    series, series_tail = _exact_sum(z + z, cubic)
    total, total_tail = _exact_sum(e * high, series)
    return _exact_sum(total, e.muladd(low, tail + series_tail + total_tail))


@primitive(REAL, REAL)
@subroutine()
def power(x: Value, y: Value) -> Value:
    size = abs(x)
    logarithm, logarithm_tail = _long_log(size)
    product, tail = _exact_product(y, _log_limits(size, logarithm))
    result = _exp(product, y.muladd(logarithm_tail, tail))
    fractional, half = y.intrinsic("floor").differs(y), y * 0.5
    result = select(size.equals(1) & (abs(y) > 1) | x.equals(1) | y.equals(0), 1, result)
    # A negative base keeps its sign under an odd exponent, and has no power, if finite, under a fractional one.
    signed = select(half.intrinsic("floor").differs(half), result.copysign(x), result)
    return select(fractional, select((x < 0) & (x > -math.inf), math.nan, result), signed)


@subroutine("noinline", "cold", results=2)
def _library_divmod(a: Value, b: Value) -> tuple[Value, Value]:
    """numpy's own steps, since how a huge quotient rounds depends on them."""
    rest = lane_by_lane(Value.__mod__, a, b)
    wrong_side = (rest < 0) & (b > 0) | (rest > 0) & (b < 0)
    quotient = (a - rest) / b - wrong_side.to(a.element)
    whole = quotient.intrinsic("floor")
    whole = select(quotient.equals(0), a.like(0).copysign(a / b), select(quotient - whole > 0.5, whole + 1, whole))
    return select(b.equals(0), a / b, whole), select(wrong_side, rest + b, rest).copysign(b)


@subroutine(results=2)
def _divmod(a: Value, b: Value) -> list[Value]:
    quotient = (a / b).intrinsic("floor")
    rest = (-quotient).fma(b, a)
    # The division may have rounded up to a whole number.
    over = _flip(rest, b.bits >> b.width - 1) < 0
    usual = select(over, quotient - 1, quotient), select(over, rest + b, rest).copysign(b)
    rare = (abs(quotient) > 2.0 ** (_mantissa(a) - 2)) | abs(b).equals(math.inf)
    return _patch(usual, rare, lambda: _library_divmod(a, b))


@primitive(REAL, REAL)
def floordiv(a: Value, b: Value) -> Value:
    return _divmod(a, b)[0]


@primitive(REAL, REAL)
def mod(a: Value, b: Value) -> Value:
    return _divmod(a, b)[1]
