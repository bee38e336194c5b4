"""The `constraint` lines."""

from __future__ import annotations

from collections.abc import Iterator

from ctlc.compiler.checker import shapes
from ctlc.compiler.checker.expressions import Evaluator
from ctlc.compiler.checker.usage import OF_OUTCOME, OF_STEP, Use, value_for
from ctlc.compiler.graph import Level
from ctlc.compiler.operations import sub
from ctlc.compiler.problem import Constraint, Problem
from ctlc.dsl import syntax


def constraints(problem: Problem, evaluator: Evaluator, line: syntax.Constraint) -> Iterator[Constraint]:
    """One for each comparison of the line, so two for `low <= x <= high`."""
    test, terminal = line.test, line.when == "terminal"
    if not isinstance(test, syntax.Comparison):
        hint = f"write `constraint {line.when} A <= B`, a line for each; to limit a probability, (x > 1) <= 0.05"
        raise test.span.error("a constraint compares two values", hint)
    if terminal and problem.steps is None:
        raise line.span.error("an infinite horizon has no terminal constraint", "remove it, or give a finite horizon")
    what = evaluator.context.owner = f"a {line.when} constraint"
    use, step = (Use(what, OF_OUTCOME), problem.steps) if terminal else (Use(what, (*OF_STEP, "distance")), None)
    sides = [value_for(evaluator, operand, use, step=step) for operand in test.operands]
    for operator, left, right in zip(test.operators, sides, sides[1:], strict=False):
        if operator.symbol in ("==", "!="):
            raise operator.span.error(f"a constraint cannot use {operator.symbol}", "write <= or >=, or B <= A <= B")
        value = shapes.combine(operator.span, sub, *((left, right) if "<" in operator.symbol else (right, left)))
        if all(node.level <= Level.FIXED for node in value.nodes):
            raise operator.span.error("nothing can change either side of this constraint", "use a state or a control")
        yield Constraint(value, "terminal" if terminal else "running", line.span)
