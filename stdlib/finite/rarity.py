"""Finds the outcomes that can be the same on thousands of paths and yet differ on the next."""

from __future__ import annotations

from ctlc.compiler import graph
from ctlc.compiler.graph import Node
from ctlc.compiler.problem import Problem
from ctlc.stdlib.finite.closed_loop import downstream
from ctlc.stdlib.finite.constraints import user_means
from ctlc.stdlib.finite.law import dated_cost
from ctlc.stdlib.finite.policies import state_vector

_FLAT_IN_PLACES = ("lt", "le", "min", "max", "greatest", "least", "floor", "floordiv")


def gated_outcomes(problem: Problem) -> list[str]:
    """The outputs of the forward kernel that noise reaches through a test, a bound or a rounding."""
    rules = {state.buffer: state.next.nodes + state.initial.nodes for state in problem.states}
    rules |= {control.buffer: (control.policy or state_vector(problem)).nodes for control in problem.controls}
    rules |= {mean.buffer: mean.value.nodes for mean in user_means(problem)}
    noisy = downstream(rules, [draw.buffer for draw in problem.start_draws + problem.step_draws])

    def has_gate(nodes: list[Node]) -> bool:
        return any(node.op in _FLAT_IN_PLACES for node in graph.dependents(nodes, noisy))

    gated = downstream(rules, [buffer for buffer, nodes in rules.items() if has_gate(nodes)])
    outcomes = {f"report {name}": report.nodes for name, report in problem.reports.items()}
    if problem.cost_spans:
        outcomes["path cost"] = [problem.running, problem.terminal, dated_cost(problem)]
    stop = [problem.stop.test] if problem.stop else []
    return [name for name, nodes in outcomes.items() if has_gate(nodes + stop) or graph.dependents(nodes + stop, gated)]
