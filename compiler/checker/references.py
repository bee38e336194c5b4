"""The reference laws of the weights."""

from __future__ import annotations

from collections.abc import Iterable

from ctlc.compiler import arrays
from ctlc.compiler.checker import distributions
from ctlc.compiler.checker.arguments import Arguments, unsupported
from ctlc.compiler.checker.definitions import Definitions, place_of
from ctlc.compiler.checker.usage import Use, admit, value_for
from ctlc.compiler.graph import buffers_read
from ctlc.compiler.operations import total
from ctlc.compiler.problem import Domain, Draw, Reference, Weight
from ctlc.dsl import syntax
from ctlc.dsl.errors import Span


def references(definitions: Definitions, lines: Iterable[syntax.Reference], weights: list[Weight]) -> list[Reference]:
    """One for each line, and the standard normal for the weights that no line names."""
    by_name = {weight.buffer.name: weight for weight in weights}
    named: dict[str, Span] = {}
    found = []
    for line in lines:
        for name in line.names:
            if name.text in definitions.of_kind("control"):
                raise unsupported(name.span, "a reference law for a control")
            definitions.lookup(name, "weights")
            if name.text in named:
                message = f"{name.text} already has a reference law, on {place_of(named[name.text], name.span)}"
                raise name.span.error(message, "name each weight once")
            named[name.text] = name.span
        group = tuple(by_name[name.text] for name in line.names)
        definitions.context.owner = f"{line.names[0].text} reference"
        if isinstance(line.law, syntax.Call) and line.law.function == "gibbs":
            found.append(_gibbs(definitions, group, line.law, line.span))
        else:
            law = distributions.law(definitions.evaluator, line.law)
            found.append(_independent(definitions, group, law, line.law, line.span))
    if rest := tuple(weight for name, weight in by_name.items() if name not in named):
        standard = distributions.gaussian(arrays.scalar(0), arrays.scalar(1))
        found.append(_independent(definitions, rest, standard, None, rest[0].span))
    return found


def _gibbs(definitions: Definitions, weights: tuple[Weight, ...], call: syntax.Call, span: Span) -> Reference:
    evaluator = definitions.evaluator
    written = Arguments(evaluator, call, {}, ["U"]).given["U"]
    value = value_for(evaluator, written, Use("a reference law", ("param", "weights"), per_particle=True))
    read = {buffer.name for buffer in buffers_read(value.nodes)} & definitions.of_kind("weights").keys()
    own = {weight.buffer.name for weight in weights}
    if read - own:
        message = f"this law depends on the weight {min(read - own)}, which its line does not name"
        raise written.span.error(message, "name all its weights before the ~")
    if own - read:
        message = f"U does not depend on {min(own - read)}, so exp(-U) cannot be normalised"
        raise written.span.error(message, "add a term that grows with it, such as its square")
    return Reference(weights, arrays.reduce("sum", value).node, None, (), (None,) * len(weights), span)


def _independent(
    definitions: Definitions,
    weights: tuple[Weight, ...],
    law: distributions.Law,
    written: syntax.Expression | None,
    span: Span,
) -> Reference:
    """Each weight drawn from `law` by itself."""
    context, evaluator = definitions.context, definitions.evaluator
    draws: list[Draw] = []
    samples, terms, supports = [], [], []
    for weight in weights:
        name = weight.buffer.name
        context.owner = f"{name} reference"
        sample = definitions.sample(law, weight.shape, written.span if written else span, ("param", name), draws)
        if written:
            admit(evaluator, sample, written, Use("a reference law"))
        samples.append(sample)
        if law.potential:
            terms.append(arrays.reduce("sum", law.potential(evaluator.values[name])).node)
        low, high = (arrays.broadcast(side, weight.shape) for side in law.support) if law.support else (None, None)
        supports.append(Domain("box", low, high) if law.support else None)
        context.use(sample.nodes)
    context.use(terms)
    potential = total(terms) if law.potential else None
    return Reference(weights, potential, tuple(samples), tuple(draws), tuple(supports), span)
