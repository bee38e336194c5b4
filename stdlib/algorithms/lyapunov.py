"""lyapunov: the growth rates of the sensitivity of the states to their start, and of its moments."""

from __future__ import annotations

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array, read
from ctlc.compiler.graph import Axis, Buffer, Level, Node, Size, integer, position
from ctlc.compiler.indexing import gather
from ctlc.compiler.operations import add, apply, div, mul, real, sub, where
from ctlc.compiler.problem import DT, STEP, Motion, Problem
from ctlc.compiler.program import Kernel, Plan, put
from ctlc.compiler.target import Target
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
    motions = [state.motion for state in problem.states if state.motion and not state.domain]
    runge_kutta = problem.dt is None and len(motions) == len(problem.states)
    if runge_kutta:
        chain.next = _runge_kutta(chain, motions)
    pushed = chain.pushed(read(Buffer("direction", (chain.size,), Level.PATH)))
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


def _runge_kutta(chain: Chain, motions: list[Motion]) -> Array:
    """One step with the classical rule for the drift. Euler's rule would feed every oscillation."""
    drift = arrays.flatten(chain.closed(motion.drift) for motion in motions)
    shock = arrays.flatten(chain.closed(motion.shock) for motion in motions)
    step = graph.load(DT)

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
        kernel.do(put(frame, _pushed(chain, read(frame))))
        every = integer("every")
        is_due = apply("floordiv", sub(every, apply("mod", sub(sub(STEPS, 1), STEP), every)), every)
        with kernel.loop(integer("due"), is_due):
            squares = Buffer("squares", (vectors,), Level.PATH)
            kernel.do(put(squares, arrays.reduce("sum", read(frame).map(lambda node: mul(node, node)), [1])))
            if isinstance(vectors, int):
                for n in range(vectors):
                    _orthonormalise(kernel, frame, growth, squares, graph.whole(n))
            else:
                with kernel.loop(integer("pivot"), integer(vectors)):
                    _orthonormalise(kernel, frame, growth, squares, integer("pivot"))
    return kernel


def _pushed(chain: Chain, frame: Array) -> Array:
    """The Jacobian of one step times each row, with the states measured in "units"."""
    units, vectors = read(Buffer("units", (chain.size,), Level.SHARED)), frame.shape[0]
    inverses = read(Buffer("inverse units", (chain.size,), Level.SHARED))

    def row(index: Node) -> Array:
        direction = arrays.build((chain.size,), lambda k: mul(units.at(k), frame.at(index, k)))
        return arrays.elementwise(mul, inverses, chain.pushed(direction))

    if isinstance(vectors, int):
        rows = [row(graph.whole(n)) for n in range(vectors)]
        return arrays.build(frame.shape, lambda n, k: rows[n.data].at(k))
    axis = Axis("vector", vectors)
    every_row = row(position(axis))
    return arrays.build(frame.shape, lambda n, k: gather(every_row.at(k), {axis: n}))


def _orthonormalise(kernel: Kernel, frame: Buffer, growth: Buffer, squares: Buffer, pivot: Node) -> None:
    """One stage of modified Gram-Schmidt. A vector that has vanished stays zero, and its growth is -inf."""
    unit, length = Buffer("unit vector", frame.shape[1:], Level.PATH), Buffer("length", (), Level.PATH)
    square = arrays.inner(read(frame, pivot), read(frame, pivot))
    vanished = apply("lt", square, mul(_ROUNDING, graph.load(squares, [pivot])))
    kernel.do(put(length, where(vanished, 0, apply("sqrt", square))))
    inverse = where(apply("eq", graph.load(length), 0), 0, div(1, graph.load(length)))
    kernel.do(put(unit, read(frame, pivot).map(lambda node: mul(inverse, node))))
    shares = arrays.matmul(read(frame), read(unit))

    def reduced(n: Node, k: Node) -> Node:
        entry, along = graph.load(frame, [n, k]), graph.load(unit, [k])
        return where(apply("lt", real(pivot), real(n)), sub(entry, mul(shares.at(n), along)), entry)

    kernel.do(put(frame, arrays.build(frame.shape, reduced)))
    grown = add(graph.load(growth, [pivot]), apply("log", graph.load(length)))
    kernel.do(put(frame, read(unit), pivot), put(growth, grown, pivot))
