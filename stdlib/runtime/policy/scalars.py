"""What a decision's loops call, for numba. Each is straight-line code, so that LLVM can make a loop's turns at once."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.extending import intrinsic, register_jitable

_REAL, _WHOLE, _INT64 = types.float64, types.int64, ir.IntType(64)
_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10  # the first ends in 21 zero bits
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest whole number in the low bits
_TAYLOR = [1 / math.factorial(n) for n in range(1, 14)]

absolute, sqrt, floor, power = math.fabs, math.sqrt, np.floor, math.pow
log, log1p, erf, sinh, cosh = math.log, math.log1p, math.erf, math.sinh, math.cosh
sin, cos, tan, atan, atan2 = math.sin, math.cos, math.tan, math.atan, math.atan2
real = float


def _primitive(typed: Callable[..., Any], emit: Callable[..., Any]) -> Any:
    """`typed` gives the signature for the arguments' types, and `emit` the code from a builder and the arguments."""

    def generate(context: Any, builder: Any, call: Any, values: Any) -> Any:
        found = emit(builder, *values)
        return context.get_dummy_value() if call.return_type is types.none else found

    definitions = {
        1: lambda _, a: (typed(a), generate),
        2: lambda _, a, b: (typed(a, b), generate),
        3: lambda _, a, b, c: (typed(a, b, c), generate),
    }
    return intrinsic(definitions[typed.__code__.co_argcount])


def _extreme(symbol: str) -> Any:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        first = builder.or_(builder.fcmp_ordered(symbol, a, b), builder.fcmp_unordered("uno", a, a))
        return builder.select(first, a, b)

    return _primitive(lambda a, b: _REAL(_REAL, _REAL), emit)


def _running(name: str, plain: Any) -> Any:
    """LLVM vectorises a running extreme only by its own intrinsic, which earlier versions lack on x86."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        kind = ir.FunctionType(a.type, [a.type, a.type])
        return builder.call(builder.module.declare_intrinsic(f"llvm.{name}", [a.type], kind), [a, b])

    return _primitive(lambda a, b: _REAL(_REAL, _REAL), emit) if binding.llvm_version_info[0] >= 20 else plain


def _exponential(builder: Any, x: Any) -> tuple[Any, Any, Any]:
    """q and two powers of two, such that exp(x) is (1 + q) times both. It takes two to overflow and underflow."""
    number, whole = x.type, _INT64

    def muladd(a: Any, b: Any, c: Any) -> Any:
        return builder.fadd(builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])

    for symbol, limit in ((">", number(750)), ("<", number(-750))):
        x = builder.select(builder.fcmp_ordered(symbol, x, limit), limit, x)
    shifted = muladd(x, number(1 / math.log(2)), number(_ROUNDER + 2 * 1023))
    k = builder.fsub(shifted, number(_ROUNDER + 2 * 1023))
    r = muladd(k, number(-_LN2_LOW), muladd(k, number(-_LN2_HIGH), x))
    terms, step = [number(each) for each in _TAYLOR], r
    while len(terms) > 1:  # Estrin's scheme, whose chain of dependence is short
        terms = [
            muladd(terms[n + 1], step, terms[n]) if n + 1 < len(terms) else terms[n] for n in range(len(terms))[::2]
        ]
        step = builder.fmul(step, step)
    exponent = builder.bitcast(shifted, whole)
    half = builder.lshr(exponent, whole(1))
    powers = (builder.bitcast(builder.shl(each, whole(52)), number) for each in (half, builder.sub(exponent, half)))
    return builder.fmul(terms[0], r), *powers


def _exp(builder: Any, x: Any) -> Any:
    q, a, b = _exponential(builder, x)
    return builder.fmul(builder.fmul(builder.fadd(q, x.type(1)), a), b)


def _tanh(builder: Any, x: Any) -> Any:
    number, negative = x.type, builder.fcmp_ordered("<", x, x.type(0))
    q, a, b = _exponential(builder, builder.fmul(x, builder.select(negative, number(2), number(-2))))
    scale = builder.fmul(a, b)
    less_one = builder.fadd(builder.fmul(q, scale), builder.fsub(scale, number(1)))  # keeps its digits near 0
    ratio = builder.fdiv(less_one, builder.fadd(less_one, number(2)))
    return builder.select(negative, ratio, builder.fneg(ratio))


def _index(builder: Any, x: Any) -> Any:
    """NaN gives 0, which is a safe index."""
    return builder.fptosi(builder.select(builder.fcmp_ordered("ord", x, x), x, x.type(0)), _INT64)


# Unlike numba's own indexing, these tell LLVM that the index lies within the array.
get = _primitive(lambda array, n: _REAL(array, _WHOLE), lambda b, data, n: b.load(b.gep(data, [n], inbounds=True)))
put = _primitive(
    lambda array, n, value: types.none(array, _WHOLE, _REAL),
    lambda builder, data, n, value: builder.store(value, builder.gep(data, [n], inbounds=True)),
)
# Only the terms of a running sum may be reordered.
plus = _primitive(lambda a, b: _REAL(_REAL, _REAL), lambda builder, a, b: builder.fadd(a, b, flags=["reassoc"]))
where = _primitive(lambda test, a, b: _REAL(types.boolean, _REAL, _REAL), lambda builder, *args: builder.select(*args))
index = _primitive(lambda x: _WHOLE(_REAL), _index)
exp, tanh = (_primitive(lambda x: _REAL(_REAL), emit) for emit in (_exp, _tanh))
minimum, maximum = _extreme("<"), _extreme(">")
lesser, greater = _running("minimum", minimum), _running("maximum", maximum)
_inlined = register_jitable(forceinline=True, error_model="numpy")


@_inlined
def sigmoid(x: float) -> float:
    return 1 / (1 + exp(-x))


@_inlined
def softplus(x: float) -> float:
    return maximum(x, 0) + log1p(exp(-absolute(x)))


@_inlined
def finite(array: Any, size: int) -> bool:
    total = 0.0
    for n in range(size):
        total = plus(total, 0 * get(array, n))
    return total == 0
