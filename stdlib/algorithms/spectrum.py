"""spectrum: the leading eigenvalues and eigenfunctions of the generator, by Galerkin's method on a basis."""

from __future__ import annotations

from dataclasses import replace

from ctlc.compiler import arrays
from ctlc.compiler.arrays import read
from ctlc.compiler.graph import Buffer, Level
from ctlc.compiler.monomials import monomials
from ctlc.compiler.problem import Basis, Problem
from ctlc.compiler.program import Function, Plan
from ctlc.compiler.tangents import Tangent
from ctlc.compiler.target import Target
from ctlc.stdlib.endless.features import Features, basis_objection
from ctlc.stdlib.endless.stationary import Chain, advance_kernel, stationary_objection
from ctlc.stdlib.finite.policies import state_vector
from ctlc.stdlib.runtime.spectrum import OPTIONS, solve

__all__ = ["FEATURES", "OPTIONS", "objection", "plan", "solve"]

FEATURES: tuple[str, ...] = ()
_HIGHEST_DEGREES = {1: 16, 2: 10, 3: 6, 4: 4, 5: 4, 6: 3, 7: 3}  # by the number of states, and 2 for more


def objection(problem: Problem) -> str | None:
    if reason := stationary_objection(problem, "spectrum") or basis_objection(problem, "spectrum"):
        return reason
    if problem.dt is None and not _is_diffusion(problem):
        message = "with bounds on a state, spectrum needs a time step"
        return problem.horizon_span.describe(message, "write `horizon inf step h`")
    return None


def plan(problem: Problem, target: Target) -> Plan:
    chain, states = Chain(problem), state_vector(problem)
    degree = _HIGHEST_DEGREES.get(chain.size, 2)
    polynomial = Basis(monomials(states, degree), ((0, states, degree),), problem.horizon_span)
    features = Features(replace(problem, basis=problem.basis or polynomial), chain.x)
    functions = chain.functions() + features.functions()
    if _is_diffusion(problem):
        functions += _generator(chain, features)
    facts = {"basis written": problem.basis is not None, "diffusion": _is_diffusion(problem)}
    return Plan([advance_kernel(chain)], functions, chain.facts() | features.facts() | facts)


def _is_diffusion(problem: Problem) -> bool:
    return all(state.motion and not state.domain for state in problem.states)


def _generator(chain: Chain, features: Features) -> list[Function]:
    """The generator is the first function, plus half the second summed over the columns of the diffusion matrix."""
    motions = [state.motion for state in chain.problem.states if state.motion]
    drift = arrays.flatten(chain.closed(motion.drift) for motion in motions)
    shock = arrays.flatten(chain.closed(motion.shock) for motion in motions)
    column = {chain.x: read(Buffer("diffusion column", (chain.size,), Level.PATH))}
    results = {
        "drift term": ("The features' derivative along the drift.", Tangent({chain.x: drift}).array(features.values)),
        "curvature": (
            "The features' second derivative along a vector.",
            Tangent(column).array(Tangent(column).array(features.values)),
        ),
        "shock": ("The diffusion matrix times the step's draws.", shock),
    }
    return [Function(name, summary, {"values": values}, per_path=True) for name, (summary, values) in results.items()]
