"""riccati: linear-quadratic problems, solved exactly."""

from __future__ import annotations

from dataclasses import replace

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array, read, scalar
from ctlc.compiler.graph import Buffer, Level, Node, integer
from ctlc.compiler.operations import add, apply, real, sub, where
from ctlc.compiler.problem import STEP, Draw, Problem
from ctlc.compiler.program import Plan
from ctlc.compiler.target import Target
from ctlc.stdlib.finite.closed_loop import ClosedLoop
from ctlc.stdlib.finite.policies import split, state_vector
from ctlc.stdlib.finite.rollout import forward_kernel, rollout_facts, rollout_functions
from ctlc.stdlib.runtime.riccati import OPTIONS, solve
from ctlc.stdlib.structure.degrees import meet
from ctlc.stdlib.structure.quadratic import LinearQuadratic, not_quadratic

__all__ = ["FEATURES", "OPTIONS", "objection", "plan", "solve"]

FEATURES: tuple[str, ...] = ()


def objection(problem: Problem) -> str | None:
    if trained := [*problem.learned, *problem.weights]:
        span = next(each.span for each in problem.open_choices() if each in trained)
        return span.describe("riccati chooses controls, and no learn values or weights", "use solve langevin")
    if not (problem.open_choices() and problem.cost_spans and problem.states):
        span = problem.solves[0].span if problem.solves else problem.horizon_span
        return span.describe("riccati has nothing to choose here", "it needs a state, a cost and a free control")
    if fault := not_quadratic(problem):
        other = "policy_iteration" if problem.steps is None else "relaxed" if problem.entropy else "langevin"
        return fault[0].describe(f"riccati needs a linear-quadratic problem, but {fault[1]}", f"use solve {other}")
    if problem.steps is None:
        terms = [(state.next.nodes, state.span) for state in problem.states]
        terms += [(control.policy.nodes, control.span) for control in problem.controls if control.policy]
        terms += [(report.nodes, problem.report_spans[name]) for name, report in problem.reports.items()]
        for nodes, span in [*terms, ([problem.running], problem.cost_spans[0])]:
            if STEP in graph.walk(nodes):
                return span.describe("on an infinite horizon nothing may depend on t", "give a finite horizon")
    for state in problem.states if problem.dt is None else ():
        if state.motion is None:
            return state.span.describe("a noise with a law needs a time step", "write `horizon inf step h`")
    return None


def plan(problem: Problem, target: Target) -> Plan:
    model = LinearQuadratic(problem)
    loop = ClosedLoop(_under_feedback(problem, model.free))
    mean = ClosedLoop(_under_feedback(replace(problem, entropy=None), model.free)) if problem.entropy else loop
    return Plan(
        [forward_kernel(loop)], [*model.functions(), *rollout_functions(mean)], rollout_facts(loop) | model.facts()
    )


def _under_feedback(problem: Problem, free: list[Buffer]) -> Problem:
    """The problem with a Gaussian policy, whose mean is affine in the state, for each free control."""
    states, size = state_vector(problem), sum(read(buffer).size for buffer in free)
    knot = STEP if problem.steps is not None else graph.whole(0)

    def table(name: str, *shape: int) -> Array:
        return read(Buffer(f"feedback {name}", ("knots", *shape), Level.SHARED), knot)

    def idle_or(node: Node) -> Node:
        return where(apply("lt", 0, real(integer("baseline"))), 0, node)

    gap = arrays.elementwise(sub, states, table("centre", states.size))
    mean = arrays.elementwise(add, table("offset", size), arrays.matmul(table("gain", size, states.size), gap))
    if problem.entropy:
        draw = Draw(Buffer("action noise", (size,), Level.PATH), "normal")
        deviation = arrays.matmul(table("spread", size, size), read(draw.buffer))
        if problem.continuous:
            problem = _relaxed(problem, split(deviation, free), draw, table("charge").node)
        else:
            problem = replace(problem, step_draws=[*problem.step_draws, draw])
            mean = arrays.elementwise(add, mean, deviation)
    policies = split(mean.map(idle_or), free)
    return replace(problem, controls=[replace(c, policy=c.policy or policies[c.buffer]) for c in problem.controls])


def _relaxed(problem: Problem, deviations: dict[Buffer, Array], draw: Draw, charge: Node) -> Problem:
    """Continuous time moves by the mean action. Its spread adds `charge` to the cost, and variance to the shock."""
    problem = replace(problem, running=add(problem.running, charge))
    noises = [each.buffer for each in problem.step_draws]
    if not meet([node for state in problem.states for node in state.next.nodes], deviations, noises):
        return problem
    copies = [Draw(replace(d.buffer, name=f"{d.buffer.name} again"), d.law) for d in problem.step_draws]
    fresh = {old: read(new.buffer) for old, new in zip(noises, copies, strict=True)}
    still = {d.buffer: arrays.broadcast(scalar(0.5 * (d.law == "uniform")), d.buffer.shape) for d in problem.step_draws}
    moved = {buffer: arrays.elementwise(add, read(buffer), each) for buffer, each in deviations.items()}

    def widened(following: Array) -> Array:
        corners = [moved | fresh, fresh, moved | still, still]
        found = [arrays.substitute(following, values) for values in corners]
        return arrays.elementwise(lambda x, a, b, c, d: add(x, sub(sub(a, b), sub(c, d))), following, *found)

    states = [replace(state, next=widened(state.next)) for state in problem.states]
    return replace(problem, states=states, step_draws=[*problem.step_draws, *copies, draw])
