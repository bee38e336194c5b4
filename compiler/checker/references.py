"""The reference laws of the weights, or else of the actions."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ctlc.compiler import arrays
from ctlc.compiler.arrays import Array
from ctlc.compiler.checker import distributions, uniform
from ctlc.compiler.checker.arguments import Arguments
from ctlc.compiler.checker.definitions import Definitions, place_of
from ctlc.compiler.checker.usage import Use, admit, value_for
from ctlc.compiler.graph import Node, buffers_read
from ctlc.compiler.operations import total
from ctlc.compiler.problem import ActionReference, Control, Domain, Draw, Problem, Reference
from ctlc.dsl import syntax
from ctlc.dsl.errors import Span, suggestion

_STANDARD = distributions.gaussian(arrays.scalar(0), arrays.scalar(1))


class _Law(NamedTuple):
    """The fields that a `Reference` and an `ActionReference` share."""

    potential: Node | None
    samples: tuple[Array, ...] | None
    draws: tuple[Draw, ...]
    supports: tuple[Domain | None, ...]


def add_references(problem: Problem, definitions: Definitions, lines: Sequence[syntax.Reference]) -> None:
    """One for each line, and the default for whatever no line names."""
    named = _named(problem, definitions, lines)
    weights = {weight.buffer.name: weight for weight in problem.weights}
    controls = {control.buffer.name: control for control in problem.controls if control.policy is None}
    for line in lines:
        names = [name.text for name in line.names]
        if weights:
            law = _written(definitions, line, ())
            problem.references.append(Reference(tuple(weights[name] for name in names), *law, line.span))
        else:
            group = [controls[name] for name in names]
            law = _written(definitions, line, group)
            problem.action_references.append(ActionReference(tuple(each.buffer for each in group), *law, line.span))
    if rest := {name: weight for name, weight in weights.items() if name not in named}:
        span = next(iter(rest.values())).span
        law = _independent(definitions, rest, _STANDARD, None, span)
        problem.references.append(Reference(tuple(rest.values()), *law, span))
    if not weights and (problem.entropy or lines or problem.action_averages):
        problem.action_references += [
            ActionReference((control.buffer,), *_default(definitions, control), control.span)
            for name, control in controls.items()
            if name not in named
        ]


def _named(problem: Problem, definitions: Definitions, lines: Iterable[syntax.Reference]) -> set[str]:
    controls = {control.buffer.name: control for control in problem.controls}
    weights = definitions.of_kind("weights")
    named: dict[str, Span] = {}
    for name in (name for line in lines for name in line.names):
        text, span = name.text, name.span
        if text not in controls and text not in weights:
            hint = suggestion(text, weights or controls, "a reference law is for weights, or else for controls")
            raise span.error(f"{text} is not a weight or a control", hint)
        if text in controls and weights:
            message = f"the control {text} cannot have a reference law in a spec with weights"
            raise span.error(message, "entropy applies to the weights if there are any; name those, or remove them")
        if text in controls and controls[text].policy:
            message = f"the control {text} has a policy, so it has no law of its own"
            raise span.error(message, "remove the policy or this reference")
        if text in named:
            raise span.error(f"{text} already has a reference law, on {place_of(named[text], span)}", "name it once")
        named[text] = span
    return set(named)


def _written(definitions: Definitions, line: syntax.Reference, controls: Sequence[Control]) -> _Law:
    names = [name.text for name in line.names]
    definitions.context.owner = f"{names[0]} reference"
    if isinstance(line.law, syntax.Call) and line.law.function == "gibbs":
        return _gibbs(definitions, names, line.law, controls)
    law = distributions.law(definitions.evaluator, line.law)
    for control in controls:
        if law.potential and control.domain and control.domain.kind == "simplex":
            message = f"{control.buffer.name} lies in the simplex, to which this law gives no weight"
            raise line.law.span.error(message, "write gibbs(U), or remove the line for the uniform law")
    return _independent(definitions, names, law, line.law, line.span)


def _gibbs(definitions: Definitions, names: list[str], call: syntax.Call, controls: Sequence[Control]) -> _Law:
    evaluator, kind = definitions.evaluator, "control" if controls else "weights"
    written = Arguments(evaluator, call, {}, ["U"]).given["U"]
    value = value_for(evaluator, written, Use("a reference law", ("param", kind), per_particle=True))
    buffers = buffers_read(value.nodes)
    if any(buffer in definitions.context.stands_for for buffer in buffers):
        raise written.span.error("U is a function of one action, so it cannot contain avg", "remove the avg")
    read = {buffer.name for buffer in buffers} & definitions.of_kind(kind).keys()
    if others := read - set(names):
        message = f"this law depends on the {kind.removesuffix('s')} {min(others)}, which its line does not name"
        raise written.span.error(message, "name all its variables before the ~")
    if flat := set(names) - read - {control.buffer.name for control in controls if control.domain}:
        message = f"U does not depend on {min(flat)}, so exp(-U) cannot be normalised"
        raise written.span.error(message, "add a term that grows with it, such as its square")
    return _Law(arrays.reduce("sum", value).node, None, (), (None,) * len(names))


def _independent(
    definitions: Definitions,
    names: Iterable[str],
    law: distributions.Law,
    written: syntax.Expression | None,
    span: Span,
) -> _Law:
    """Each variable drawn from `law` by itself."""
    context, evaluator = definitions.context, definitions.evaluator
    draws: list[Draw] = []
    samples, terms, supports = [], [], []
    for name in names:
        context.owner, value = f"{name} reference", evaluator.values[name]
        sample = definitions.sample(law, value.shape, written.span if written else span, ("param", name), draws)
        if written:
            admit(evaluator, sample, written, Use("a reference law"))
        samples.append(sample)
        if law.potential:
            terms.append(arrays.reduce("sum", law.potential(value)).node)
        low, high = (arrays.broadcast(side, value.shape) for side in law.support) if law.support else (None, None)
        supports.append(Domain("box", low, high) if law.support else None)
        context.use(sample.nodes)
    context.use(terms)
    return _Law(total(terms) if law.potential else None, tuple(samples), tuple(draws), tuple(supports))


def _default(definitions: Definitions, control: Control) -> _Law:
    name = control.buffer.name
    if control.domain is None:
        return _independent(definitions, [name], _STANDARD, None, control.span)
    definitions.context.owner = f"{name} reference"
    draws: list[Draw] = []
    source = definitions.context.source(("param", name), draws)
    potential, sample, support = uniform.on(control.domain, arrays.read(control.buffer), source)
    used = buffers_read(sample.nodes)
    return _Law(potential, (sample,), tuple(draw for draw in draws if draw.buffer in used), (support,))
