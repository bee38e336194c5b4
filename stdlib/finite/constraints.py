"""Constraints as costs on the law: the terms of an augmented Lagrangian, which vanish while its buffers are zero."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import read
from ctlc.compiler.graph import Buffer, Level, Node
from ctlc.compiler.operations import add, apply, div, mul, where
from ctlc.compiler.problem import DT, STEP, Average, Constraint, Problem


def with_penalties(problem: Problem) -> Problem:
    running, terminal, means = problem.running, problem.terminal, list(problem.expectations)
    for number, constraint in enumerate(problem.constraints):
        name, shape = f"constraint {number}", constraint.value.shape
        means.append(Average(Buffer(name, shape, Level.SHARED), constraint.value, constraint.span))
        multipliers = read(Buffer(f"{name} multipliers", ("points", *shape), Level.SHARED), STEP)
        stiffness = read(Buffer(f"{name} stiffness", shape, Level.SHARED))
        terms = arrays.elementwise(_penalty, read(means[-1].buffer), multipliers, stiffness)
        penalty = mul(-1 if problem.maximise else 1, arrays.reduce("sum", terms).node)
        if constraint.when == "running":
            running, penalty = add(running, penalty), mul(graph.load(DT), penalty)
        if _holds_at_horizon(problem, constraint):
            terminal = add(terminal, penalty)
    return replace(problem, running=running, terminal=terminal, expectations=means)


def user_means(problem: Problem) -> list[Average]:
    """The means but those of penalties, whose tests make no jump and are no part of the value."""
    return [mean for mean in problem.expectations if all(mean.span is not each.span for each in problem.constraints)]


def constraint_facts(problem: Problem) -> list[dict[str, Any]]:
    return [
        {
            "name": f"constraint {number}",
            "shape": constraint.value.shape,
            "running": constraint.when == "running",
            "at horizon": _holds_at_horizon(problem, constraint),
            "place": constraint.span.located,
        }
        for number, constraint in enumerate(problem.constraints)
    ]


def _holds_at_horizon(problem: Problem, constraint: Constraint) -> bool:
    inner = [node for mean in problem.expectations for node in mean.value.nodes if _reads(constraint, mean.buffer)]
    within_step = {each.buffer for each in problem.controls} | {each.buffer for each in problem.step_draws}
    return not within_step & set(graph.buffers_read(constraint.value.nodes + inner))


def _reads(constraint: Constraint, buffer: Buffer) -> bool:
    return buffer in graph.buffers_read(constraint.value.nodes)


def _penalty(excess: Node, multiplier: Node, stiffness: Node) -> Node:
    pull = mul(stiffness, excess)
    slack = where(apply("lt", 0, stiffness), div(mul(multiplier, multiplier), mul(-2, stiffness)), 0)
    return where(apply("lt", 0, add(multiplier, pull)), mul(excess, add(multiplier, div(pull, 2))), slack)
