"""The partial derivatives of elementwise operations, worked out by sympy and read back as nodes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping

import sympy

from ctlc.compiler.graph import Node, const
from ctlc.compiler.operations import apply, div, product, sign, sub, total, where


class sigmoid(sympy.Function):
    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        return self * (1 - self)


class softplus(sympy.Function):
    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        return sigmoid(self.args[0])


_NAMED = ("exp", "log", "sin", "cos", "tan", "atan", "atan2", "sinh", "cosh", "tanh", "erf", "sqrt")
FORMULAS: dict[str, Callable[..., sympy.Expr]] = {
    **{name: getattr(sympy, name) for name in _NAMED},
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
    "pow": lambda a, b: a**b,
    "neg": lambda a: -a,
    "abs": sympy.Abs,
    "log1p": lambda a: sympy.log(1 + a),
    "sigmoid": sigmoid,
    "softplus": softplus,
}
_ARGUMENTS = sympy.symbols("a b", real=True)
_RESULT = sympy.Symbol("result", real=True)


@functools.cache
def _derivative(op: str, arity: int, which: int) -> sympy.Expr:
    formula = FORMULAS[op](*_ARGUMENTS[:arity])
    derivative = sympy.powsimp(sympy.diff(formula, _ARGUMENTS[which]))
    # Reusing the result saves work, and keeps a / b^2 from overflowing.
    return derivative.subs(formula, _RESULT) if op == "div" else derivative


def _as_node(expression: sympy.Expr, values: Mapping[sympy.Symbol, Node]) -> Node:
    if expression.is_number:
        return const(float(expression))
    if expression.is_Symbol:
        return values[expression]
    if expression.is_Mul:
        above, below = ([_as_node(f, values) for f in sympy.Mul.make_args(each)] for each in sympy.fraction(expression))
        return div(product(above), product(below))
    args = [_as_node(arg, values) for arg in expression.args]
    if expression.is_Add:
        return functools.reduce(lambda a, b: sub(b, a.args[0]) if a.op == "neg" else total([a, b]), args)
    if expression.func is sympy.sign:
        return sign(*args)
    return apply("pow" if expression.is_Pow else expression.func.__name__, *args)


def partial(node: Node, which: int) -> Node:
    """The derivative of an operation in `FORMULAS` by one of its arguments.

    Where a root or a power has no finite slope, at zero, it is taken as 0, as at the kink of `abs`.
    """
    values = {**dict(zip(_ARGUMENTS, node.args, strict=False)), _RESULT: node}
    slope = _as_node(_derivative(node.op, len(node.args), which), values)
    if node.op == "sqrt":
        return where(apply("eq", node.args[0], 0), 0, slope)
    if node.op == "pow":
        flat = apply("eq", node.args[0], 0)
        return where(flat if which else apply("and", flat, apply("lt", node.args[1], 1)), 0, slope)
    if node.op == "atan2":
        return where(apply("and", *(apply("eq", arg, 0) for arg in node.args)), 0, slope)
    return slope
