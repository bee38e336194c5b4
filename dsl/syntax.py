"""The syntax tree. Every node knows where it was written."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ctlc.dsl.errors import Span

ADJACENT = " "  # the operator of `0.5 dW`


@dataclass(frozen=True, eq=False)
class _Written:
    span: Span

    def children(self) -> Iterator[Expression]:
        for value in vars(self).values():
            yield from (
                part for part in (value if isinstance(value, tuple) else [value]) if isinstance(part, Expression)
            )


class Expression(_Written):
    pass


@dataclass(frozen=True, eq=False)
class Number(Expression):
    value: float


@dataclass(frozen=True, eq=False)
class Text(Expression):
    value: str


@dataclass(frozen=True, eq=False)
class Name(Expression):
    text: str


@dataclass(frozen=True)
class Operator:
    span: Span
    symbol: str


@dataclass(frozen=True, eq=False)
class Unary(Expression):
    symbol: str
    operand: Expression


@dataclass(frozen=True, eq=False)
class Chain(Expression):
    """Operands joined from the left by operators of one precedence."""

    operands: tuple[Expression, ...]
    operators: tuple[Operator, ...]


@dataclass(frozen=True, eq=False)
class Comparison(Expression):
    """`a < b <= c`, which compares each operand with the next."""

    operands: tuple[Expression, ...]
    operators: tuple[Operator, ...]


@dataclass(frozen=True, eq=False)
class Conditional(Expression):
    chosen: Expression
    test: Expression
    otherwise: Expression


@dataclass(frozen=True, eq=False)
class Keyword(Expression):
    """The argument `name = value`."""

    name: str
    value: Expression


@dataclass(frozen=True, eq=False)
class Call(Expression):
    function: str
    arguments: tuple[Expression, ...]
    keywords: tuple[Keyword, ...]


@dataclass(frozen=True, eq=False)
class Slice(Expression):
    start: Expression | None
    stop: Expression | None
    step: Expression | None


@dataclass(frozen=True, eq=False)
class Indexed(Expression):
    array: Expression
    subscripts: tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class Transposed(Expression):
    array: Expression


@dataclass(frozen=True, eq=False)
class List(Expression):
    items: tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class Comprehension(Expression):
    element: Expression
    variable: Name
    values: Expression


class Statement(_Written):
    """Its span is that of its first word."""


@dataclass(frozen=True, eq=False)
class Declaration(Statement):
    """A named value. `kind` is the statement's word: const, param, let, state, control, noise, learn or weights."""

    kind: str
    name: Name
    shape: tuple[Expression, ...] | None = None
    value: Expression | None = None
    law: Expression | None = None
    domain: Expression | None = None
    correlation: Expression | None = None

    @property
    def is_process(self) -> bool:
        """Whether it is a noise with a differential: a Brownian motion, or jumps."""
        return self.kind == "noise" and (not self.law or (isinstance(self.law, Call) and self.law.function == "jumps"))


@dataclass(frozen=True, eq=False)
class Function(Statement):
    name: Name
    parameters: tuple[Name, ...]
    body: Expression


@dataclass(frozen=True, eq=False)
class Import(Statement):
    name: Name


@dataclass(frozen=True, eq=False)
class Equation(Statement):
    """`kind` is next, report, policy, explore or observe, or "d" for `dx = ...`, whose `name` is then dx."""

    kind: str
    name: Name
    value: Expression


@dataclass(frozen=True, eq=False)
class Cost(Statement):
    word: str  # cost or reward
    when: str  # running, terminal or at
    value: Expression
    times: Expression | None = None


@dataclass(frozen=True, eq=False)
class Constraint(Statement):
    when: str  # running or terminal
    test: Expression


@dataclass(frozen=True, eq=False)
class Basis(Statement):
    value: Expression


@dataclass(frozen=True, eq=False)
class Unknown(Statement):
    name: Name
    law: Expression


@dataclass(frozen=True, eq=False)
class Horizon(Statement):
    length: Expression
    steps: Expression | None
    step: Expression | None


@dataclass(frozen=True, eq=False)
class Discount(Statement):
    kind: str  # rate or factor
    value: Expression


@dataclass(frozen=True, eq=False)
class Entropy(Statement):
    value: Expression


@dataclass(frozen=True, eq=False)
class Reference(Statement):
    names: tuple[Name, ...]
    law: Expression


@dataclass(frozen=True, eq=False)
class Solve(Statement):
    algorithm: Name
    options: tuple[Keyword, ...]


@dataclass(frozen=True, eq=False)
class Stop(Statement):
    test: Expression


def free_names(root: Expression, bound: frozenset[str] = frozenset()) -> Iterator[Name | Call]:
    """The calls in an expression and the names that it does not bind itself, in the order written."""
    stack = [(root, bound)]
    while stack:
        node, local = stack.pop()
        if isinstance(node, Call) or (isinstance(node, Name) and node.text not in local):
            yield node
        if isinstance(node, Comprehension):
            stack += [(node.values, local), (node.element, local | {node.variable.text})]
        else:
            stack += [(child, local) for child in reversed(list(node.children()))]
