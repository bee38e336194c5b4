"""The functions that a decision's loops call, as emitters of LLVM's code for one float64.

The commonest are straight-line code, so that LLVM can make a loop's turns at once. Those of the numba back end cannot
serve: they work on whole vectors of paths, import numba, and are not in a package for another back end.
"""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir

REAL, WHOLE = ir.DoubleType(), ir.IntType(64)
_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10  # the first ends in 21 zero bits
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest whole number in the low bits
_TAYLOR = [1 / math.factorial(n) for n in range(1, 14)]
_ATANH = [2 / (2 * n + 1) for n in range(1, 11)]
_SINE, _COSINE = ([(-1) ** n / math.factorial(2 * n + odd) for n in range(9)] for odd in (1, 0))
_HALF_PI = (1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33)  # as a sum
_LIBRARY = ("erf", "sinh", "cosh", "tan", "atan", "atan2", "pow")  # of C


def _call(name: str, builder: Any, *args: Any) -> Any:
    kind = ir.FunctionType(REAL, [REAL] * len(args))
    return builder.call(builder.module.globals.get(name) or ir.Function(builder.module, kind, name), args)


def _muladd(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return builder.fadd(builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])


def _polynomial(builder: Any, coefficients: list[float], x: Any) -> Any:
    """By Estrin's scheme, whose chain of dependence is short."""
    terms = list(map(REAL, coefficients))
    while len(terms) > 1:
        pairs = zip(terms[::2], terms[1::2], strict=False)
        terms, x = [_muladd(builder, b, x, a) for a, b in pairs] + terms[len(terms) // 2 * 2 :], builder.fmul(x, x)
    return terms[0]


def _extreme(symbol: str, builder: Any, a: Any, b: Any) -> Any:
    first = builder.or_(builder.fcmp_ordered(symbol, a, b), builder.fcmp_unordered("uno", a, a))
    return builder.select(first, a, b)


def _exponential(builder: Any, x: Any) -> tuple[Any, Any, Any]:
    """q and two powers of two, such that exp(x) is (1 + q) times both. It takes two to overflow and underflow."""
    muladd = functools.partial(_muladd, builder)
    for symbol, limit in ((">", REAL(750)), ("<", REAL(-750))):
        x = builder.select(builder.fcmp_ordered(symbol, x, limit), limit, x)
    shifted = muladd(x, REAL(1 / math.log(2)), REAL(_ROUNDER + 2 * 1023))
    k = builder.fsub(shifted, REAL(_ROUNDER + 2 * 1023))
    r = muladd(k, REAL(-_LN2_LOW), muladd(k, REAL(-_LN2_HIGH), x))
    exponent = builder.bitcast(shifted, WHOLE)
    half = builder.lshr(exponent, WHOLE(1))
    powers = (builder.bitcast(builder.shl(each, WHOLE(52)), REAL) for each in (half, builder.sub(exponent, half)))
    return builder.fmul(_polynomial(builder, _TAYLOR, r), r), *powers


def _exp(builder: Any, x: Any) -> Any:
    q, a, b = _exponential(builder, x)
    return builder.fmul(builder.fmul(builder.fadd(q, REAL(1)), a), b)


def _tanh(builder: Any, x: Any) -> Any:
    negative = builder.fcmp_ordered("<", x, REAL(0))
    q, a, b = _exponential(builder, builder.fmul(x, builder.select(negative, REAL(2), REAL(-2))))
    scale = builder.fmul(a, b)
    less_one = builder.fadd(builder.fmul(q, scale), builder.fsub(scale, REAL(1)))  # keeps its digits near 0
    ratio = builder.fdiv(less_one, builder.fadd(less_one, REAL(2)))
    return builder.select(negative, ratio, builder.fneg(ratio))


def _log(builder: Any, x: Any) -> Any:
    """With x = 2^e (1 + f) and z = f / (2 + f), it is e log 2 + 2 atanh z."""
    muladd, root = functools.partial(_muladd, builder), WHOLE(*struct.unpack("q", struct.pack("d", 0.5**0.5)))
    tiny = builder.fcmp_ordered("<", x, REAL(2.0**-1022))
    bits = builder.sub(builder.bitcast(builder.select(tiny, builder.fmul(x, REAL(2.0**52)), x), WHOLE), root)
    e = builder.sitofp(builder.trunc(builder.ashr(bits, WHOLE(52)), ir.IntType(32)), REAL)
    e = builder.fsub(e, builder.select(tiny, REAL(52), REAL(0)))
    f = builder.fsub(builder.bitcast(builder.add(builder.and_(bits, WHOLE(2**52 - 1)), root), REAL), REAL(1))
    z = builder.fdiv(f, builder.fadd(f, REAL(2)))
    square = builder.fmul(z, z)
    usual = muladd(z, muladd(square, _polynomial(builder, _ATANH, square), builder.fneg(f)), f)
    usual = builder.select(builder.fcmp_ordered("<", x, REAL(math.inf)), muladd(e, REAL(math.log(2)), usual), x)
    unusual = builder.select(builder.fcmp_ordered("==", x, REAL(0)), REAL(-math.inf), REAL(math.nan))
    return builder.select(builder.fcmp_ordered(">", x, REAL(0)), usual, unusual)


def _log1p(builder: Any, x: Any) -> Any:
    u = builder.fadd(x, REAL(1))
    lost = builder.fdiv(builder.fsub(x, builder.fsub(u, REAL(1))), u)  # in rounding 1 + x
    return builder.fadd(_log(builder, u), builder.select(builder.fcmp_ordered("ord", lost, lost), lost, REAL(0)))


def _sine(quarters: int, builder: Any, x: Any) -> Any:
    """Of x plus some quarter turns. Where x is too huge to reduce, it is NaN, and the back end's kernel answers."""
    shifted = _muladd(builder, x, REAL(2 / math.pi), REAL(_ROUNDER + quarters))
    k, quadrant = builder.fsub(shifted, REAL(_ROUNDER + quarters)), builder.bitcast(shifted, WHOLE)
    r = builder.select(builder.fcmp_ordered("<", _call("llvm.fabs.f64", builder, x), REAL(2.0**40)), x, REAL(math.nan))
    for term in _HALF_PI:
        r = _call("llvm.fma.f64", builder, k, REAL(-term), r)
    sine, cosine = (_polynomial(builder, each, builder.fmul(r, r)) for each in (_SINE, _COSINE))
    value = builder.select(builder.trunc(quadrant, ir.IntType(1)), cosine, builder.fmul(r, sine))
    return builder.select(builder.trunc(builder.lshr(quadrant, WHOLE(1)), ir.IntType(1)), builder.fneg(value), value)


def _softplus(builder: Any, x: Any) -> Any:
    small = _exp(builder, builder.fneg(_call("llvm.fabs.f64", builder, x)))
    return builder.fadd(_extreme(">", builder, x, REAL(0)), _log1p(builder, small))


def _divmod(builder: Any, a: Any, b: Any) -> tuple[Any, Any]:
    """By numpy's own steps."""
    rest = builder.frem(a, b)
    signs = builder.xor(builder.fcmp_ordered("<", rest, REAL(0)), builder.fcmp_ordered("<", b, REAL(0)))
    wrong_side = builder.and_(builder.fcmp_ordered("!=", rest, REAL(0)), signs)
    quotient = builder.fsub(builder.fdiv(builder.fsub(a, rest), b), builder.uitofp(wrong_side, REAL))
    quotient = _call("llvm.rint.f64", builder, quotient)
    quotient = builder.select(builder.fcmp_ordered("==", b, REAL(0)), builder.fdiv(a, b), quotient)
    return quotient, builder.select(wrong_side, builder.fadd(rest, b), rest)


def _index(builder: Any, x: Any) -> Any:
    """NaN gives 0, which is a safe index."""
    return builder.fptosi(builder.select(builder.fcmp_ordered("ord", x, x), x, REAL(0)), WHOLE)


# By the names of the graph's operations. Each takes a builder and the arguments.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(_call, name) for name in _LIBRARY},
    **{name: functools.partial(_call, f"llvm.{name.replace('abs', 'fabs')}.f64") for name in ("abs", "sqrt", "floor")},
    "exp": _exp,
    "log": _log,
    "log1p": _log1p,
    "sin": functools.partial(_sine, 0),
    "cos": functools.partial(_sine, 1),
    "tanh": _tanh,
    "sigmoid": lambda builder, x: builder.fdiv(REAL(1), builder.fadd(REAL(1), _exp(builder, builder.fneg(x)))),
    "softplus": _softplus,
    "min": functools.partial(_extreme, "<"),
    "max": functools.partial(_extreme, ">"),
    "floordiv": lambda builder, a, b: builder.sdiv(a, b) if a.type == WHOLE else _divmod(builder, a, b)[0],
    "mod": lambda builder, a, b: builder.srem(a, b) if a.type == WHOLE else _divmod(builder, a, b)[1],
    "where": lambda builder, *args: builder.select(*args),
    "real": lambda builder, n: builder.sitofp(n, REAL),
    "index": _index,
    "running_add": lambda builder, a, b: builder.fadd(a, b, flags=["reassoc", "contract"]),  # in any order
}
for _op, _name in (("min", "llvm.minimum.f64"), ("max", "llvm.maximum.f64")):
    # LLVM vectorises a running extreme only by its own intrinsic, which earlier versions lack on x86.
    FUNCTIONS[f"running_{_op}"] = (
        functools.partial(_call, _name) if binding.llvm_version_info[0] >= 20 else FUNCTIONS[_op]
    )
