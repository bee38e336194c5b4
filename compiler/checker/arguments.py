"""Matching the arguments of a call to parameters, and reading them as arrays, sizes or text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ctlc.compiler.arrays import Array
from ctlc.compiler.checker.context import Context
from ctlc.dsl import syntax
from ctlc.dsl.errors import suggestion

if TYPE_CHECKING:
    from ctlc.compiler.checker.expressions import Evaluator, Scope


class Arguments:
    """The arguments of one call, evaluated on demand.

    A parameter is written `x` if it is required, `x?` if it is optional, `x=` if it is optional and can only be
    given by name, and `x...` if it takes one or more arguments.
    """

    def __init__(self, evaluator: Evaluator, call: syntax.Call, scope: Scope, parameters: Sequence[str]) -> None:
        self.evaluator, self.scope = evaluator, scope
        self.context: Context = evaluator.context
        self.function, self.span = call.function, call.span
        usage = f"write {call.function}({', '.join(parameters)})"
        names = [each.rstrip("?=") for each in parameters if not each.endswith("...")]
        positional = [each.rstrip("?") for each in parameters if not each.endswith(("=", "..."))]
        takes_more = any(each.endswith("...") for each in parameters)
        self.given = dict(zip(positional, call.arguments, strict=False))
        self.rest = call.arguments[len(positional) :]
        if self.rest and not takes_more:
            raise self.rest[0].span.error(f"too many arguments for {call.function}", usage)
        for keyword in call.keywords:
            if keyword.name not in names:
                message = f"{call.function} has no argument {keyword.name}"
                raise keyword.span.error(message, suggestion(keyword.name, names, usage))
            if self.given.setdefault(keyword.name, keyword.value) is not keyword.value:
                raise keyword.span.error(f"{keyword.name} is given twice", usage)
        if any(each in names and each not in self.given for each in parameters) or (takes_more and not self.rest):
            raise call.span.error(f"too few arguments for {call.function}", usage)

    def __contains__(self, name: str) -> bool:
        return name in self.given

    def __getitem__(self, name: str) -> Array:
        return self.evaluator.value(self.given[name], self.scope)

    def others(self) -> list[Array]:
        return [self.evaluator.value(each, self.scope) for each in self.rest]

    def whole(self, name: str) -> int:
        return self.evaluator.whole(self.given[name], self.scope, f"this argument of {self.function}")

    def sizes(self) -> list[int]:
        """A shape, written as separate arguments or as one list."""
        listed = self.rest[0].items if len(self.rest) == 1 and isinstance(self.rest[0], syntax.List) else self.rest
        return [self.evaluator.whole(each, self.scope, "a size") for each in listed]

    def text(self, name: str) -> str:
        argument = self.given[name]
        if not isinstance(argument, syntax.Text):
            raise argument.span.error(f"the {name} must be text", 'put it in quotes, as in csv("prices.csv", "strike")')
        return argument.value

    def dims(self, array: Array) -> list[int]:
        """The dimensions that `axis` selects: all of them if it is absent."""
        count = len(array.shape)
        if "axis" not in self:
            return list(range(count))
        axis = self.whole("axis")
        if not -count <= axis < count:
            hint = f"axes run from 0 to {count - 1}" if count else "a scalar has none"
            raise self.given["axis"].span.error(f"the array has no axis {axis}", hint)
        return [axis % count]
