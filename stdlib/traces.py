"""The kernels of least-squares temporal differences, on gradients and on values.

Both give each chain's residual at the coefficients "theta", and the matrix of the equations summed over the chains.
A residual at a good guess is small, so that neither rounding nor a thinned sample of the matrix moves the solution.
"""

from __future__ import annotations

from collections.abc import Callable

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array, read, scalar
from ctlc.compiler.derivatives import Gradient
from ctlc.compiler.graph import Axis, Buffer, Level, Node, Part, load, position, whole
from ctlc.compiler.operations import add, apply, mul, sub, total
from ctlc.compiler.problem import STEP
from ctlc.compiler.program import LIVE, Effect, Kernel, put
from ctlc.stdlib.features import Features
from ctlc.stdlib.stationary import Chain

_MOST_UNROLLED_FEATURES, _MOST_UNROLLED_SLOPES = 15, 48
_LAMBDA = load(Buffer("trace decay", (), Level.SHARED))
_INFLOW = load(Buffer("trace inflow", (), Level.SHARED))
_STRIDE = graph.integer("stride")


def coefficients(features: Features) -> Array:
    return read(Buffer("theta value", (features.count,), Level.SHARED))


def _whitened(vector: Array) -> Array:
    return arrays.matmul(read(Buffer("whitening matrix", (vector.size, vector.size), Level.SHARED)), vector)


def _outer(left: Array, right: Array) -> Array:
    left = left.map(lambda node: mul(load(LIVE), node))
    return arrays.build((left.size, right.size), lambda i, j: mul(left.at(i), right.at(j)))


def _put_column(buffer: Buffer, column: Node, value: Array) -> list[Effect]:
    """Writes `buffer[..., column]`, where `column` is a number or runs along an axis of its own."""
    over = graph.ordered([*arrays.own_axes(value.shape).values(), *column.axes])
    return [Effect(buffer, Part((*index, column), node, over)) for index, node in value.cells.items()]


def can_unroll(chain: Chain, features: Features) -> bool:
    count = features.count
    return (
        arrays.is_short(chain.size) and count <= _MOST_UNROLLED_FEATURES and count * chain.size <= _MOST_UNROLLED_SLOPES
    )


def gradient_kernel(chain: Chain, features: Features, unrolled: bool = False) -> Kernel:
    """With G the features' gradients, g = G theta, and m the last trace carried through the step by alpha J:

        trace = lambda m + G,   residual += trace' (grad c - g) + m' g,   matrix += (trace - m)' G.

    An "inflow" of 0 in place of 1 stops new terms G from entering the trace.
    The matrix is sampled every "stride" steps, in whitened features. The `unrolled` kernel is for lambda = 1 and a
    small basis that needs no whitening: it skips the zeros of G, and fills only the lower triangle.
    """
    size, count, decay = chain.size, features.count, graph.ONE if unrolled else _LAMBDA
    kernel = Kernel("unrolled" if unrolled else "gradients", "Sums the equations of differential LSTD along chains.")
    moved, stored = (Buffer(name, (size, count), Level.PATH) for name in ("moved trace", "feature slopes"))
    residual = Buffer("residual sum", (count,), Level.PATH)
    matrix, samples = kernel.sum("matrix", (count, count)), kernel.sum("matrix samples")
    one_by_one = unrolled or arrays.is_short(count)
    columns = [whole(k) for k in range(count)] if one_by_one else [position(Axis("feature", count))]
    in_place = one_by_one and arrays.is_short(size)
    rows = [features.slopes(whole(n)) for n in range(size)] if in_place else []

    def slopes(column: Node) -> Array:
        return arrays.build((size,), lambda n: rows[n.data].at(column) if in_place else load(stored, (n, column)))

    def past(column: Node) -> Array:
        return arrays.build((size,), lambda n: load(moved, (n, column)))

    def add_to_matrix(n: Node) -> None:
        row = rows[n.data] if in_place else read(stored, n)
        left = arrays.elementwise(lambda now, m: sub(now, mul(sub(1, decay), m)), row, read(moved, n))
        kernel.do(put(matrix, _outer(_whitened(left), _whitened(row))))

    def each_state(name: str, statement: Callable[[Node], None]) -> None:
        """Many states make a loop, so that the code does not grow with them."""
        if in_place or (arrays.is_short(size) and name == "slope"):
            for n in range(size):
                statement(whole(n))
        else:
            with kernel.loop(counter := graph.integer(f"{name} row"), whole(size)):
                statement(counter)

    theta, cost = coefficients(features), Gradient(chain.cost, [chain.x]).array(chain.x)
    if in_place:
        fitted = arrays.build((size,), lambda n: total(mul(theta.at(k), rows[n.data].at(k)) for k in columns))
    else:
        fitted = arrays.matmul(read(stored), theta)
    on_past = arrays.elementwise(lambda c, g: add(mul(decay, c), mul(sub(1, decay), g)), cost, fitted)
    on_slopes = arrays.elementwise(lambda c, g: mul(_INFLOW, sub(c, g)), cost, fitted)
    kernel.do(put(residual, arrays.broadcast(scalar(0), (count,))))
    with chain.steps(kernel, [moved]) as step:
        if not in_place:
            each_state("slope", lambda n: kernel.do(put(stored, features.slopes(n), n)))
        is_due = apply("floordiv", add(apply("mod", add(STEP, sub(_STRIDE, 1)), _STRIDE), 1), _STRIDE)
        with kernel.loop(graph.integer("matrix once"), is_due):
            kernel.do(put(samples, load(LIVE)))
            if unrolled:
                for k in columns:
                    live = slopes(k).map(lambda node: mul(load(LIVE), node))
                    kernel.do(*(put(matrix, arrays.inner(live, slopes(j)), k, j) for j in columns[: k.data + 1]))
            else:
                each_state("matrix", add_to_matrix)
        for column in columns:
            term = add(arrays.inner(past(column), on_past), arrays.inner(slopes(column), on_slopes))
            step.effects += _put_column(residual, column, scalar(add(load(residual, [column]), term)))
            trace = arrays.elementwise(
                lambda m, now: add(mul(decay, m), mul(_INFLOW, now)), past(column), slopes(column)
            )
            step.effects += _put_column(moved, column, chain.pushed(trace, chain.problem.discount))
    kernel.do(put(kernel.output("residual", (count,)), read(residual)))
    return kernel


def value_kernel(chain: Chain, features: Features) -> Kernel:
    """With f the centred and whitened features, z their trace, and D = f(now) - alpha f(next):

    residual += z (c - offset - D theta),   matrix += z D'.
    """
    count, alpha = features.count, chain.problem.discount
    kernel = Kernel("values", "Sums the equations of LSTD along chains.")
    trace, now = (Buffer(name, (count,), Level.PATH) for name in ("value trace", "whitened features"))
    ahead = arrays.substitute(features.values, {chain.x: chain.next})
    ahead = _whitened(arrays.elementwise(sub, ahead, read(Buffer("feature means", (count,), Level.SHARED))))
    fall = arrays.elementwise(lambda a, b: sub(a, mul(alpha, b)), read(now), ahead)
    offset = load(Buffer("cost offset", (), Level.SHARED))
    difference = sub(sub(chain.cost, offset), arrays.inner(fall, coefficients(features)))
    with chain.steps(kernel, [trace, now]) as step:
        step.totals |= {"residual": read(trace).map(lambda z: mul(z, difference)), "difference": scalar(difference)}
        step.effects += put(kernel.sum("matrix", (count, count)), _outer(read(trace), fall))
        for name, vector in (("all traces", read(trace)), ("all falls", fall)):
            step.effects += put(kernel.sum(name, (count,)), vector.map(lambda node: mul(load(LIVE), node)))
        step.effects += put(trace, arrays.elementwise(lambda z, f: add(mul(_LAMBDA, z), f), read(trace), ahead))
        step.effects += put(now, ahead)
    return kernel
