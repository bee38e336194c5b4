"""langevin: weights, learn values and the default policy, by mean-field Langevin flow with the adjoint sweep."""

from __future__ import annotations

import itertools
import math
from typing import Any

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array, read, scalar
from ctlc.compiler.derivatives import Gradient
from ctlc.compiler.graph import ZERO, Buffer, Level
from ctlc.compiler.indexing import gather
from ctlc.compiler.problem import PARTICLE, Domain, Draw, Problem, Reference
from ctlc.compiler.program import Function, Kernel, Plan, put
from ctlc.compiler.target import Target
from ctlc.stdlib.finite import closed_loop
from ctlc.stdlib.finite.adjoint import sweep_kernel
from ctlc.stdlib.finite.closed_loop import ClosedLoop
from ctlc.stdlib.finite.constraints import constraint_facts, with_penalties
from ctlc.stdlib.finite.guiding import can_guide, guided_kernel
from ctlc.stdlib.finite.lures import lures, with_lures
from ctlc.stdlib.finite.policies import growing_by_factors, smooth_flag, sources
from ctlc.stdlib.finite.rollout import finite_horizon_objection, forward_kernel, rollout_facts, rollout_functions
from ctlc.stdlib.finite.roughness import Suspects
from ctlc.stdlib.finite.shaking import can_shake, shaking_kernels
from ctlc.stdlib.finite.smoothing import Kinks
from ctlc.stdlib.finite.steadying import with_steadying
from ctlc.stdlib.runtime.langevin import OPTIONS, solve
from ctlc.stdlib.structure.bound import with_bound

__all__ = ["FEATURES", "OPTIONS", "objection", "plan", "solve"]

FEATURES = (*closed_loop.FEATURES, "constraint")


def objection(problem: Problem) -> str | None:
    if not problem.open_choices():
        span = problem.solves[0].span if problem.solves else problem.horizon_span
        return span.describe(
            "langevin has nothing to choose in this problem",
            "declare a control, a learn value or weights, or use solve simulate",
        )
    if problem.entropy_span and not problem.weights:
        return problem.entropy_span.describe(
            "without weights, entropy applies to the actions, and langevin only finds laws of weights",
            "declare weights and use them inside avg(...), or remove this line",
        )
    for reference in problem.references:
        if problem.entropy_span and reference.potential is None:
            return reference.span.describe(
                "entropy needs a reference law with a density", "use one such as normal(0, 1) or gibbs(U)"
            )
    return finite_horizon_objection(problem, "langevin")


def plan(problem: Problem, target: Target) -> Plan:
    problem = with_penalties(problem)
    loop, switchable = ClosedLoop(problem), ClosedLoop(problem, baseline=True)
    suspects = Suspects(switchable)
    switches, kinks = suspects.switches(), Kinks(problem)
    totals = {f"switch {n}": (switch.running, switch.terminal) for n, switch in enumerate(switches)}
    swept = kinks.rounded() if kinks.nodes else problem
    swept = with_lures(swept) if suspects.steers_stop() else swept
    growing = growing_by_factors(problem) if loop.network else []
    shakes, guides = can_shake(loop), can_guide(loop)
    kernels = [
        forward_kernel(switchable, totals | kinks.distances(switchable), halving=True),
        sweep_kernel(loop if swept is problem else ClosedLoop(swept), target.stores_activations),
        *([guided_kernel(loop, target.stores_activations)] if guides else []),
        *(shaking_kernels(loop) if shakes else []),
        *([_noise_kernel()] if problem.entropy else []),
    ]
    references = [function for n, each in enumerate(problem.references) for function in _reference_functions(n, each)]
    facts: dict[str, Any] = {
        **rollout_facts(loop),
        "continuous": problem.continuous,
        "learned": [(each.buffer.name, each.buffer.shape, each.span.located) for each in problem.learned],
        "weights": [(each.buffer.name, each.shape, each.span.located) for each in problem.weights],
        "references": list(map(_reference_facts, problem.references)),
        "network": _network_facts(problem),
        "switches": [(switch.span.located, switch.shared) for switch in switches],
        "constraints": constraint_facts(problem),
        "lures": len(lures(problem)) if suspects.steers_stop() else 0,
        "stops": bool(problem.stop),
        "shakes": shakes,
        "guides": guides,
        "grows by factors": [s.buffer in growing for s in problem.states for _ in range(read(s.buffer).size)],
        "kinks": len(kinks.nodes),
        "grazing": [switch.grazing for switch in switches],
        "roots": [span.located for span in suspects.roots()],
    }
    functions = [*rollout_functions(loop), _settings(loop), *references]
    return with_bound(problem, with_steadying(loop, Plan(kernels, functions, facts)))


def _network_facts(problem: Problem) -> list[dict[str, Any]]:
    """For each control of the default policy, its place among all the actions, and its sources' among the states."""
    facts, position, states = [], 0, [state.buffer for state in problem.states]
    starts = dict(zip(states, itertools.accumulate((read(each).size for each in states), initial=0), strict=False))
    for control in problem.controls:
        size, kind = read(control.buffer).size, control.domain and control.domain.kind
        if control.policy is None:
            place = {"size": size, "position": position, "sources": [starts[s] for s in sources(problem, control)]}
            facts.append({"flag": smooth_flag(control), "ball": kind == "ball", "simplex": kind == "simplex", **place})
        position += size
    return facts


def _noise_kernel() -> Kernel:
    kernel = Kernel("noise", "Four normal draws a path, for the particles' own Brownian motions.")
    draw = Draw(Buffer("particle noise", (4,), Level.PATH), "normal")
    kernel.sample(draw, stream=2**31)
    kernel.do(put(kernel.output("normal draws", (4,)), read(draw.buffer)))
    return kernel


def _box(name: str, shape: arrays.Shape, domain: Domain | None) -> dict[str, Array]:
    ends = (domain.low, domain.high) if domain else (None, None)
    return {
        f"{name} {side}": arrays.broadcast(end or scalar(default), shape)
        for side, end, default in zip(("low", "high"), ends, (-math.inf, math.inf), strict=True)
    }


def _settings(loop: ClosedLoop) -> Function:
    problem = loop.problem
    results = {"entropy": scalar(problem.entropy or ZERO), "discount": scalar(problem.discount)}
    for learned in problem.learned:
        name = learned.buffer.name
        results |= {f"{name} start": learned.initial, **_box(name, learned.buffer.shape, learned.domain)}
    for reference in problem.references:
        for weight, support in zip(reference.weights, reference.supports, strict=True):
            results |= _box(weight.buffer.name, weight.shape, support)
    if loop.network:
        results |= {f"policy offset {side}": end for side, end in loop.network.box().items()}
    return Function("settings", "Where the search starts, and its bounds.", results)


def _reference_facts(reference: Reference) -> dict[str, Any]:
    return {
        "weights": [weight.buffer.name for weight in reference.weights],
        "draws": [(draw.buffer.name, draw.buffer.shape, draw.law) for draw in reference.draws],
        "sampled": reference.samples is not None,
        "place": reference.span.located,
    }


def _reference_functions(number: int, reference: Reference) -> list[Function]:
    functions, buffers = [], [weight.buffer for weight in reference.weights]
    if reference.samples is not None:
        samples = {buffer.name: sample for buffer, sample in zip(buffers, reference.samples, strict=True)}
        functions.append(Function(f"reference {number}", "Weights drawn from their reference law.", samples, True))
    if (potential := reference.potential) is not None:
        values = arrays.build(("particles",), lambda n: gather(potential, {PARTICLE: n}))
        gradient = Gradient(potential if PARTICLE in potential.axes else graph.ZERO, buffers)
        functions += [
            Function(f"potential {number}", "U of each particle.", {"values": values}),
            Function(
                f"potential {number} gradient", "The gradient of U.", {b.name: gradient.array(b) for b in buffers}
            ),
        ]
    return functions
