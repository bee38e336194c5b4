"""The kernels of least-squares temporal differences, on gradients and on values.

Each gives every chain's residual at the coefficients "theta", and the matrix of the equations summed over the chains.
A residual at a good guess is small, so that neither rounding nor a thinned sample of the matrix moves the solution.
"""

from __future__ import annotations

from collections.abc import Iterable

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array, read, scalar
from ctlc.compiler.derivatives import Gradient
from ctlc.compiler.graph import Buffer, Level, load, whole
from ctlc.compiler.operations import add, apply, mul, real, sub, where
from ctlc.compiler.problem import STEP
from ctlc.compiler.program import LIVE, Effect, Kernel, put
from ctlc.stdlib.endless.blocks import counted, every, increased, live, outer, whiten, zeroed
from ctlc.stdlib.endless.features import Features
from ctlc.stdlib.endless.stationary import Chain
from ctlc.stdlib.finite.closed_loop import STEPS

_LAMBDA = load(Buffer("trace decay", (), Level.SHARED))


def adjoint_kernel(chain: Chain, features: Features) -> Kernel:
    """Differential LSTD for lambda = 1, with its sums taken backwards: one adjoint replaces a trace for each feature.

    With G the features' gradients and J the Jacobian of a step:

        p = grad c + alpha J' p,   residual += G' (p - G theta),   matrix += G' G.

    Only the first "counted" steps enter the sums, and only every "stride"-th of them the matrix.
    """
    kernel, size, count = (
        Kernel("adjoint", "Runs the chains on, and sums their adjoints back."),
        chain.size,
        features.count,
    )
    adjoint, miss = (Buffer(name, (size,), Level.PATH) for name in ("adjoint", "adjoint miss"))
    residual, row = (Buffer(name, (count,), Level.PATH) for name in ("residual sum", "row of slopes"))
    ahead = mul(chain.problem.discount, arrays.inner(read(adjoint), chain.next))
    earlier = Gradient(add(chain.cost, ahead), [chain.x]).array(chain.x)
    needed = [draw.buffer for draw in chain.problem.step_draws if draw.buffer in graph.buffers_read(earlier.nodes)]
    tapes = {each: Buffer(f"{each.name} tape", ("steps", *each.shape), Level.PATH) for each in (chain.x, *needed)}
    with chain.steps(kernel) as step:
        step.effects += [effect for each, tape in tapes.items() for effect in put(tape, read(each), STEP)]
    kernel.do(put(adjoint, read(Buffer("adjoint before", (size,), Level.PATH))), zeroed(residual))
    with kernel.loop(STEP, STEPS, backwards=True):
        kernel.do(put(chain.x, read(tapes[chain.x], STEP)))
        kernel.do(put(adjoint, arrays.substitute(earlier, {each: read(tapes[each], STEP) for each in needed})))
        weight = where(apply("lt", real(STEP), real(graph.integer("counted"))), 1, 0)
        kernel.do(
            put(miss, arrays.elementwise(lambda p, g: mul(weight, sub(p, g)), read(adjoint), features.gradient()))
        )
        kernel.do(features.adding_slopes(residual, read(miss)))
        with every(kernel, "stride", add(STEP, graph.integer("phase"))):
            kernel.do(put(kernel.sum("matrix samples"), mul(weight, load(LIVE))))
            matrix = kernel.sum("matrix", (count, count))
            for n in counted(kernel, "state", whole(size), size == 1):
                kernel.do(put(row, features.slopes(n).map(lambda node: mul(weight, node))))
                whiten(kernel, row)
                kernel.do(put(matrix, outer(read(row), read(row))))
    kernel.do(put(kernel.output("residual", (count,)), read(residual)))
    kernel.do(put(kernel.output("adjoint after", (size,)), read(adjoint)))
    return kernel


def trace_kernel(chain: Chain, features: Features) -> Kernel:
    """Differential LSTD for any lambda. With g = G theta, and m the last trace carried through the step by alpha J:

    trace = lambda m + G,   residual += trace' (grad c - g) + m' g,   matrix += (trace - m)' G.
    """
    kernel, size, count = Kernel("traces", "Sums the equations of differential LSTD."), chain.size, features.count
    moved, matrix = Buffer("moved trace", (count, size), Level.PATH), kernel.sum("matrix", (count, count))
    left, right, residual = (Buffer(name, (count,), Level.PATH) for name in ("left row", "right row", "residual sum"))
    fitted, miss = (Buffer(name, (size,), Level.PATH) for name in ("fitted gradient", "cost miss"))
    slopes, cost = Buffer("slopes", (size, count), Level.PATH), Gradient(chain.cost, [chain.x]).array(chain.x)
    kernel.do(zeroed(residual))
    with chain.steps(kernel, [moved]):
        for n in counted(kernel, "state", whole(size), arrays.is_short(size)):
            kernel.do(put(right, features.slopes(n)))
            past = arrays.build((count,), lambda k, n=n: mul(sub(1, _LAMBDA), load(moved, (k, n))))
            kernel.do(put(slopes, read(right), n), put(left, arrays.elementwise(sub, read(right), past)))
            whiten(kernel, left, right)
            kernel.do(put(matrix, outer(read(left), read(right))))
        gradient = arrays.matmul(read(slopes), features.theta)
        kernel.do(put(fitted, gradient), put(miss, arrays.elementwise(sub, cost, gradient)))
        trace = arrays.build(moved.shape, lambda k, n: add(mul(_LAMBDA, load(moved, (k, n))), load(slopes, (n, k))))
        gain = arrays.elementwise(add, arrays.matmul(trace, read(miss)), arrays.matmul(read(moved), read(fitted)))
        kernel.do(increased(residual, gain))
        kernel.do(put(moved, trace))
        chain.push_rows(kernel, moved, chain.problem.discount)
    kernel.do(put(kernel.output("residual", (count,)), read(residual)))
    return kernel


def value_kernel(chain: Chain, features: Features) -> Kernel:
    """With f the centred features, z their trace, and D = f(now) - alpha f(next):

    residual += z (c - offset - D theta),   matrix += z D'.
    """
    count, alpha = features.count, chain.problem.discount
    kernel = Kernel("values", "Sums the equations of LSTD along chains.")
    trace, now, ahead = (Buffer(name, (count,), Level.PATH) for name in ("value trace", "features", "features ahead"))
    fall = arrays.elementwise(lambda a, b: sub(a, mul(alpha, b)), read(now), read(ahead))
    offset = load(Buffer("cost offset", (), Level.SHARED))
    difference = sub(sub(chain.cost, offset), arrays.inner(fall, features.theta))
    with chain.steps(kernel, [trace, now]) as step:
        kernel.do(put(ahead, arrays.substitute(features.centred(), {chain.x: chain.next})))
        whiten(kernel, ahead)
        step.totals |= {"residual": read(trace).map(lambda z: mul(z, difference)), "difference": scalar(difference)}
        step.effects += put(kernel.sum("matrix", (count, count)), outer(read(trace), fall))
        for name, vector in (("all traces", read(trace)), ("all falls", fall)):
            step.effects += put(kernel.sum(name, (count,)), live(vector))
        step.effects += put(trace, arrays.elementwise(lambda z, f: add(mul(_LAMBDA, z), f), read(trace), read(ahead)))
        step.effects += put(now, read(ahead))
    return kernel


def run_episodes(kernel: Kernel, chain: Chain, ending: Array, first: Iterable[Effect] = ()) -> None:
    """Row n of "sensitivity" is the discounted derivative of the states by entry n of the start.

    Each step begins with `first`. `ending` is a gradient by the last states, and "inherited" that by the start.
    """
    sensitivity = Buffer("sensitivity", (chain.size, chain.size), Level.PATH)
    gradient = Buffer("cost gradient", (chain.size,), Level.PATH)
    with chain.steps(kernel, [sensitivity, gradient]):
        kernel.do(first)
        kernel.do(increased(gradient, arrays.matmul(read(sensitivity), chain.cost_slopes())))
        chain.push_rows(kernel, sensitivity, chain.problem.discount)
    kernel.do(put(kernel.output("inherited after", (chain.size,)), arrays.matmul(read(sensitivity), ending)))
