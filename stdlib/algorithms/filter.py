"""filter: the law of the states given their observations, by the feedback particle filter."""

from __future__ import annotations

from collections.abc import Iterable

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array, read
from ctlc.compiler.checker import domains
from ctlc.compiler.checker.linearity import Form, Linearity
from ctlc.compiler.graph import Buffer, Level, Node
from ctlc.compiler.problem import Draw, Problem
from ctlc.compiler.program import Function, Kernel, Plan, put
from ctlc.compiler.target import Target
from ctlc.stdlib.finite.closed_loop import ClosedLoop
from ctlc.stdlib.finite.policies import split, state_vector
from ctlc.stdlib.finite.rollout import finite_horizon_objection, rollout_facts
from ctlc.stdlib.runtime.filter import OPTIONS, solve

__all__ = ["FEATURES", "OPTIONS", "objection", "plan", "solve"]

FEATURES: tuple[str, ...] = ()


def objection(problem: Problem) -> str | None:
    if not problem.observations:
        hint = "add a line such as `observe dZ = x dt + 0.5 dV`"
        return problem.states[0].span.describe("filter needs an observation of the states", hint)
    if open_choices := problem.open_choices():
        message = f"filter has no value for {open_choices[0].buffer.name}, which is still to be chosen"
        return open_choices[0].span.describe(message, "fix it with a policy line or a param")
    for each in problem.observations:
        if graph.dependents(each.motion.shock.nodes, [state.buffer for state in problem.states]):
            hint = "its size would give the state away at once; use a size in params and t"
            return each.span.describe(f"the noise of the observation {each.name} depends on a state", hint)
    return finite_horizon_objection(problem, "filter")


def plan(problem: Problem, target: Target) -> Plan:
    loop = ClosedLoop(problem)
    vector = read(Buffer("all states", (state_vector(problem).size,), Level.PATH))
    pieces = split(vector, list(loop.next))

    def joined(values: Iterable[Array]) -> Array:
        return arrays.substitute(arrays.flatten(values), pieces)

    sensor = joined(each.motion.drift for each in problem.observations)
    shock = joined(each.motion.shock for each in problem.observations)
    sensor_draws = [draw for draw in problem.step_draws if graph.dependents(shock.nodes, [draw.buffer])]
    noise = read(Buffer("all draws", (sum(read(draw.buffer).size for draw in sensor_draws),), Level.PATH))
    initial, following = joined(loop.initial.values()), joined(loop.next.values())
    bounded = joined(domains.project(read(state.buffer), state.domain) for state in problem.states)
    reports = {name: arrays.substitute(loop.at_horizon(each), pieces) for name, each in problem.reports.items()}
    results = {
        "sensor": ("The drift of all observations.", {"sensor": sensor}),
        "shock": (
            "The noise of all observations, given its draws.",
            {"shock": arrays.substitute(shock, split(noise, [draw.buffer for draw in sensor_draws]))},
        ),
        "bounded": ("The nearest states within their bounds.", {"states": bounded}),
        "reports": ("The reports at the horizon.", reports),
    }
    facts = {key: value for key, value in rollout_facts(loop).items() if key in ("states", "reports")}
    facts |= {
        "observations": [(each.name, each.motion.drift.shape, each.span.located) for each in problem.observations],
        "size": vector.size,
        "sensor draws": noise.size,
        "linear": _is_linear_gaussian(problem, [initial, following, sensor], vector),
        "basis": problem.basis.span.located[0] if problem.basis else None,
    }
    kernels = [
        _kernel("start", "Draws the initial states.", problem.start_draws, initial),
        _kernel("advance", "Moves the states by one step.", problem.step_draws, following),
    ]
    return Plan(kernels, [Function(name, *each, per_path=True) for name, each in results.items()], facts)


def _kernel(name: str, summary: str, draws: list[Draw], states: Array) -> Kernel:
    kernel = Kernel(name, summary)
    for stream, draw in enumerate(draws):
        if graph.dependents(states.nodes, [draw.buffer]):
            kernel.sample(draw, stream)
    kernel.do(put(kernel.output("new states", states.shape), states))
    return kernel


class _Affinity(Linearity):
    def _form(self, node: Node) -> Form:
        form = super()._form(node)
        return Form.LINEAR if form is Form.MIXED else form


def _is_linear_gaussian(problem: Problem, values: list[Array], vector: Array) -> bool:
    draws = problem.start_draws + problem.step_draws
    nodes = [node for value in values for node in value.nodes]
    if graph.dependents(nodes, [draw.buffer for draw in draws if draw.law != "normal"]):
        return False
    affinity = _Affinity([*graph.buffers_read(vector.nodes), *(draw.buffer for draw in draws)])
    return all(form in (Form.ZERO, Form.PLAIN, Form.LINEAR) for value in values for form in affinity.forms(value))
