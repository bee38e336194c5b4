"""relaxed: a law over actions for each path and time, by Langevin flow coupled to the adjoint BSDE."""

from __future__ import annotations

from dataclasses import replace

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import scalar
from ctlc.compiler.problem import Problem
from ctlc.compiler.program import Plan
from ctlc.compiler.target import Target
from ctlc.stdlib.decision import DecidingPlan
from ctlc.stdlib.finite.closed_loop import ClosedLoop
from ctlc.stdlib.finite.rollout import finite_horizon_objection, forward_kernel, rollout_facts
from ctlc.stdlib.relaxed.actions import coordinate_count
from ctlc.stdlib.relaxed.functions import host_facts, host_functions
from ctlc.stdlib.relaxed.hamiltonian import Hamiltonian, at_one_action
from ctlc.stdlib.relaxed.kernels import detail_rows, end_kernel, start_kernel, step_kernel
from ctlc.stdlib.relaxed.moments import MOST_DENSE_STATES, moments_kernel, noisy_states
from ctlc.stdlib.relaxed.quick import convexity, quick_kernel
from ctlc.stdlib.relaxed.statistics import Tangled
from ctlc.stdlib.runtime.relaxed import OPTIONS, solve
from ctlc.stdlib.structure.degrees import meet

__all__ = ["FEATURES", "OPTIONS", "objection", "plan", "solve"]

FEATURES = ("avg over controls",)


def objection(problem: Problem) -> str | None:
    span = problem.solves[0].span if problem.solves else problem.horizon_span
    if trained := [each.span for each in problem.learned] + [each.span for each in problem.weights]:
        return trained[0].describe(
            "relaxed finds laws of actions, and no learn values or weights", "use solve langevin"
        )
    if not (problem.open_choices() and problem.cost_spans and problem.states):
        return span.describe("relaxed has nothing to choose here", "it needs a state, a cost and a free control")
    if not problem.action_references:
        return span.describe("relaxed needs an entropy line", "add one, such as `entropy 0.1`, or use solve langevin")
    return finite_horizon_objection(problem, "relaxed") or _law_objection(problem) or _step_objection(problem)


def _law_objection(problem: Problem) -> str | None:
    controls = {control.buffer: control for control in problem.controls}
    for law in problem.action_references:
        if law.potential is None:
            hint = (
                "use one such as normal(0, 1) or gibbs(U); for a choice among a few actions, a control in the simplex"
            )
            return law.span.describe("relaxed needs a reference law with a density", hint)
        for buffer, support in zip(law.controls, law.supports, strict=True):
            domain = controls[buffer].domain
            if domain and support and domain.kind != support.kind:
                return law.span.describe("this law has bounds of another kind than its control", "write gibbs(U)")
            if not coordinate_count(buffer, domain):
                return controls[buffer].span.describe("a simplex of one entry leaves no choice", "make it a param")
    return None


def _step_objection(problem: Problem) -> str | None:
    if not problem.continuous:
        hint = "an action is drawn at each step, so write the term without avg"
        message = "avg over controls needs continuous time"
        return problem.action_averages[0].span.describe(message, hint) if problem.action_averages else None
    noises = [draw.buffer for draw in problem.step_draws]
    others = [each.buffer for group in (problem.states, problem.controls, problem.action_averages) for each in group]
    for state in problem.states:
        if state.motion is None and meet(state.next.nodes, others, noises):
            message = (
                f"in continuous time relaxed needs the noise of {state.buffer.name} to be a diffusion, or additive"
            )
            return state.span.describe(message, "write a dx line in dt and dW, or use discrete time")
    if graph.dependents([problem.running, *(n for each in problem.action_averages for n in each.value.nodes)], noises):
        message = "in continuous time relaxed needs a running cost and averages that read no noise"
        return problem.cost_spans[0].describe(message, "write the term's mean instead")
    return None


def plan(problem: Problem, target: Target) -> Plan:
    try:
        model = Hamiltonian(problem)
    except Tangled as tangled:
        span = problem.origins.get(tangled.args[0], problem.features["avg over controls"])
        hint = "only sums, products and whole powers may join them, as in avg((u - avg(u))^2)"
        raise span.error("this mixes a control with an avg over controls", hint) from None
    idle = ClosedLoop(_idle(problem))
    kernels = [start_kernel(problem), step_kernel(model), end_kernel(problem), moments_kernel(model)]
    noisy, quick = noisy_states(model), quick_kernel(model)
    facts = {
        **rollout_facts(idle),
        **host_facts(model),
        **{
            name: getattr(model, name)
            for name in ("separable", "gaussian", "warps", "grows", "proportional", "steered")
        },
        "may warp": model.may_warp,
        "quick": quick is not None,
        "continuous": problem.continuous,
        "random": bool(problem.start_draws or problem.step_draws),
        "summed shocks": model.summed_shocks,
        "bounded states": any(state.domain for state in problem.states),
        "coordinates": model.chart.size,
        "dense fit": model.value.size <= MOST_DENSE_STATES,
        "noisy states": None if noisy is None else len(noisy),
        "details": detail_rows(model),
        "basis": problem.basis and (problem.basis.features.size, problem.basis.span.located),
    }
    functions = host_functions(model, [control.buffer for control in problem.controls])
    functions += [convexity(model)] if quick else []
    return DecidingPlan([*kernels, forward_kernel(idle)], functions, facts, [quick] if quick else [])


def _idle(problem: Problem) -> Problem:
    """The problem under the feasible action nearest zero."""
    return replace(
        problem,
        controls=[replace(c, policy=c.policy or arrays.broadcast(scalar(0), c.buffer.shape)) for c in problem.controls],
        states=[replace(state, next=at_one_action(problem, state.next)) for state in problem.states],
        running=at_one_action(problem, scalar(problem.running)).node,
    )
