"""A decision's loops, which are in a small part of Python, as LLVM's assembly language.

numba would take several times as long, and could not tell LLVM that arrays are apart.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir

from .scalars import FUNCTIONS, REAL, WHOLE

_TRUTH = ir.IntType(1)
_OPERATORS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.BitAnd: "and_", ast.BitOr: "or_"}
_LONG_BODY = 16  # statements
_TESTS = {ast.Lt: "<", ast.LtE: "<=", ast.Eq: "==", ast.NotEq: "!="}


def translated(source: str, arrays: Sequence[str]) -> str:
    """A function named "entry" that returns a truth value. It takes arrays of these types, and then integers.

    `name = array[start:]` names a part of an array, which no other name may reach.
    """
    (definition,) = ast.parse(source).body
    assert isinstance(definition, ast.FunctionDef)
    return str(_Translator(definition, [WHOLE if each == "int64" else REAL for each in arrays]).module)


class _Translator:
    def __init__(self, definition: ast.FunctionDef, elements: list[Any]) -> None:
        self.module, names = ir.Module(), [each.arg for each in definition.args.args]
        kinds = [ir.PointerType()] * len(elements) + [WHOLE] * (len(names) - len(elements))
        function = ir.Function(self.module, ir.FunctionType(_TRUTH, kinds), "entry")
        self._head, self._builder = (ir.IRBuilder(function.append_basic_block()) for _ in range(2))
        self._root, first = self.module.add_metadata(["arrays"]), self._builder.block
        self._variables: dict[str, Any] = {}
        self._arrays: dict[str, tuple[Any, Any, Any]] = {}  # the address, the element's type and a tag of its own
        self._ends: list[Any] = []  # of the loops at hand
        for name, value, element in zip(names, function.args, elements, strict=False):
            self._name_array(name, value, element)
        for name, value in list(zip(names, function.args, strict=True))[len(elements) :]:
            self._assign(name, value)
        self._statements(definition.body)
        self._head.branch(first)

    def _name_array(self, name: str, address: Any, element: Any) -> None:
        kind = self.module.add_metadata([name, self._root, WHOLE(0)])
        self._arrays[name] = address, element, self.module.add_metadata([kind, kind, WHOLE(0)])

    def _assign(self, name: str, value: Any) -> None:
        if name not in self._variables:
            self._variables[name] = self._head.alloca(value.type)
        self._builder.store(value, self._variables[name])

    def _address(self, array: str, index: ast.expr) -> Any:
        start, element, _ = self._arrays[array]
        return self._builder.gep(start, [self._value(index)], inbounds=True, source_etype=element)

    def _statements(self, body: list[ast.stmt]) -> None:
        builder = self._builder
        for each in body:
            match each:
                case ast.Assign([ast.Name(name)], ast.Subscript(ast.Name(array), ast.Slice(ast.expr() as start))):
                    self._name_array(name, self._address(array, start), self._arrays[array][1])
                case ast.Assign([ast.Name(name)], value):
                    self._assign(name, self._value(value))
                case ast.Assign([ast.Subscript(ast.Name(array), index)], value):
                    stored = builder.store(self._value(value), self._address(array, index))
                    stored.set_metadata("tbaa", self._arrays[array][2])
                case ast.For(ast.Name(counter), ast.Call(ast.Name("range"), [count]), inner):
                    self._loop(self._value(count), counter, lambda turn, _: turn, inner)
                case ast.For(ast.Name(counter), ast.Call(ast.Name("reversed"), [ast.Call(args=[count])]), inner):
                    self._loop(
                        self._value(count), counter, lambda n, end: builder.sub(builder.add(end, WHOLE(-1)), n), inner
                    )
                case ast.If(test, inner):
                    with builder.if_then(self._value(test)):
                        self._statements(inner)
                case ast.Return(ast.expr() as value):
                    builder.ret(self._value(value))
                case ast.Break():
                    builder.branch(self._ends[-1])
                case _:
                    assert isinstance(each, ast.Pass), ast.dump(each)

    def _loop(self, count: Any, counter: str, value: Callable[[Any, Any], Any], body: list[ast.stmt]) -> None:
        builder, before = self._builder, self._builder.block
        start, end = builder.append_basic_block(), builder.append_basic_block()
        builder.cbranch(builder.icmp_signed("<", WHOLE(0), count), start, end)
        builder.position_at_end(start)
        turn = builder.phi(WHOLE)
        self._assign(counter, value(turn, count))
        self._ends.append(end)
        self._statements(body)
        following = builder.add(turn, WHOLE(1), flags=["nsw"])
        turn.add_incoming(WHOLE(0), before)
        turn.add_incoming(following, builder.block)
        back = builder.cbranch(builder.icmp_signed("<", following, count), start, self._ends.pop())
        if len(body) > _LONG_BODY:  # LLVM would do four vectors of a sum at once, and run out of registers
            hint = self.module.add_metadata(["llvm.loop.interleave.count", ir.IntType(32)(1)])
            own = self.module.add_metadata([start.name])
            own.operands = (own, hint)
            back.set_metadata("llvm.loop", own)
        builder.position_at_end(end)

    def _value(self, node: ast.expr) -> Any:
        builder = self._builder
        match node:
            case ast.Constant(value):
                return {bool: _TRUTH, int: WHOLE, float: REAL}[type(value)](value)
            case ast.Name("inf" | "nan" as name):
                return REAL(getattr(math, name))
            case ast.Name(name):
                return builder.load(self._variables[name])
            case ast.Subscript(ast.Name(array), index):
                loaded = builder.load(self._address(array, index), typ=self._arrays[array][1])
                loaded.set_metadata("tbaa", self._arrays[array][2])
                return loaded
            case ast.UnaryOp(op, operand):
                inner = self._value(operand)
                return (
                    builder.not_ if isinstance(op, ast.Not) else builder.fneg if inner.type == REAL else builder.neg
                )(inner)
            case ast.BinOp(left, op, right):
                a, b, name = self._value(left), self._value(right), _OPERATORS[type(op)]
                if a.type == REAL:  # outside loops, where time is compared, products are rounded as in array code
                    return getattr(builder, f"f{name}")(a, b, flags=["contract"] if self._ends else [])
                return getattr(builder, name)(a, b)
            case ast.Compare(left, [test], [right]):
                a, b, symbol = self._value(left), self._value(right), _TESTS[type(test)]
                on_reals = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
                return (on_reals if a.type == REAL else builder.icmp_signed)(symbol, a, b)
            case ast.Call(ast.Name(name), args):
                return FUNCTIONS[name](builder, *map(self._value, args))
        raise AssertionError(ast.dump(node))
