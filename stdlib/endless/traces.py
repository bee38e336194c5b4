"""The kernels of least-squares temporal differences, on gradients and on values.

Both give each chain's residual at the coefficients "theta", and the matrix of the equations summed over the chains.
A residual at a good guess is small, so that neither rounding nor a thinned sample of the matrix moves the solution.
"""

from __future__ import annotations

from collections.abc import Iterator

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array, read, scalar
from ctlc.compiler.derivatives import Gradient
from ctlc.compiler.graph import Axis, Buffer, Level, Node, Part, load, position, whole
from ctlc.compiler.operations import add, apply, mul, sub, total
from ctlc.compiler.problem import STEP
from ctlc.compiler.program import LIVE, Effect, Kernel, put
from ctlc.stdlib.endless.features import Features
from ctlc.stdlib.endless.stationary import Chain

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


def _kept(kernel: Kernel, named: dict[str, Array]) -> list[Array]:
    """Computes arrays once, for later blocks to read. Entries that all chains share stay as they are."""
    effects, kept = [], []
    for name, array in named.items():
        cells = dict(array.cells)
        for n, (index, node) in enumerate(cells.items()):
            if node.level == Level.PATH:
                local = Buffer(f"{name} {n}", tuple(axis.size for axis in node.axes), Level.PATH)
                effects += put(local, arrays.build(local.shape, lambda *_, node=node: node))
                cells[index] = load(local, map(position, node.axes))
        kept.append(Array(array.shape, cells))
    kernel.do(effects)
    return kept


def can_unroll(chain: Chain, features: Features) -> bool:
    few = features.count <= _MOST_UNROLLED_FEATURES and features.count * chain.size <= _MOST_UNROLLED_SLOPES
    return few and arrays.is_short(chain.size)


def gradient_kernel(chain: Chain, features: Features, unrolled: bool = False) -> Kernel:
    """With G the features' gradients, g = G theta, and m the last trace carried through the step by alpha J:

        trace = lambda m + G,   residual += trace' (grad c - g) + m' g,   matrix += (trace - m)' G.

    An "inflow" of 0 in place of 1 stops new terms G from entering the trace. The matrix is sampled every "stride"
    steps, in whitened features. The `unrolled` kernel is for lambda = 1 and a small basis that needs no whitening: it
    skips the zeros of G, and fills only the lower triangle.
    """
    size, count, decay = chain.size, features.count, graph.ONE if unrolled else _LAMBDA
    kernel = Kernel("unrolled" if unrolled else "gradients", "Sums the equations of differential LSTD along chains.")
    moved, residual = Buffer("moved trace", (size, count), Level.PATH), Buffer("residual sum", (count,), Level.PATH)
    matrix, samples = kernel.sum("matrix", (count, count)), kernel.sum("matrix samples")
    one_by_one = unrolled or arrays.is_short(count)
    columns = [whole(k) for k in range(count)] if one_by_one else [position(Axis("feature", count))]
    kernel.do(put(residual, arrays.broadcast(scalar(0), (count,))))
    with chain.steps(kernel, [moved]):
        slopes = _Slopes(kernel, features, one_by_one and arrays.is_short(size))
        with kernel.loop(
            graph.integer("matrix once"), apply("floordiv", sub(_STRIDE, apply("mod", STEP, _STRIDE)), _STRIDE)
        ):
            kernel.do(put(samples, load(LIVE)))
            for k in columns if unrolled else ():
                live = slopes.column(k).map(lambda node: mul(load(LIVE), node))
                kernel.do(*(put(matrix, arrays.inner(live, slopes.column(j)), k, j) for j in columns[: k.data + 1]))
            for n in () if unrolled else _each_state(kernel, size, "matrix", slopes.in_place):
                left = arrays.elementwise(lambda g, m: sub(g, mul(sub(1, decay), m)), slopes.row(n), read(moved, n))
                kernel.do(put(matrix, _outer(_whitened(left), _whitened(slopes.row(n)))))
        cost, fitted = Gradient(chain.cost, [chain.x]).array(chain.x), slopes.times(coefficients(features))
        shared = {
            "on past": arrays.elementwise(lambda c, g: add(mul(decay, c), mul(sub(1, decay), g)), cost, fitted),
            "on slopes": arrays.elementwise(lambda c, g: mul(_INFLOW, sub(c, g)), cost, fitted),
        }
        if arrays.is_short(size):
            shared["step jacobian"] = chain.jacobian.map(lambda node: mul(chain.problem.discount, node))
        on_past, on_slopes, *jacobian = _kept(kernel, shared)
        # A block for each column, so that its results leave the registers before the next one starts.
        for column in columns:
            past, now = arrays.build((size,), lambda n, k=column: load(moved, (n, k))), slopes.column(column)
            gain = add(arrays.inner(past, on_past), arrays.inner(now, on_slopes))
            trace = arrays.elementwise(lambda m, g: add(mul(decay, m), mul(_INFLOW, g)), past, now)
            pushed = arrays.matmul(jacobian[0], trace) if jacobian else chain.pushed(trace, chain.problem.discount)
            summed = scalar(add(load(residual, [column]), gain))
            kernel.do(_put_column(residual, column, summed), _put_column(moved, column, pushed))
    kernel.do(put(kernel.output("residual", (count,)), read(residual)))
    return kernel


def _each_state(kernel: Kernel, size: int, purpose: str, unrolled: bool) -> Iterator[Node]:
    """The index of each state. Unless `unrolled`, it is the counter of a loop, so that the code does not grow."""
    if unrolled:
        yield from map(whole, range(size))
    else:
        with kernel.loop(counter := graph.integer(f"{purpose} row"), whole(size)):
            yield counter


class _Slopes:
    """Computes G in a kernel: `in_place` entry by entry, where zeros fold away, or else into one array."""

    def __init__(self, kernel: Kernel, features: Features, in_place: bool) -> None:
        self.in_place, self._size, self._count = in_place, read(features.x).size, features.count
        self._stored = Buffer("feature slopes", (self._size, self._count), Level.PATH)
        if in_place:
            rows = [features.slopes(whole(n)) for n in range(self._size)]
            columns = {f"slope {k}": arrays.stack([scalar(row.at(k)) for row in rows]) for k in range(self._count)}
            self._columns = _kept(kernel, columns)
        else:
            for n in _each_state(kernel, self._size, "slope", arrays.is_short(self._size)):
                kernel.do(put(self._stored, features.slopes(n), n))

    def column(self, k: Node) -> Array:
        if self.in_place:
            return self._columns[k.data]
        return arrays.build((self._size,), lambda n: load(self._stored, (n, k)))

    def row(self, n: Node) -> Array:
        if self.in_place:
            return arrays.stack([scalar(column.at(n)) for column in self._columns])
        return read(self._stored, n)

    def times(self, theta: Array) -> Array:
        if not self.in_place:
            return arrays.matmul(read(self._stored), theta)
        terms = list(enumerate(self._columns))
        return arrays.build((self._size,), lambda n: total(mul(theta.at(k), column.at(n)) for k, column in terms))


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
