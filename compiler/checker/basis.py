"""The `basis` lines."""

from __future__ import annotations

from collections.abc import Sequence

from ctlc.compiler import arrays
from ctlc.compiler.checker.expressions import Evaluator
from ctlc.compiler.checker.families import check_count
from ctlc.compiler.checker.usage import Use, value_for
from ctlc.compiler.problem import Basis
from ctlc.dsl import syntax


def basis(evaluator: Evaluator, lines: Sequence[syntax.Basis]) -> Basis | None:
    if not lines:
        return None
    context, values = evaluator.context, []
    context.owner = "basis"
    for line in lines:
        values.append(value_for(evaluator, line.value, Use("a basis", ("param", "state"))))
        check_count(sum(value.size for value in values), line.value.span)
    if not any(kind == "state" for value in values for kind, _ in context.dependencies(value)):
        raise lines[0].value.span.error("this basis depends on no state", "write features such as [x, x^2]")
    vectors = [arrays.flatten([value]) for value in values]
    features = vectors[0]
    if len(vectors) > 1:
        # Joined entry by entry, so that reading one feature does not compute the other lines.
        features = arrays.stack([arrays.scalar(vector.at(n)) for vector in vectors for n in range(vector.size)])
    return Basis(features, tuple(context.polynomials_within(values)), lines[0].span)
