"""spectrum: the leading eigenvalues and eigenfunctions of the generator, by Galerkin's method on a basis."""

from __future__ import annotations

from dataclasses import replace

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import read, scalar
from ctlc.compiler.graph import Buffer, Level
from ctlc.compiler.monomials import monomials
from ctlc.compiler.operations import div, mul, sub
from ctlc.compiler.problem import DT, Basis, Problem
from ctlc.compiler.program import Kernel, Plan, put
from ctlc.compiler.tangents import Tangent, unit_vector
from ctlc.compiler.target import Target
from ctlc.stdlib.endless.blocks import counted, increased, mirrored, outer, whiten, zeroed
from ctlc.stdlib.endless.features import Features, basis_objection
from ctlc.stdlib.endless.stationary import Chain, advance_kernel, stationary_objection
from ctlc.stdlib.finite.policies import split, state_vector
from ctlc.stdlib.runtime.spectrum import OPTIONS, solve

__all__ = ["FEATURES", "OPTIONS", "objection", "plan", "solve"]

FEATURES: tuple[str, ...] = ()
_HIGHEST_DEGREES = {1: 16, 2: 10, 3: 6, 4: 4, 5: 4, 6: 3, 7: 3}  # by the number of states, and 2 for more
_MOST_UNROLLED_CURVATURES = 200  # features times columns of the diffusion matrix
_LOOK = graph.integer("look")


def objection(problem: Problem) -> str | None:
    if reason := stationary_objection(problem, "spectrum") or basis_objection(problem, "spectrum"):
        return reason
    if problem.dt is None and not _is_diffusion(problem):
        message = "with bounds on a state, spectrum needs a time step"
        return problem.horizon_span.describe(
            message, "write `horizon inf step h`, or drop bounds that the diffusion never reaches"
        )
    return None


def plan(problem: Problem, target: Target) -> Plan:
    chain, states = Chain(problem), state_vector(problem)
    degree = _HIGHEST_DEGREES.get(chain.size, 2)
    polynomial = Basis(monomials(states, degree), ((0, states, degree),), problem.horizon_span)
    features = Features(replace(problem, basis=problem.basis or polynomial), chain.x)
    facts = {"basis written": problem.basis is not None, "diffusion": _is_diffusion(problem)}
    kernels = [advance_kernel(chain), _projection_kernel(chain, features)]
    return Plan(kernels, chain.functions() + features.functions(), chain.facts() | features.facts() | facts)


def _is_diffusion(problem: Problem) -> bool:
    return all(state.motion and not state.domain for state in problem.states)


def _projection_kernel(chain: Chain, features: Features) -> Kernel:
    """With f the centred features, it sums f' and (L f)' times a column of 1 and f, over each path's "samples"."""
    kernel, count = Kernel("project", "Sums the generator's matrices over states."), features.count
    sums = [kernel.sum(name, (1 + count, count)) for name in ("gram", "moved")]
    values, changes, tests = (Buffer(name, (count,), Level.PATH) for name in ("features", "changes", "test functions"))
    with kernel.loop(_LOOK, graph.integer("looks")):
        kernel.do(put(chain.x, read(Buffer("samples", ("looks", chain.size), Level.PATH), _LOOK)))
        kernel.do(put(values, features.centred()))
        (_differentiate if _is_diffusion(chain.problem) else _step_both_ways)(kernel, chain, features, values, changes)
        kernel.do(put(tests, read(values)))
        whiten(kernel, tests)
        column = arrays.flatten([scalar(1), read(tests)])
        kernel.do(*(put(into, outer(column, read(row))) for into, row in zip(sums, (values, changes), strict=True)))
    kernel.labels = chain.labels
    return kernel


def _differentiate(kernel: Kernel, chain: Chain, features: Features, values: Buffer, changes: Buffer) -> None:
    """The derivative along the drift, plus half the second one along each column of the diffusion matrix."""
    (drift, shock), column = chain.motion(), Buffer("diffusion column", (chain.size,), Level.PATH)
    draws, along = [draw.buffer for draw in chain.problem.step_draws], {chain.x: read(column)}
    curvature = Tangent(along).array(Tangent(along).array(features.values)).map(lambda node: mul(0.5, node))
    columns = sum(read(each).size for each in draws)
    unrolled = arrays.is_short(max(columns, chain.size)) and columns * features.count <= _MOST_UNROLLED_CURVATURES
    kernel.do(put(changes, Tangent({chain.x: drift}).array(features.values)))
    for n in counted(kernel, "noise", graph.whole(columns), unrolled):
        direction = arrays.substitute(shock, split(unit_vector(columns, n), draws))
        if unrolled:  # its zeros fold away
            kernel.do(increased(changes, arrays.substitute(curvature, {column: direction})))
        else:
            kernel.do(put(column, direction))
            kernel.do(increased(changes, curvature))


def _step_both_ways(kernel: Kernel, chain: Chain, features: Features, values: Buffer, changes: Buffer) -> None:
    """An unbiased estimate, from one draw of the noise and its mirror image."""
    draws, side = chain.problem.step_draws, graph.integer("side")
    for stream, draw in enumerate(draws):
        kernel.sample(draw, stream, _LOOK)
    after = arrays.substitute(chain.next, {draw.buffer: mirrored(draw, read(draw.buffer), side) for draw in draws})
    rise = arrays.elementwise(sub, arrays.substitute(features.centred(), {chain.x: after}), read(values))
    kernel.do(zeroed(changes))
    with kernel.loop(side, graph.whole(2)):
        kernel.do(increased(changes, rise.map(lambda node: mul(div(0.5, graph.load(DT)), node))))
