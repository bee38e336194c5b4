"""The `stop when` lines."""

from __future__ import annotations

from collections.abc import Sequence

from ctlc.compiler.checker import shapes
from ctlc.compiler.checker.expressions import Evaluator
from ctlc.compiler.checker.usage import Use, admit, value_for
from ctlc.compiler.graph import Buffer, Node, buffers_read, truth, walk
from ctlc.compiler.operations import LOGIC, apply
from ctlc.compiler.problem import Problem, Stop
from ctlc.dsl import syntax
from ctlc.dsl.errors import Span

_USE = Use("a stop test", ("param", "time", "state", "learn", "weights"))


def stop(problem: Problem, evaluator: Evaluator, lines: Sequence[syntax.Stop]) -> Stop | None:
    """A path ends when the test of any line holds."""
    context, test = evaluator.context, truth(False)
    context.owner = "stop"
    noises = {draw.buffer for draw in problem.brownian_draws}
    shaken = {each.buffer for each in problem.states if each.shock and noises & set(buffers_read(each.shock.nodes))}
    for line in lines:
        value, span = value_for(evaluator, line.test, _USE), line.test.span
        if problem.continuous:  # the last step looks ahead to the horizon
            admit(evaluator, value, line.test, _USE, problem.steps)
        if value.size != 1:
            message = f"a stop test must be a single test, but this has {shapes.describe(value.shape)}"
            raise span.error(message, "reduce it before comparing, as in max(x) >= 1 or norm(x) >= 1")
        _require_margins(shapes.as_test(value.nodes[0]), shaken, span)
        test = apply("or", test, shapes.as_test(value.nodes[0]))
    if test is truth(False):
        return None
    lot = None
    if shaken & set(buffers_read([test])):
        lot = context.source(("noise", "stop"), problem.start_draws)("uniform", ()).node
    return Stop(test, lot, lines[0].span)


def _require_margins(test: Node, shaken: set[Buffer], span: Span) -> None:
    """Crossings between grid points are found from how far each comparison is from holding."""

    def is_step(node: Node) -> bool:
        return node.kind != "real" or node.op in ("floor", "floordiv")

    for node in walk([test], lambda each: each.op not in LOGIC):
        if node.op not in LOGIC and shaken & set(buffers_read([node])):
            gradual = {each.data for each in walk(node.args, is_step) if each.op == "load"}
            if node.op not in ("lt", "le") or not gradual & shaken:
                hint = "compare quantities that move gradually, as in max(x) >= 1, and join such tests by and, or, not"
                raise span.error("this test does not say how near a path is to stopping", hint)
