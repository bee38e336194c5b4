"""The names of a spec, and the value that each stands for in expressions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ctlc.compiler import arrays
from ctlc.compiler.arrays import Array, Shape
from ctlc.compiler.checker import distributions, shapes
from ctlc.compiler.checker.expressions import Evaluator, check_local_name
from ctlc.compiler.checker.ordering import in_order
from ctlc.compiler.checker.undeclared import check_callable, unknown_name
from ctlc.compiler.checker.usage import OF_STEP, Use, admit
from ctlc.compiler.graph import Buffer, Level, position
from ctlc.compiler.problem import PARTICLE, Draw, Param
from ctlc.dsl import syntax
from ctlc.dsl.errors import Span, suggestion
from ctlc.dsl.syntax import Declaration
from ctlc.stdlib.runtime.errors import SpecError

_RESERVED = {"t": "the time", "dt": "the time step", "inf": "infinity"}


def place_of(earlier: Span, later: Span) -> str:
    return f"line {earlier.line}" if earlier.file == later.file else earlier.place


class Definitions:
    """Gives `evaluator` a value for every declared name. What a state or control does is left to others."""

    def __init__(self, evaluator: Evaluator, statements: Iterable[syntax.Statement]) -> None:
        self.evaluator, self.context = evaluator, evaluator.context
        self.declarations: dict[str, Declaration] = {}
        self.buffers: dict[str, Buffer] = {}
        self.step_draws: list[Draw] = []
        for statement in statements:
            if isinstance(statement, Declaration):
                _declare(self.declarations, statement)
            elif isinstance(statement, syntax.Function):
                _declare(evaluator.functions, statement)
        evaluator.declared.update(self.declarations)
        self._reserve_differentials()

    def of_kind(self, kind: str) -> dict[str, Declaration]:
        return {name: each for name, each in self.declarations.items() if each.kind == kind}

    def lookup(self, name: syntax.Name, kind: str) -> Declaration:
        """The declaration of a name that must be of some kind."""
        found = self.declarations.get(name.text)
        if found is None or found.kind != kind:
            instead = f"; it is declared by `{found.kind}`" if found else ""
            hint = suggestion(name.text, self.of_kind(kind), f"declare it with `{kind} {name.text}`")
            raise name.span.error(f"{name.text} is not a {kind.removesuffix('s')}{instead}", hint)
        return found

    def define_all(self, overrides: Mapping[str, Any]) -> None:
        consts = self.of_kind("const")
        for name in overrides:
            if name not in consts:
                kind = self.declarations[name].kind if name in self.declarations else ""
                known = f"it is declared by `{kind}`" if kind else f"its consts are: {', '.join(consts) or 'none'}"
                raise SpecError(f"the spec has no const {name}\nhint: {suggestion(str(name), consts, known)}")
        for function in self.evaluator.functions.values():
            self._check_function(function)
        everything: dict[str, Declaration | syntax.Function] = dict(self.declarations)
        everything |= {f"{name}()": each for name, each in self.evaluator.functions.items()}
        spans = {name: each.name.span for name, each in everything.items()}
        for name in in_order(spans, {name: list(_uses(each)) for name, each in everything.items()}):
            if name in self.declarations:
                self.context.owner = name
                self._define(self.declarations[name], overrides)

    def sample(
        self, law: distributions.Law, shape: Shape, span: Span, role: tuple[str, str], draws: list[Draw]
    ) -> Array:
        """A value of `shape` drawn from a law. Its standard draws are added to `draws`."""
        shapes.check_fit(law.shape, shape, span, role[1])
        return law.sample(shape, self.context.source(role, draws))

    def _reserve_differentials(self) -> None:
        misuses = self.evaluator.misuses
        misuses["dt"] = ("dt cannot be used here", "it belongs in dx lines; a running cost is a rate, and needs no dt")
        for name, each in self.declarations.items():
            if each.kind not in ("state", "noise"):
                continue
            differential = f"d{name}"
            if differential in self.declarations:
                message = f"{differential} is already the differential of the {each.kind} {name}"
                raise self.declarations[differential].name.span.error(message, "rename one of the two")
            misuses[differential] = (
                f"the differential {differential} cannot be used here",
                "write it in a dx line itself",
            )
            if each.kind == "noise" and not each.is_process:
                misuses[differential] = (
                    f"the noise {name} has no differential",
                    f"it is a fresh draw each step: use {name}",
                )
            elif each.kind == "noise":
                hint = f"use {differential} in a dx line; for its value, add a state B with dB = {differential}"
                if name.startswith("d") and name[1:].isidentifier():
                    hint = f"declare it as `noise {name[1:]}`, whose differential is {name}"
                misuses[name] = (f"the {'jump process' if each.law else 'Brownian motion'} {name} is not a value", hint)

    def _check_function(self, function: syntax.Function) -> None:
        """Finds misspelt names even in a function that is never called."""
        local: set[str] = set()
        for parameter in function.parameters:
            check_local_name(parameter)
            if parameter.text in local:
                raise parameter.span.error(f"there are two parameters named {parameter.text}", "rename one of them")
            local.add(parameter.text)
        for name in syntax.free_names(function.body, frozenset([*local, "None"])):
            if isinstance(name, syntax.Call):
                check_callable(self.evaluator, name, frozenset(local))
            elif name.text not in self.declarations and name.text not in self.evaluator.values:
                raise unknown_name(self.evaluator, name, frozenset(local))

    def _shape(self, declaration: Declaration) -> Shape:
        sizes = []
        for expression in declaration.shape or ():
            sizes.append(self.evaluator.whole(expression, {}, "a size"))
            if sizes[-1] < 1:
                raise expression.span.error(
                    f"a size must be at least 1, not {sizes[-1]}", "a scalar has no size at all"
                )
        shapes.check_size(tuple(sizes), declaration.name.span)
        return tuple(sizes)

    def _buffer(self, declaration: Declaration, shape: Shape, level: Level) -> Buffer:
        name = declaration.name.text
        buffer = self.buffers[name] = Buffer(name, shape, level)
        self.context.roles[buffer] = (declaration.kind, name)
        return buffer

    def _define(self, declaration: Declaration, overrides: Mapping[str, Any]) -> None:
        name, kind, shape = declaration.name.text, declaration.kind, self._shape(declaration)
        values = self.evaluator.values
        if kind == "let":
            assert declaration.value
            values[name] = self.evaluator.value(declaration.value, {})
            for node in values[name].nodes:
                if node.op not in ("const", "load"):
                    self.context.labels.setdefault(node, name)
        elif kind == "const":
            values[name] = self._const(declaration, shape, overrides)
        elif kind == "param":
            value = self._fixed_value(declaration, shape)
            known = self.context.constant(value)
            buffer = self._buffer(declaration, value.shape, Level.FIXED)
            param = Param(buffer, value if known is None else known, declaration.name.span, settable=True)
            values[name] = self.context.add_param(param)
        elif kind == "weights":
            values[name] = arrays.read(
                self._buffer(declaration, (PARTICLE.size, *shape), Level.SHARED), position(PARTICLE)
            )
        elif kind != "noise":
            values[name] = arrays.read(
                self._buffer(declaration, shape, Level.SHARED if kind == "learn" else Level.PATH)
            )
        elif declaration.law and not declaration.is_process:
            law = distributions.law(self.evaluator, declaration.law)
            values[name] = self.sample(law, shape, declaration.law.span, ("noise", name), self.step_draws)
            admit(self.evaluator, values[name], declaration.law, Use("the law of a noise", OF_STEP))
            if law.opaque:  # explain shows a noise with a label by name alone
                self.context.note_origin(values[name], declaration.law.span)
                self.context.labels |= {node: name for node in values[name].nodes if node.args}
        else:
            values.pop(name, None)  # a Brownian motion named pi hides the number too
            self.buffers[name] = Buffer(name, shape, Level.PATH)

    def _fixed_value(self, declaration: Declaration, shape: Shape, given: Array | None = None) -> Array:
        expression = declaration.value
        assert expression
        value = given or self.evaluator.value(expression, {})
        use = Use("a const", ()) if declaration.kind == "const" else Use("a param")
        admit(self.evaluator, value, expression, use)
        return shapes.fit(value, shape, expression.span, declaration.name.text) if declaration.shape else value

    def _const(self, declaration: Declaration, shape: Shape, overrides: Mapping[str, Any]) -> Array:
        name, span = declaration.name.text, declaration.name.span
        given = self.context.numbers(_override(overrides[name], span), span) if name in overrides else None
        value = self._fixed_value(declaration, shape, given)
        known = self.context.constant(value)
        if known is None or np.isnan(known).any():
            raise span.error(
                f"the const {name} is not a number", "look for 0 / 0, or a root or log of a negative value"
            )
        return value if all(node.op == "const" for node in value.nodes) else self.context.numbers(known, span)


def _override(given: Any, span: Span) -> np.ndarray:
    try:
        values = np.asarray(given)
    except ValueError:  # a ragged list
        values = np.asarray(None)
    if values.dtype.kind not in "biuf":
        raise span.error("the value given for this const is not a number", "give a number or an array of numbers")
    shapes.check_size(values.shape, span)
    return values.astype(float)


def _declare(known: dict[str, Any], statement: Declaration | syntax.Function) -> None:
    name = statement.name
    if name.text in _RESERVED:
        raise name.span.error(f"{name.text} is reserved for {_RESERVED[name.text]}", "choose another name")
    earlier = known.setdefault(name.text, statement)
    if earlier is not statement:
        message = f"{name.text} is already declared, on {place_of(earlier.span, name.span)}"
        raise name.span.error(message, "rename or remove one of the two")


def _uses(definition: Declaration | syntax.Function) -> Iterator[str]:
    """The definitions that must come first. A state needs only its shape to stand in expressions."""
    bound: frozenset[str] = frozenset()
    if isinstance(definition, syntax.Function):
        parts: list[syntax.Expression | None] = [definition.body]
        bound = frozenset(parameter.text for parameter in definition.parameters)
    else:
        parts = list(definition.shape or ())
        parts += [] if definition.kind in ("state", "learn") else [definition.value, definition.law]
    for part in filter(None, parts):
        for name in syntax.free_names(part, bound):
            yield name.text if isinstance(name, syntax.Name) else f"{name.function}()"
