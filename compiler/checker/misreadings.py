"""Text that has a meaning, but almost surely not the one that its writer had in mind."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from ctlc.compiler.checker.context import is_fixed
from ctlc.compiler.checker.expressions import Evaluator
from ctlc.dsl import syntax
from ctlc.dsl.habits import POSITIVE_PART


def refuse_misreadings(statements: Sequence[syntax.Statement], evaluator: Evaluator) -> None:
    """For a spec that is otherwise in order."""
    for statement in statements:
        if isinstance(statement, syntax.Declaration):
            _declared_with_test(statement)
            _bounds_by_entry(statement, evaluator)
        parameters = {name.text for name in statement.parameters} if isinstance(statement, syntax.Function) else set()
        for expression, local in _expressions(statement, parameters):
            match expression:
                case syntax.Chain(operands=[_, second], operators=[operator]):
                    _positive_part(operator, second)
                    _mean_of_a_scalar(expression, evaluator, local)
                case syntax.List(items=[syntax.Chain() as only]):
                    _list_without_commas(only)
    _doubtful_headings(statements, evaluator)


def _expressions(statement: syntax.Statement, local: set[str]) -> Iterator[tuple[syntax.Expression, set[str]]]:
    """Every part of a statement, with the names that are local there."""
    stack = [(part, local) for part in statement.children()]
    while stack:
        node, local = stack.pop()
        yield node, local
        inner = local | {node.variable.text} if isinstance(node, syntax.Comprehension) else local
        stack += [(child, inner) for child in node.children()]


def _number(expression: syntax.Expression) -> float | None:
    match expression:
        case syntax.Number(value=value):
            return value
        case syntax.Unary(symbol="-", operand=syntax.Number(value=value)):
            return -value
    return None


def _written(expression: syntax.Expression) -> str:
    return expression.span.text[expression.span.column :][: expression.span.length]


def _declared_with_test(declaration: syntax.Declaration) -> None:
    """`state x = 100 >= 0`."""
    test = declaration.value
    if declaration.kind not in ("state", "learn") or not isinstance(test, syntax.Comparison):
        return
    if all(_number(operand) is not None for operand in test.operands):
        hint = f"give bounds after the start: {declaration.kind} {declaration.name.text} = START in [low, high]"
        raise test.span.error("this is a test of two numbers, so the start would be 1 or 0", hint)


def _bounds_by_entry(declaration: syntax.Declaration, evaluator: Evaluator) -> None:
    """`control u[2] in [[-1, 1], [-1, 1]]`. With any other size the shapes do not fit."""
    name = declaration.name.text
    match declaration.domain:
        case syntax.List(items=[syntax.List(items=[a, b]), syntax.List(items=[c, d])]) as bounds:
            first, second = _number(a), _number(b)
            is_range = first is None or second is None or first < second
            if is_range and evaluator.values[name].shape == (2,) and _written(a) == _written(c) != _written(d):
                lows, highs = f"{_written(a)}, {_written(c)}", f"{_written(b)}, {_written(d)}"
                hint = f"all the lows come first, then all the highs: in [[{lows}], [{highs}]]"
                raise bounds.span.error(f"these bounds hold {name}[0] fixed at {_written(a)}", hint)


def _positive_part(operator: syntax.Operator, exponent: syntax.Expression) -> None:
    """`(S - K)^+ - price`."""
    if operator.symbol == "^" and re.match(r"\+\s*[-+]|-\s+[-+]", _written(exponent)):
        raise exponent.span.error("what follows this sign would be read as the exponent", POSITIVE_PART)


def _mean_of_a_scalar(pair: syntax.Chain, evaluator: Evaluator, local: set[str]) -> None:
    """`x - mean(x)` and `mean(x)^2`."""
    symbol = pair.operators[0].symbol
    for call, other in (pair.operands, pair.operands[::-1]):
        match call:
            case syntax.Call(function="mean", arguments=[syntax.Name(text=name)]) if "mean" not in evaluator.functions:
                matters = _written(other) == name if symbol == "-" else symbol == "^" and call is pair.operands[0]
                value = None if name in local else evaluator.values.get(name)
                if matters and value and not value.shape and not is_fixed(value):
                    message = f"mean averages the entries of an array, so mean({name}) is just {name}"
                    raise call.span.error(message, f"the mean over paths is E({name})")


def _list_without_commas(only: syntax.Chain) -> None:
    """`[1 -2]`."""
    for operator in only.operators:
        before, after = operator.span.text[: operator.span.column], operator.span.text[operator.span.column :]
        if before[-1:].isspace() and not before.isspace() and re.match(r"[-+][^\s#]", after):
            hint = f"the items of a list need commas; for one item, put a space after the {operator.symbol} too"
            raise operator.span.error("this makes one item of two", hint)


def _doubtful_headings(statements: Sequence[syntax.Statement], evaluator: Evaluator) -> None:
    """A first row such as `word,2` is headings if the spec asks for a column by name, or declares the shape."""
    shapes = {
        each.value.span: evaluator.values[each.name.text].shape
        for each in statements
        if isinstance(each, syntax.Declaration) and each.shape and each.value
    }
    for path, (span, shape, message) in evaluator.context.doubtful_headings.items():
        if shapes.get(span) != shape and path not in evaluator.context.headed_files:
            raise span.error(message, "if it holds headings, write csv(FILE, headings = 1); if data, correct it")
