"""Expressions to arrays of nodes. Every array is real: a test is 1 where it holds and 0 where not."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ctlc.compiler import arrays, indexing
from ctlc.compiler.arrays import Array, Shape
from ctlc.compiler.checker import functions, limits, linear_algebra, shapes
from ctlc.compiler.checker.arguments import Arguments
from ctlc.compiler.checker.context import Context, is_closed, is_fixed
from ctlc.compiler.checker.linearity import Form, Linearity
from ctlc.compiler.checker.shapes import as_number, as_test, describe
from ctlc.compiler.checker.subscripts import Pick, Subscript, subscript
from ctlc.compiler.checker.undeclared import check_callable, unknown_name
from ctlc.compiler.graph import Axis, Node, position, whole
from ctlc.compiler.operations import apply, neg, where
from ctlc.dsl import syntax
from ctlc.dsl.errors import Span
from ctlc.dsl.habits import hint_at
from ctlc.stdlib.runtime.errors import SpecError

Scope = Mapping[str, Array]  # the local names: arguments, loop variables and differentials

_NUMBERS = {"pi": math.pi, "π": math.pi, "inf": math.inf}
_LARGEST_WHOLE = 2**53
_ARITHMETIC = {
    **{"+": "add", "-": "sub", "*": "mul", "/": "div", "//": "floordiv", "%": "mod", "^": "pow"},
    syntax.ADJACENT: "mul",
}
_COMPARISONS = {"<": "lt", "<=": "le", "==": "eq", "!=": "ne", ">": "lt", ">=": "le"}


class _NeedsUnrolling(SpecError):
    """The variable of a vectorised comprehension was used where the compiler must know the number."""


class Evaluator:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.values: dict[str, Array] = {name: arrays.scalar(number) for name, number in _NUMBERS.items()}
        self.functions: dict[str, syntax.Function] = {}
        self.declared: set[str] = set()  # also those names that have no value yet
        self.misuses: dict[str, tuple[str, str]] = {}  # the message and hint for a name that is not a value
        self.linearity: Linearity | None = None  # set within `dx` lines
        self._tests: set[Array] = set()
        self._loops: dict[Axis, syntax.Expression] = {}  # the long loops around, with the element of each
        self._depth = self._calls = 0

    def value(self, expression: syntax.Expression, scope: Scope) -> Array:
        if self._depth == limits.DEEPEST_EVALUATION:
            message = f"expressions and calls are nested more than {limits.DEEPEST_EVALUATION} deep here"
            raise expression.span.error(message, "name some parts with let")
        self._depth += 1
        try:
            result = self._evaluate(expression, scope)
        except RecursionError:
            raise expression.span.error("this expression is too deeply nested", "split it up") from None
        finally:
            self._depth -= 1
        if isinstance(expression, syntax.Name | syntax.Number):
            self.context.budget.write_out(1, expression.span)
            return result
        return self._checked(result, expression.span)

    def whole(self, expression: syntax.Expression, scope: Scope, what: str) -> int:
        """A whole number that the compiler must know."""
        array, span = self.value(expression, scope), expression.span
        known = self.context.constant(array)
        if known is None and self._loops and not is_closed(array):
            raise self.in_long_loop(span, what)
        if known is None:
            moving = "shapes are fixed; a window that moves is an array of indices, as in x[t + range(3)]"
            hint = "declare it with const rather than param" if is_fixed(array) else moving
            raise span.error(f"{what} must be known at compile time", hint)
        if known.shape or not abs(known) <= _LARGEST_WHOLE or known != np.floor(known):
            found = describe(known.shape) if known.shape else f"{known:g}"
            raise span.error(f"{what} must be a whole number, not {found}", "divide with // to get a whole number")
        return int(known)

    def in_long_loop(self, span: Span, what: str) -> SpecError:
        """The error that makes the loop around an expression be written out, if it is short enough."""
        hint = f"only a loop of at most {limits.LONGEST_UNROLLED_LOOP} is written out; work on whole arrays instead"
        return _NeedsUnrolling(span.describe(f"{what} cannot depend on the variable of a long loop", hint))

    def _checked(self, result: Array, span: Span, operands: Sequence[tuple[Array, Span]] = ()) -> Array:
        copies = math.prod(int(axis.size) for axis in self._loops if any(axis in node.axes for node in result.nodes))
        shapes.check_size(result.shape, span, copies)
        self.context.budget.write_out(len(result.cells), span)
        self.context.note_origin(result, span)
        if self.linearity:
            self.linearity.check(result, span, operands)
        return result

    def _evaluate(self, expression: syntax.Expression, scope: Scope) -> Array:
        span = expression.span
        match expression:
            case syntax.Number():
                return arrays.scalar(expression.value)
            case syntax.Name():
                found = scope.get(expression.text) or self.values.get(expression.text)
                if found is None:
                    raise unknown_name(self, expression, scope)
                return found
            case syntax.Unary(symbol="not"):
                return self._test(
                    self.value(expression.operand, scope).map(lambda x: as_number(apply("not", as_test(x))))
                )
            case syntax.Unary():
                operand = self.value(expression.operand, scope)
                return operand.map(neg) if expression.symbol == "-" else operand
            case syntax.Chain():
                return self._chain(expression, scope)
            case syntax.Comparison():
                return self._comparison(expression, scope)
            case syntax.Conditional():
                return self._conditional(expression, scope)
            case syntax.Call():
                return self._call(expression, scope)
            case syntax.Indexed():
                array = self.value(expression.array, scope)
                return subscript(
                    self.context, array, [self._subscript(each, scope) for each in expression.subscripts], span
                )
            case syntax.Transposed():
                return shapes.transpose(self.value(expression.array, scope))
            case syntax.List():
                return self._list(expression, scope)
            case syntax.Comprehension():
                return self._comprehension(expression, scope)
        raise span.error("text is not a value", "it names a file in csv or npy, or is an option of a solve line")

    def _test(self, array: Array) -> Array:
        self._tests.add(array)
        return array

    def _decided(self, test: Array) -> bool | None:
        """The outcome of a scalar test, if the compiler knows it."""
        known = None if test.shape else self.context.constant(test)
        return None if known is None else bool(known)

    def _chain(self, chain: syntax.Chain, scope: Scope) -> Array:
        result = self.value(chain.operands[0], scope)
        for operator, operand in zip(chain.operators, chain.operands[1:], strict=True):
            symbol, span = operator.symbol, operator.span
            if symbol in ("and", "or") and self._decided(result) is (symbol == "or"):
                return self._test(arrays.scalar(symbol == "or"))
            left, right = result, (self._factor if symbol == syntax.ADJACENT else self.value)(operand, scope)
            if symbol in ("and", "or"):
                self._require_one_shape(chain, left, (), right.shape)
                result = self._test(shapes.combine(span, functools.partial(_connect, symbol), left, right))
            elif symbol == "@":
                result = linear_algebra.matmul(left, right, span)
            else:
                result = shapes.combine(
                    span, functools.partial(self.context.clock.apply, _ARITHMETIC[symbol]), left, right
                )
            self._checked(result, span, [(left, chain.operands[0].span), (right, operand.span)])
        return result

    def _factor(self, operand: syntax.Expression, scope: Scope) -> Array:
        """What follows a value with no operator between them, which must be a differential."""
        first = next(syntax.free_names(operand))
        name = first.text if isinstance(first, syntax.Name) else ""
        if name in self.misuses or (self.linearity and name.startswith("d")):
            value = self.value(first, scope)
            if self.linearity and Form.LINEAR in self.linearity.forms(value):
                return self.value(operand, scope)
        hint = "a product needs its *, except before a differential in a dx line; the items of a list need commas"
        raise first.span.error("an operator is missing before this", hint_at(first.span, hint))

    def _comparison(self, comparison: syntax.Comparison, scope: Scope) -> Array:
        result, left = arrays.scalar(1), self.value(comparison.operands[0], scope)
        for operator, operand in zip(comparison.operators, comparison.operands[1:], strict=True):
            right, op = self.value(operand, scope), _COMPARISONS[operator.symbol]
            sides = (right, left) if operator.symbol.startswith(">") else (left, right)
            holds = shapes.combine(operator.span, functools.partial(self.context.clock.apply, op), *sides).map(
                as_number
            )
            result, left = shapes.combine(operator.span, functools.partial(_connect, "and"), result, holds), right
        return self._test(result)

    def _conditional(self, conditional: syntax.Conditional, scope: Scope) -> Array:
        test = self.value(conditional.test, scope)
        if (outcome := self._decided(test)) is not None:
            return self.value(conditional.chosen if outcome else conditional.otherwise, scope)
        branches = self.value(conditional.chosen, scope), self.value(conditional.otherwise, scope)
        self._require_one_shape(conditional, test, *(branch.shape for branch in branches))
        return shapes.combine(conditional.span, lambda number, a, b: where(as_test(number), a, b), test, *branches)

    def _require_one_shape(self, choice: syntax.Expression, test: Array, first: Shape, second: Shape) -> None:
        """Where a loop's variable decides a test, each turn has the shape of its own branch, as in Python.

        A long loop has one shape for all turns. That is the same only for its whole element, which is broadcast.
        """
        by_turn = not test.shape and not is_closed(test) and self.context.is_known(test)
        if first == second or not by_turn or choice in self._loops.values():
            return
        message = f"in a loop of more than {limits.LONGEST_UNROLLED_LOOP}, both outcomes of this test need one shape"
        hint = f"one has {describe(max(first, second, key=len))}; fill the other with zeros(...) or ones(...)"
        raise _NeedsUnrolling(choice.span.describe(message, hint))

    def _call(self, call: syntax.Call, scope: Scope) -> Array:
        check_callable(self, call, scope)
        if call.function not in self.functions:
            parameters, builtin = functions.BUILTINS[call.function]
            return builtin(Arguments(self, call, scope, parameters))
        self._calls += 1
        if self._calls > limits.MOST_CALLS:
            hint = "each call is written out in full; name a repeated result with let, or work on whole arrays"
            raise call.span.error(f"functions are called more than {limits.MOST_CALLS:,} times", hint)
        function = self.functions[call.function]
        names = [parameter.text for parameter in function.parameters]
        arguments = Arguments(self, call, scope, names)
        return self.value(function.body, {name: arguments[name] for name in names})

    def _subscript(self, expression: syntax.Expression, scope: Scope) -> Subscript:
        if isinstance(expression, syntax.Slice):
            parts = (expression.start, expression.stop, expression.step)
            start, stop, step = (part and self.whole(part, scope, "a bound of a slice") for part in parts)
            if step == 0:
                raise expression.span.error("the step of a slice cannot be 0", "leave it out for a step of 1")
            return slice(start, stop, step)
        if isinstance(expression, syntax.Name) and expression.text == "None" and "None" not in {*scope, *self.declared}:
            return None
        value = self.value(expression, scope)
        if value.shape and value in self._tests:
            hint = "shapes are fixed at compile time; write x if test else 0"
            raise expression.span.error("a test cannot select elements", hint)
        return Pick(value, expression.span)

    def _list(self, listed: syntax.List, scope: Scope) -> Array:
        if (numbers := _plain_numbers(listed)) is not None:
            shapes.check_size(numbers.shape, listed.span)
            return self.context.numbers(numbers, listed.span)
        return self._stack([(self.value(item, scope), item.span) for item in listed.items], listed.span)

    def _stack(self, items: list[tuple[Array, Span]], span: Span) -> Array:
        if not items:
            return Array((0,), {})
        values, shape = [value for value, _ in items], items[0][0].shape
        for value, place in items:
            if value.shape != shape:
                message = f"this item is {'of ' * bool(value.shape)}{describe(value.shape)}, unlike the first"
                hint = f"the first is {'of ' * bool(shape)}{describe(shape)}; join vectors with concat(a, b)"
                raise place.error(message, hint)
        shapes.check_size((len(items), *shape), span)
        if arrays.own_axes((len(items), *shape)):
            known = [self.context.constant(value) for value in values]
            if all(each is not None for each in known):
                return self.context.numbers(np.array(known), span)
        return arrays.stack(values)

    def _comprehension(self, loop: syntax.Comprehension, scope: Scope) -> Array:
        check_local_name(loop.variable)
        count, item = self._iterated(loop.values, scope)

        def element(index: Node) -> Array:
            return self.value(loop.element, {**scope, loop.variable.text: item(index)})

        if not arrays.is_short(count):
            axis = Axis(f"c{len(self._loops)}", count)
            self._loops[axis] = loop.element
            try:
                body = element(position(axis))
                shape = (count, *body.shape)
                shapes.check_size(shape, loop.span)
                return arrays.build(shape, lambda first, *rest: indexing.gather(body.at(*rest), {axis: first}))
            except _NeedsUnrolling:
                if count > limits.LONGEST_UNROLLED_LOOP:
                    raise
            finally:
                del self._loops[axis]
        turns = [element(whole(n)) for n in range(count)]
        if _is_choice(loop.element):
            shape = shapes.common(loop.element.span, *(turn.shape for turn in turns))
            turns = [arrays.broadcast(turn, shape) for turn in turns]
        return self._stack([(turn, loop.element.span) for turn in turns], loop.span)

    def _iterated(self, values: syntax.Expression, scope: Scope) -> tuple[int, Callable[[Node], Array]]:
        """How many values a loop takes, and the value at an index."""
        if isinstance(values, syntax.Call) and values.function == "range" and "range" not in self.functions:
            # Built on the loop's own axis, the variable stays visibly whole, which indices need.
            numbers = functions.range_of(Arguments(self, values, scope, functions.BUILTINS["range"][0]))
            return len(numbers), lambda index: arrays.scalar(functions.nth(numbers, index))
        array = self.value(values, scope)
        if not array.shape:
            raise values.span.error("cannot loop over a scalar", "write for i in range(n)")
        return int(array.shape[0]), functools.partial(shapes.row, array)


def check_local_name(name: syntax.Name) -> None:
    if name.text in ("dt", "inf"):
        raise name.span.error(f"{name.text} is reserved", "choose another name")


def _is_choice(expression: syntax.Expression) -> bool:
    is_logic = isinstance(expression, syntax.Chain) and expression.operators[0].symbol in ("and", "or")
    return is_logic or isinstance(expression, syntax.Conditional)


def _connect(op: str, a: Node, b: Node) -> Node:
    return as_number(apply(op, as_test(a), as_test(b)))


def _plain_numbers(expression: syntax.Expression) -> np.ndarray | None:
    """A regular table of written-out numbers, read without making a node for each."""
    match expression:
        case syntax.Number(value=value):
            return np.array(value)
        case syntax.Unary(symbol="-", operand=syntax.Number(value=value)):
            return np.array(-value)
        case syntax.List(items=items):
            rows = [row for item in items if (row := _plain_numbers(item)) is not None]
            if (
                len(rows) == len(items)
                and len({row.shape for row in rows}) == 1
                and rows[0].ndim <= arrays.MOST_DIMENSIONS
            ):
                return np.array(rows)
    return None
