"""Text to syntax tree."""

from __future__ import annotations

import functools
from dataclasses import replace
from pathlib import Path
from typing import Any

from lark import Lark, Transformer, UnexpectedToken, v_args
from lark import Token as LarkToken

from ctlc.dsl import syntax
from ctlc.dsl.errors import Span, suggestion
from ctlc.dsl.habits import hint_at
from ctlc.dsl.syntax import Expression, Name, Statement
from ctlc.dsl.tokens import FORMS, VALUE_ENDS, Token, mark, statements, tokenize

LONGEST_SOURCE = 500_000  # characters
DEEPEST_EXPRESSION = 100

_RESERVED = ("if", "else", "for", "in", "and", "or", "not")
Variable = tuple[Name, tuple[Expression, ...] | None]


def parse(source: str, file: str = "<source>") -> list[Statement]:
    """The statements of a spec. `weights a, b` gives one declaration for each name."""
    found: list[Statement] = []
    for tokens in statements(_tokens(source, file)):
        parsed = _feed(tokens, "statement")
        found += parsed if isinstance(parsed, list) else [parsed]
    for statement in found:
        for part in statement.children():
            _check_depth(part)
    return found


def parse_expression(source: str, file: str = "<expression>") -> Expression:
    tokens = _tokens(source, file)
    if not tokens:
        raise Span(file, 1, 0, 1, source).error("a value is missing", "write a number or an expression")
    expression = _feed(mark(tokens, statement=False), "expression")
    _check_depth(expression)
    return expression


@functools.cache
def _lark() -> Lark:
    grammar = Path(__file__).with_name("grammar.lark").read_text(encoding="utf-8")
    return Lark(grammar, parser="lalr", lexer="basic", start=["statement", "expression"], transformer=_Builder())


def _tokens(source: str, file: str) -> list[Token]:
    if len(source) > LONGEST_SOURCE:
        raise Span(file, 1, 0, 1, source[:80].split("\n")[0]).error(
            f"the text is longer than {LONGEST_SOURCE:,} characters", "keep data in a file, read by csv() or npy()"
        )
    return tokenize(_lark(), source, file)


def _feed(tokens: list[Token], start: str) -> Any:
    parser = _lark().parse_interactive(start=start)
    state = parser.parser_state
    for n, token in enumerate(tokens):
        try:
            state.feed_token(token)  # type: ignore[arg-type]  # lark reads only its type
        except UnexpectedToken:
            raise _unexpected(tokens, n, start == "statement") from None
    try:
        return state.feed_token(LarkToken("$END", ""), True)
    except UnexpectedToken:
        raise _unexpected(tokens, len(tokens), start == "statement") from None


def _unexpected(tokens: list[Token], n: int, statement: bool) -> Exception:
    """The error for a statement that stops making sense at its token `n`."""
    first, previous = tokens[0], tokens[max(n - 1, 0)]
    if statement and n <= 1 and first.type.lower() not in FORMS:
        if first.value.startswith("d") and n < len(tokens) and tokens[n].type == "LSQB":
            return tokens[n].span.error("dynamics are written for a whole state", "write dx = [first, second] dt")
        hint = suggestion(first.value, FORMS, f"a line is `dx = ...` or starts with one of: {', '.join(FORMS)}")
        return first.span.error(f"a statement cannot start with {first.value or 'text'}", hint_at(first.span, hint))
    hint = f"write {FORMS.get(first.value, 'dx = A dt + B dW')}" if statement else "write a number or an expression"
    if n == len(tokens):
        return previous.span.error(f"something is missing after {previous.value}", hint_at(previous.span, hint))
    token = tokens[n + 1] if tokens[n].type == "ADJACENT" else tokens[n]
    if token.value in _RESERVED and previous.type not in VALUE_ENDS:
        hint = f"{token.value} is a reserved word, and needs a value before it"
    elif token.type in ("LPAR", "NUMBER") and previous.type in VALUE_ENDS and _in_expression(tokens[:n], statement):
        hint = "a product needs its *, and the items of a list their commas"
    elif token.type == "EQUAL" and any(each.type == "EQUAL" for each in tokens[:n]):
        hint = "compare with ==, and write one statement a line"
    elif any(each.type == "IF" for each in tokens[:n]) and not any(each.type == "ELSE" for each in tokens):
        hint = "write a if test else b"
    return token.span.error(f"unexpected {token.value}", hint_at(token.span, hint))


def _in_expression(before: list[Token], statement: bool) -> bool:
    return not statement or any(token.type in ("EQUAL", "TILDE", "IN") for token in before)


def _check_depth(root: Expression) -> None:
    level = [root]
    for _ in range(DEEPEST_EXPRESSION):
        level = [child for node in level for child in node.children()]
        if not level:
            return
    raise level[0].span.error(f"this is nested more than {DEEPEST_EXPRESSION} deep", "name some parts with let")


def _between(first: Token | Expression, last: Token | Expression) -> Span:
    """From the start of one part to the end of another, or of the line if they are on different lines."""
    start, end = first.span, last.span
    stop = end.column + end.length if end.line == start.line else len(start.text)
    return Span(start.file, start.line, start.column, stop - start.column, start.text)


def _run(kind: type[syntax.Chain | syntax.Comparison], parts: tuple[Any, ...]) -> Expression:
    operators = tuple(syntax.Operator(token.span, token.value.replace("**", "^")) for token in parts[1::2])
    return kind(_between(parts[0], parts[-1]), parts[::2], operators)


def _split(arguments: tuple[Expression, ...] | None) -> tuple[tuple[Expression, ...], tuple[syntax.Keyword, ...]]:
    """The positional arguments and the named ones."""
    positional: list[Expression] = []
    named: dict[str, syntax.Keyword] = {}
    for argument in arguments or ():
        if not isinstance(argument, syntax.Keyword):
            if named:
                raise argument.span.error("this argument follows a named one", "put named arguments last")
            positional.append(argument)
        elif named.setdefault(argument.name, argument) is not argument:
            raise argument.span.error(f"{argument.name} is given twice", "remove one of them")
    return tuple(positional), tuple(named.values())


@v_args(inline=True)
class _Builder(Transformer):
    """One method for each rule of the grammar, called as the rule is reduced."""

    def definition(self, word: Token, variable: Variable, value: Expression, domain: Any = None) -> Statement:
        return syntax.Declaration(word.span, word.value, *variable, value=value, domain=domain)

    def random(self, word: Token, variable: Variable, law: Expression, domain: Any = None) -> Statement:
        return syntax.Declaration(word.span, word.value, *variable, law=law, domain=domain)

    def brownian(self, word: Token, variable: Variable, _: Token | None, correlation: Any) -> Statement:
        return syntax.Declaration(word.span, word.value, *variable, correlation=correlation)

    def control(self, word: Token, variable: Variable, domain: Expression | None) -> Statement:
        return syntax.Declaration(word.span, word.value, *variable, domain=domain)

    def weights(self, word: Token, *variables: Variable) -> list[Statement]:
        return [syntax.Declaration(word.span, word.value, *variable) for variable in variables]

    def let(self, word: Token, name: Name, value: Expression) -> Statement:
        return syntax.Declaration(word.span, word.value, name, value=value)

    def function(self, word: Token, name: Name, _: Token, names: Any, __: Token, body: Expression) -> Statement:
        return syntax.Function(word.span, name, names or (), body)

    def import_(self, word: Token, name: Name) -> Statement:
        return syntax.Import(word.span, name)

    def dynamics(self, name: Name, value: Expression) -> Statement:
        if name.text in FORMS:
            raise name.span.error(f"{name.text} cannot be followed by =", f"write {FORMS[name.text]}")
        return syntax.Equation(name.span, "d", name, value)

    def equation(self, word: Token, name: Name, value: Expression) -> Statement:
        return syntax.Equation(word.span, word.value, name, value)

    def cost(self, word: Token, when: Token, value: Expression) -> Statement:
        return syntax.Cost(_between(word, when), word.value, when.value, value)

    def timed_cost(self, word: Token, when: Token, times: Expression, value: Expression) -> Statement:
        return syntax.Cost(_between(word, when), word.value, when.value, value, times)

    def unknown(self, word: Token, name: Name, law: Expression) -> Statement:
        return syntax.Unknown(word.span, name, law)

    def basis(self, word: Token, value: Expression) -> Statement:
        return syntax.Basis(word.span, value)

    def horizon(self, word: Token, length: Expression, unit: Token | None, value: Expression | None) -> Statement:
        counted = unit is not None and unit.value == "steps"
        return syntax.Horizon(word.span, length, value if counted else None, None if counted else value)

    def discount(self, word: Token, kind: Token, value: Expression) -> Statement:
        return syntax.Discount(_between(word, kind), kind.value, value)

    def entropy(self, word: Token, value: Expression) -> Statement:
        return syntax.Entropy(word.span, value)

    def reference(self, word: Token, names: tuple[Name, ...], law: Expression) -> Statement:
        return syntax.Reference(word.span, names, law)

    def solve(self, word: Token, algorithm: Name, _: Token | None, arguments: Any, __: Token | None) -> Statement:
        positional, options = _split(arguments)
        if positional:
            raise positional[0].span.error("an option needs its name", f"write {FORMS['solve']}")
        return syntax.Solve(word.span, algorithm, options)

    def constraint(self, word: Token, when: Token, test: Expression) -> Statement:
        return syntax.Constraint(_between(word, when), when.value, test)

    def stop(self, word: Token, when: Token, test: Expression) -> Statement:
        return syntax.Stop(_between(word, when), test)

    def variable(self, name: Name, _: Token | None, sizes: Any, __: Token | None) -> Variable:
        return name, sizes

    def items(self, *items: Expression) -> tuple[Expression, ...]:
        return items

    names = arguments = items

    def conditional(self, chosen: Expression, test: Expression, otherwise: Expression) -> Expression:
        return syntax.Conditional(_between(chosen, otherwise), chosen, test, otherwise)

    def sum(self, *parts: Any) -> Expression:
        return _run(syntax.Chain, parts)

    either = both = product = power = sum

    def comparison(self, *parts: Any) -> Expression:
        return _run(syntax.Comparison, parts)

    def unary(self, operator: Token, operand: Expression) -> Expression:
        return syntax.Unary(_between(operator, operand), operator.value, operand)

    def name(self, token: Token) -> Name:
        return Name(token.span, token.value)

    def number(self, token: Token) -> Expression:
        return syntax.Number(token.span, float(token.value))

    def text(self, token: Token) -> Expression:
        return syntax.Text(token.span, token.value)

    def keyword(self, name: Name, value: Expression) -> Expression:
        return syntax.Keyword(name.span, name.text, value)

    def call(self, name: Name, _: Token, arguments: Any, closer: Token) -> Expression:
        return syntax.Call(_between(name, closer), name.text, *_split(arguments))

    def call_on_loop(self, name: Name, opener: Token, loop: Expression, closer: Token) -> Expression:
        return self.call(name, opener, (loop,), closer)

    def indexed(self, array: Expression, _: Token, *rest: Any) -> Expression:
        return syntax.Indexed(_between(array, rest[-1]), array, rest[:-1])

    def slice(self, start: Any, colon: Token, stop: Any, _: Token | None, step: Any = None) -> Expression:
        return syntax.Slice(_between(start or colon, step or stop or colon), start, stop, step)

    def attribute(self, array: Expression, name: Name) -> Expression:
        if name.text != "T":
            hint = f"only .T may follow a value; a function is called as {name.text}(x)"
            raise name.span.error(f"there is no attribute {name.text}", hint_at(name.span, hint))
        return syntax.Transposed(_between(array, name), array)

    def group(self, opener: Token, inner: Expression, closer: Token) -> Expression:
        return replace(inner, span=_between(opener, closer))

    def tuple_(self, opener: Token, first: Expression, rest: Any, closer: Token) -> Expression:
        return syntax.List(_between(opener, closer), (first, *(rest or ())))

    def list_(self, opener: Token, items: Any, closer: Token) -> Expression:
        return syntax.List(_between(opener, closer), items or ())

    def loop(self, element: Expression, variable: Name, values: Expression) -> Expression:
        return syntax.Comprehension(_between(element, values), element, variable, values)
