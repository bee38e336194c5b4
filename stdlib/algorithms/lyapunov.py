"""lyapunov: the growth rates of the sensitivity of the states to their start, and of its moments."""

from __future__ import annotations

import functools

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array, read
from ctlc.compiler.graph import Buffer, Level, Node, Size
from ctlc.compiler.operations import add, apply, div, mul, sub, where
from ctlc.compiler.problem import DT, STEP, Problem
from ctlc.compiler.program import Kernel, Plan, put
from ctlc.compiler.target import Target
from ctlc.stdlib.endless.blocks import counted, every
from ctlc.stdlib.endless.stationary import Chain, stationary_objection
from ctlc.stdlib.finite.closed_loop import STEPS
from ctlc.stdlib.runtime.lyapunov import OPTIONS, solve

__all__ = ["FEATURES", "OPTIONS", "objection", "plan", "solve"]

FEATURES: tuple[str, ...] = ()
_ROUNDING = 1e-28  # a vector that keeps less of its square beside the earlier ones depends on them


def objection(problem: Problem) -> str | None:
    return stationary_objection(problem, "lyapunov")


def plan(problem: Problem, target: Target) -> Plan:
    chain = Chain(problem)
    runge_kutta = problem.dt is None and all(state.motion and not state.domain for state in problem.states)
    if runge_kutta:
        chain.next = _runge_kutta(chain)
    pushed = chain.pushed()
    unrolled = arrays.is_short(chain.size)
    facts = chain.facts() | {
        "affine": not graph.dependents(pushed.nodes, [chain.x]),
        "fourth order": runge_kutta and not problem.step_draws,
        "unrolled": unrolled,
        "push work": chain.work(pushed.nodes),
        "has next lines": any(state.motion is None for state in problem.states),
    }
    kernels = [_kernel(chain, "many_vectors", chain.size if unrolled else "vectors"), _kernel(chain, "one_vector", 1)]
    return Plan(kernels, chain.functions(), facts)


def _runge_kutta(chain: Chain) -> Array:
    """One step with the classical rule for the drift. Euler's rule would feed every oscillation."""
    (drift, shock), step = chain.motion(), graph.load(DT)

    def moved(start: Array, time: Node, slope: Array) -> Array:
        return arrays.elementwise(lambda x, rate: add(x, mul(time, rate)), start, slope)

    slope, result = drift, moved(read(chain.x), apply("sqrt", step), shock)
    for weight, ahead in ((1 / 6, 0.5), (1 / 3, 0.5), (1 / 3, 1)):
        result = moved(result, mul(weight, step), slope)
        slope = arrays.substitute(drift, {chain.x: moved(read(chain.x), mul(ahead, step), slope)})
    return moved(result, mul(1 / 6, step), slope)


def _kernel(chain: Chain, name: str, vectors: Size) -> Kernel:
    kernel = Kernel(name, "Moves the chains on with tangent vectors, and adds up the logs of how these stretch.")
    frame, growth = Buffer("frame", (vectors, chain.size), Level.PATH), Buffer("growth", (vectors,), Level.PATH)
    with chain.steps(kernel, [frame, growth]):
        chain.push_rows(kernel, frame)
        with every(kernel, "every", sub(sub(STEPS, 1), STEP)):
            _orthonormalise(kernel, frame, growth)
    return kernel


def _orthonormalise(kernel: Kernel, frame: Buffer, growth: Buffer) -> None:
    """Modified Gram-Schmidt, with the states in "units". A vector that has vanished stays zero, with growth -inf."""
    vectors, size = frame.shape
    units, inverses = (read(Buffer(name, (size,), Level.SHARED)) for name in ("units", "inverse units"))
    vector, square = Buffer("vector", (size,), Level.PATH), Buffer("square before", (), Level.PATH)
    for n in counted(kernel, "later", graph.extent(vectors), isinstance(vectors, int)):
        scaled = arrays.elementwise(mul, inverses, read(frame, n))
        kernel.do(put(vector, scaled), put(square, arrays.inner(scaled, scaled)))
        for m in counted(kernel, "earlier", n, isinstance(vectors, int)):
            share = arrays.inner(read(vector), read(frame, m))
            shadow = read(frame, m).map(functools.partial(mul, share))
            kernel.do(put(vector, arrays.elementwise(sub, read(vector), shadow)))
        left = arrays.inner(read(vector), read(vector))
        length = where(apply("lt", left, mul(_ROUNDING, graph.load(square))), 0, apply("sqrt", left))
        unit = arrays.elementwise(mul, arrays.scalar(where(apply("eq", length, 0), 0, div(1, length))), read(vector))
        kernel.do(put(frame, unit, n), put(growth, add(graph.load(growth, [n]), apply("log", length)), n))
    kernel.do(put(frame, arrays.elementwise(mul, read(frame), units)))
