"""Elementwise operations on nodes, with constants, zeros and ones folded away.

Arithmetic takes two reals or two ints. `real` turns an int into a real, and `index` turns a real that
is already whole and in range into an int. Ints are never negative where they are divided.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ctlc.compiler.graph import ONE, ZERO, Kind, Level, Node, const, intern, truth, whole

Operand = Node | float

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "exp": np.exp,
    "log": np.log,
    "log1p": np.log1p,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "floor": np.floor,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "atan": np.arctan,
    "atan2": np.arctan2,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "erf": math.erf,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": lambda x: np.logaddexp(x, 0),
    "pow": np.power,
    "min": np.minimum,
    "max": np.maximum,
}
ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.mod,
    "neg": np.negative,
}
COMPARISONS: dict[str, Callable[..., Any]] = {
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}
LOGIC: dict[str, Callable[..., Any]] = {"and": np.logical_and, "or": np.logical_or, "not": np.logical_not}
MEANINGS: dict[str, Callable[..., Any]] = {
    **FUNCTIONS,
    **ARITHMETIC,
    **COMPARISONS,
    **LOGIC,
    "real": float,
    "index": int,
    "held": float,  # its argument, with no derivative; it is removed before a kernel is printed
}
ELEMENTWISE = frozenset([*MEANINGS, "where"])
SYMBOLS = {
    **{"add": "+", "sub": "-", "mul": "*", "div": "/", "floordiv": "//", "mod": "%"},
    **{"lt": "<", "le": "<=", "eq": "==", "ne": "!=", "and": "&", "or": "|"},
}

_LITERALS: dict[Kind, Callable[[Any], Node]] = {"real": const, "int": whole, "bool": truth}
_LONGEST_PRODUCT = 64  # whole powers up to this are multiplied out


def apply(op: str, *operands: Operand) -> Node:
    """The node for an elementwise operation. A plain number takes the kind of the other operands."""
    on_ints = op in ARITHMETIC and any(isinstance(each, Node) and each.kind == "int" for each in operands)
    literal = _LITERALS["int" if on_ints else "real"]
    args = tuple(each if isinstance(each, Node) else literal(each) for each in operands)
    kind: Kind = "bool" if op in COMPARISONS or op in LOGIC else "int" if on_ints or op == "index" else "real"
    if op != "where" and all(arg.op == "const" for arg in args):
        with np.errstate(all="ignore"):
            return _LITERALS[kind](MEANINGS[op](*(arg.data for arg in args)))
    if op in ("add", "mul") and args[1].level < min(args[0].level, Level.SHARED):
        args = args[::-1]
    simpler = _RULES[op](*args) if op in _RULES else None
    return simpler or intern(op, args, kind=kind)


def _is(node: Node, value: float) -> bool:
    return node.op == "const" and node.data == value


def _is_coefficient(node: Node) -> bool:
    return node.level <= Level.FIXED and not node.axes


def _add(a: Node, b: Node) -> Node | None:
    if _is(a, 0) or _is(b, 0):
        return b if _is(a, 0) else a
    if a is b:
        return mul(2, a)
    return sub(a, b.args[0]) if b.op == "neg" else None


def _sub(a: Node, b: Node) -> Node | None:
    if _is(a, 0) or _is(b, 0):
        return a if _is(b, 0) else neg(b)
    return add(a, b.args[0]) if b.op == "neg" else None


def _mul(a: Node, b: Node) -> Node | None:
    for factor, other in ((a, b), (b, a)):
        if _is(factor, 0):
            return factor
        if _is(factor, 1):
            return other
        if _is(factor, -1):
            return neg(other)
    if _is_coefficient(a) and b.op == "mul" and _is_coefficient(b.args[0]) and not _is_coefficient(b):
        return mul(mul(a, b.args[0]), b.args[1])
    return None


def _pow(base: Node, exponent: Node) -> Node | None:
    if exponent.op != "const":
        return None
    power = exponent.data
    if abs(power) == 0.5:
        return apply("sqrt", base) if power > 0 else div(1, apply("sqrt", base))
    if not power.is_integer() or abs(power) > _LONGEST_PRODUCT:
        return None
    if power <= 0:
        return div(1, apply("pow", base, -power)) if power else ONE
    half = apply("pow", base, power // 2)
    return mul(mul(half, half), base if power % 2 else ONE)


def _where(test: Node, a: Node, b: Node) -> Node | None:
    if test.op == "const":
        return a if test.data else b
    return a if a is b else None


def _connective(decisive: bool) -> Callable[[Node, Node], Node | None]:
    def rule(a: Node, b: Node) -> Node | None:
        for known, other in ((a, b), (b, a)):
            if known.op == "const":
                return known if known.data == decisive else other
        return None

    return rule


def _extreme(neutral: float) -> Callable[[Node, Node], Node | None]:
    return lambda a, b: a if a is b or _is(b, neutral) else b if _is(a, neutral) else None


_RULES: dict[str, Callable[..., Node | None]] = {
    "add": _add,
    "sub": _sub,
    "mul": _mul,
    "div": lambda a, b: a if _is(b, 1) else None,
    "floordiv": lambda a, b: a if a.kind == "int" and _is(b, 1) else None,
    "neg": lambda a: a.args[0] if a.op == "neg" else None,
    "pow": _pow,
    "where": _where,
    "and": _connective(False),
    "or": _connective(True),
    "min": _extreme(math.inf),
    "max": _extreme(-math.inf),
    "real": lambda a: a.args[0] if a.op == "index" else None,
    "index": lambda a: a.args[0] if a.op == "real" else None,
}

add = functools.partial(apply, "add")
sub = functools.partial(apply, "sub")
mul = functools.partial(apply, "mul")
div = functools.partial(apply, "div")
neg = functools.partial(apply, "neg")
where = functools.partial(apply, "where")
real = functools.partial(apply, "real")


def total(terms: Iterable[Node]) -> Node:
    return functools.reduce(add, terms, ZERO)


def product(factors: Iterable[Node]) -> Node:
    return functools.reduce(mul, factors, ONE)


def clip(value: Operand, low: Operand, high: Operand) -> Node:
    return apply("min", apply("max", value, low), high)


def where_equal(i: Node, j: Node, value: Operand, otherwise: Operand = 0) -> Node:
    """A choice by whether two ints are equal, in the form that marks a diagonal matrix to `indexing`."""
    return where(apply("eq", real(i), real(j)), value, otherwise)


def sign(value: Operand) -> Node:
    return where(apply("lt", 0, value), 1, where(apply("lt", value, 0), -1, value))


def is_finite(value: Operand) -> Node:
    return apply("lt", apply("abs", value), math.inf)
