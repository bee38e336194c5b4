"""filter: the law of the states given their observations, by the feedback particle filter."""

from __future__ import annotations

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array, read
from ctlc.compiler.checker.linearity import Form, Linearity
from ctlc.compiler.graph import Buffer, Level, Node
from ctlc.compiler.problem import STEP, Problem
from ctlc.compiler.program import Function, Plan
from ctlc.compiler.target import Target
from ctlc.stdlib.finite.closed_loop import ClosedLoop
from ctlc.stdlib.finite.galerkin import GalerkinParticles
from ctlc.stdlib.finite.policies import split
from ctlc.stdlib.finite.rollout import finite_horizon_objection, rollout_facts
from ctlc.stdlib.runtime.filter import OPTIONS, solve
from ctlc.stdlib.runtime.filter.gain import GRIDS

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
    particles = GalerkinParticles(loop)
    shock = particles.joined(each.motion.shock for each in problem.observations)
    sensor_draws = [draw.buffer for draw in problem.step_draws if graph.dependents(shock.nodes, [draw.buffer])]
    noise = read(Buffer("all draws", (sum(read(buffer).size for buffer in sensor_draws),), Level.PATH))
    reports = {name: particles.of_vector(loop.at_horizon(each)) for name, each in problem.reports.items()}
    results = {
        "sensor": ("The drift of all observations.", {"sensor": particles.sensor}),
        "shock": (
            "The noise of all observations, given its draws.",
            {"shock": arrays.substitute(shock, split(noise, sensor_draws))},
        ),
        "reports": ("The reports at the horizon.", reports),
    }
    functions = [Function(name, *each, per_path=True) for name, each in results.items()]
    linear = _is_linear_gaussian(problem, [particles.initial, particles.following, particles.sensor], particles.states)
    kernels = [particles.truth_kernel(), particles.constant_kernel(), particles.weighted_kernel()]
    if not linear and particles.size in GRIDS:
        kernels.append(particles.galerkin_kernel())
        functions.append(particles.features_function())
    facts = {key: value for key, value in rollout_facts(loop).items() if key in ("states", "reports")}
    facts |= {
        "observations": [(each.name, each.motion.drift.shape, each.span.located) for each in problem.observations],
        "size": particles.size,
        "sensor draws": noise.size,
        "sensor noise varies": STEP in graph.walk(shock.nodes),
        "linear": linear,
        "basis": problem.basis.span.located[0] if problem.basis else None,
    }
    return Plan(kernels, functions, facts)


class _Affinity(Linearity):
    def _form(self, node: Node) -> Form:
        form = super()._form(node)
        return Form.LINEAR if form is Form.MIXED else form


def _is_linear_gaussian(problem: Problem, values: list[Array], states: Buffer) -> bool:
    draws = problem.start_draws + problem.step_draws
    nodes = [node for value in values for node in value.nodes]
    if graph.dependents(nodes, [draw.buffer for draw in draws if draw.law != "normal"]):
        return False
    affinity = _Affinity([states, *(draw.buffer for draw in draws)])
    return all(form in (Form.ZERO, Form.PLAIN, Form.LINEAR) for value in values for form in affinity.forms(value))
