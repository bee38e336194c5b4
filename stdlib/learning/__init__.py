"""What the algorithms of episodic learning share: which problems suit them, and their plan."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ctlc.compiler import arrays, graph
from ctlc.compiler.problem import Problem
from ctlc.compiler.program import Plan
from ctlc.compiler.target import Target
from ctlc.stdlib.finite.rollout import finite_horizon_objection, rollout_facts
from ctlc.stdlib.learning.convex import ConvexPlanner
from ctlc.stdlib.learning.episodes import Planner, act_kernel, episodes_kernel, forward_kernel
from ctlc.stdlib.learning.logged import logged_kernel
from ctlc.stdlib.learning.minimise import descent_work, searches
from ctlc.stdlib.learning.quadratic import QuadraticPlanner, is_quadratic
from ctlc.stdlib.learning.regression import Regression, regression_objection
from ctlc.stdlib.learning.system import System
from ctlc.stdlib.structure.degrees import excess, has_poles
from ctlc.stdlib.structure.quadratic import LinearQuadratic, is_bounded

FEATURES: tuple[str, ...] = ()
_MOST_FITTED_STATES = 12  # a quadratic in them is fitted at every step


def posterior_objection(problem: Problem) -> str | None:
    """Why the unknowns have no exact posterior."""
    if not problem.unknowns:
        span = problem.solves[0].span if problem.solves else problem.horizon_span
        return span.describe("there is nothing to learn here", "give a param a prior: unknown A ~ normal(0, 1)")
    if trained := [*problem.learned, *problem.weights]:
        span = next(each.span for each in problem.open_choices() if each in trained)
        return span.describe("episodic learning chooses controls, and no learn values or weights", "make this a param")
    return finite_horizon_objection(problem, "episodic learning") or regression_objection(problem)


def planner_objection(problem: Problem) -> str | None:
    """Why no planner finds the best policy for an estimate."""
    if not _has_choice(problem):
        span = problem.unknowns[0].span
        return span.describe("a learner needs a cost and a control to choose", "for the posterior alone, use solve fit")
    if problem.entropy_span:
        hint = "for a law over a few actions, declare `control a[n] in simplex` and add sum(a * log(a)) to the cost"
        return problem.entropy_span.describe("the planner of episodic learning takes no entropy line", hint)
    if {draw.buffer for draw in problem.step_draws} & set(graph.buffers_read([problem.running])):
        return problem.cost_spans[0].describe("the planner takes no noise in the cost", "write its mean instead")
    if is_quadratic(problem):
        return None
    free = [control.buffer for control in problem.controls if control.policy is None]
    for state in problem.states:
        name = state.buffer.name
        if is_bounded(state.domain):
            return state.span.describe(f"the planner takes no bounds on the state {name}", "use a penalty in the cost")
        if chain := excess(state.next.nodes, free, 1):
            span = next((problem.origins[node] for node in chain if node in problem.origins), state.span)
            hint = "let the control be the quantity that enters the drift, with bounds if it saturates"
            return span.describe(f"the planner needs the dynamics of {name} to be linear in the controls", hint)
    if (size := sum(arrays.read(state.buffer).size for state in problem.states)) > _MOST_FITTED_STATES:
        message = f"the planner takes {_MOST_FITTED_STATES} states unless the problem is linear-quadratic, not {size}"
        return problem.states[0].span.describe(message, "use a quadratic cost, a linear drift and no bounds")
    return None


def objection(problem: Problem) -> str | None:
    return posterior_objection(problem) or planner_objection(problem)


def _has_choice(problem: Problem) -> bool:
    return bool(problem.open_choices() and problem.cost_spans)


def plan(problem: Problem, target: Target) -> Plan:
    regression = Regression(problem)
    facts: dict[str, Any] = {
        **regression.facts(),
        "states": [(each.buffer.name, each.buffer.shape, each.span.located) for each in problem.states],
        "controls": [(each.buffer.name, each.buffer.shape, each.span.located) for each in problem.controls],
        "sign": -1 if problem.maximise else 1,
    }
    if reason := planner_objection(problem):
        facts |= {"planner": None, "no planner": _has_choice(problem) and reason}
        return Plan([logged_kernel(regression)], regression.functions(), facts)
    system = System(problem)
    planner: Planner = QuadraticPlanner(system) if is_quadratic(problem) else ConvexPlanner(system)
    kernels = [*planner.kernels(), forward_kernel(system, planner), act_kernel(system, planner)]
    kernels += [episodes_kernel(system, planner, regression), logged_kernel(regression)]
    functions = [*regression.functions(), *planner.functions()]
    if planner.name == "quadratic":
        model = LinearQuadratic(replace(problem, reports={}))
        functions.append(model.start())
        facts |= model.facts()
    written = [control.buffer in problem.exploration for control in system.free]
    facts |= rollout_facts(system.loop) | {
        "planner": planner.name,
        "free actions": system.p,
        "step draws": [(draw.buffer.name, draw.buffer.shape, draw.law) for draw in problem.step_draws],
        "written exploration": "all" if all(written) else "some" if any(written) else "none",
        "one search": searches(system) <= 1 and not any(c.domain and c.domain.radius for c in system.free),
        "continuous": problem.continuous,
    }
    if planner.name == "convex":
        facts["work"] |= {"descents": descent_work(system), "bumps": 15 + 3 * system.d + 4 * system.p}
        facts["poles"] = has_poles([system.loop.running, system.loop.terminal], system.states)
    return Plan(kernels, functions, facts)
