"""What the value of a statement may depend on, and the indices that must be in range where it is used."""

from __future__ import annotations

from dataclasses import dataclass

from ctlc.compiler import arrays, indexing
from ctlc.compiler.arrays import Array
from ctlc.compiler.checker import shapes
from ctlc.compiler.checker.context import Context, Guard, is_per_particle
from ctlc.compiler.checker.expressions import Evaluator, Scope
from ctlc.compiler.graph import Node
from ctlc.compiler.operations import real
from ctlc.compiler.problem import STEP
from ctlc.dsl import syntax
from ctlc.dsl.errors import Span

# The kinds of things that change from run to run, as messages name them.
_KINDS = {
    "param": "params",
    "time": "t",
    "state": "states",
    "control": "controls",
    "learn": "learn values",
    "weights": "weights",
    "noise": "noise",
    "expectation": "E(...)",
    "distance": "energy_distance, mmd",
}
_OF_LAW = ("expectation", "distance")


@dataclass(frozen=True)
class Use:
    """A place where a value stands, and the kinds of things that it may depend on."""

    what: str
    kinds: tuple[str, ...] = ("param",)
    per_particle: bool = False


OF_STATE = ("param", "time", "state", "learn", "weights", "expectation")
OF_OUTCOME = (*OF_STATE, "distance")
OF_STEP = (*OF_STATE, "control", "noise")


def at_step(array: Array, step: Node) -> Array:
    """`array` at a step whose number is given as a real."""
    return array.map(indexing.rewrite(array.nodes, lambda old, _: step if old is real(STEP) else None).__getitem__)


def value_for(
    evaluator: Evaluator, expression: syntax.Expression, use: Use, scope: Scope | None = None, step: Node | None = None
) -> Array:
    """The value of an expression that goes into the problem. `step` is given if it is used at only that step."""
    value = evaluator.value(expression, scope or {})
    admit(evaluator, value, expression, use, step)
    evaluator.context.use(value.nodes)
    return value


def scalar_for(evaluator: Evaluator, expression: syntax.Expression, use: Use, step: Node | None = None) -> Node:
    return shapes.single(value_for(evaluator, expression, use, step=step), expression.span, use.what)


def admit(
    evaluator: Evaluator, value: Array, expression: syntax.Expression, use: Use, step: Node | None = None
) -> None:
    """Refuses a value that does not suit its use, and demands that its indices be in range."""
    context = evaluator.context
    if not value.size:
        raise expression.span.error(f"{use.what} cannot be an empty array", "check the bounds of its slice or range")
    for kind, name in context.dependencies(value):
        if kind not in use.kinds:
            subject = name if kind in _OF_LAW else f"the {kind.replace('learn', 'learn value')} {name}"
            allowed = ", ".join(["consts", *(_KINDS[each] for each in use.kinds)])
            span = _culprit(evaluator, expression, (kind, name))
            raise span.error(f"{use.what} cannot depend on {subject}", f"it may use {allowed}")
    if not use.per_particle and is_per_particle(value):
        span = _loose_weight(evaluator, expression) or expression.span
        raise span.error("weights appear only inside avg(...)", "wrap the part that has them: avg(c * tanh(w * x + b))")
    for guard in _unconditional_guards(context, value):
        holds = arrays.scalar(shapes.as_number(guard.valid))
        hint = "guard it with a test, as in x[i + 1] if i < n - 1 else 0"
        context.require(holds if step is None else at_step(holds, step), guard.message, guard.span, hint)


def _culprit(evaluator: Evaluator, expression: syntax.Expression, dependency: tuple[str, str]) -> Span:
    """The name through which a dependency enters an expression."""
    for name in syntax.free_names(expression):
        value = evaluator.values.get(name.text) if isinstance(name, syntax.Name) else None
        if value and dependency in evaluator.context.dependencies(value):
            return name.span
        if isinstance(name, syntax.Call) and dependency[0] in _OF_LAW and name.function == dependency[1].split("(")[0]:
            return name.span
    return expression.span


def _loose_weight(evaluator: Evaluator, expression: syntax.Expression) -> Span | None:
    if isinstance(expression, syntax.Name):
        value = evaluator.values.get(expression.text)
        return expression.span if value and is_per_particle(value) else None
    if isinstance(expression, syntax.Call) and expression.function == "avg":
        return None
    return next(filter(None, (_loose_weight(evaluator, child) for child in expression.children())), None)


def _unconditional_guards(context: Context, value: Array) -> list[Guard]:
    """The guards of the elements that are read whatever any test says."""
    guards, seen, stack = [], set(), value.nodes if context.guards else []
    while stack:
        node = stack.pop()
        if node in seen:
            continue
        seen.add(node)
        if node in context.guards:
            guards.append(context.guards[node])
        if node.op == "load":
            stack += context.stands_for.get(node.data, ())
        stack += node.args[:1] if node.op in ("where", "and", "or") and node not in context.guards else node.args
    return guards
