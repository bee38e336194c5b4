"""Kernel programs that between them use all that a back end must support, each with inputs to launch it on."""

import itertools

import numpy as np

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import read
from ctlc.compiler.checker import library
from ctlc.compiler.graph import Axis, Buffer, Level, Part, integer, position
from ctlc.compiler.indexing import scatter
from ctlc.compiler.operations import FUNCTIONS, add, apply, mul, real, where
from ctlc.compiler.problem import Draw
from ctlc.compiler.program import LIVE, Effect, Kernel, put

PATHS = 289  # two tiles of a GPU and a part of a third


def own(name, *shape):
    return Buffer(name, shape, Level.PATH)


def shared(name, *shape):
    return Buffer(name, shape, Level.SHARED)


def formula(text, **given):
    return library("policy", {k: read(v) if isinstance(v, Buffer) else v for k, v in given.items()}, text)


def show(kernel, **results):
    kernel.do(*(put(kernel.output(name, array.shape), array) for name, array in results.items()))


def live(array):
    return array.map(lambda node: mul(graph.load(LIVE), node))


def random_inputs(kernel, **sizes):
    rng, inputs = np.random.default_rng(0), {}
    for buffer in kernel.inputs():
        shape = [sizes.get(size, size) for size in buffer.shape] + [PATHS] * (buffer.level == Level.PATH)
        inputs[buffer.name] = rng.normal(size=shape)
    return kernel, inputs, sizes


def functions():
    kernel, (a, b) = Kernel("functions", "Every elementwise operation."), (graph.load(own(name)) for name in "ab")
    binary = ("atan2", "pow", "min", "max", "mod", "floordiv", "div")
    values = [apply(op, a) for op in FUNCTIONS if op not in binary] + [apply(op, a, b) for op in binary]
    values += [apply(op, *pair) for op in binary for pair in ((a, 1.5), (-2.0, b))]
    tests = [apply(op, a, b) for op in ("lt", "le", "eq", "ne")] + [apply("lt", integer("n"), integer("m"))]
    tests += [apply("not", tests[0]), apply("not", tests[-1]), apply("and", tests[1], apply("or", *tests[2:5:2]))]
    values += [where(test, -1, apply("neg", b)) for test in tests] + [where(tests[0], np.inf, np.nan)]
    show(kernel, **{f"value {n}": arrays.scalar(value) for n, value in enumerate(values)})
    special = [-np.inf, -30, -7.5, -2, -1, -0.25, -1e-9, 0, 1e-9, 0.25, 0.75, 1, 2, 7.5, 30, np.inf, np.nan]
    pairs = np.array(list(itertools.product(special, repeat=2))).T
    return kernel, dict(zip("ab", pairs, strict=True)), {"n": 2, "m": 3}


def draws():
    kernel, step = Kernel("draws", "Draws of many sizes, at the start and at each step."), integer("step")
    laws = [("normal", ()), ("uniform", (2,)), ("normal", (3,)), ("normal", (2, 3)), ("normal", (17,))]
    start = [Draw(own("first", 5), "normal"), Draw(own("second", 150), "uniform")]
    for stream, draw in zip((2**31, 7), start, strict=True):
        kernel.sample(draw, stream)
    show(kernel, **{f"at start {n}": read(draw.buffer) for n, draw in enumerate(start)})
    with kernel.loop(step, integer("steps")):
        for stream, (law, shape) in enumerate(laws):
            kernel.sample(draw := Draw(own(f"draw {stream}", *shape), law), stream, step)
            kernel.do(put(kernel.output(f"at steps {stream}", ("steps", *shape)), read(draw.buffer), step))
    return kernel, {}, {"steps": 41}


def indexing():
    kernel, x, kept = Kernel("indexing", "Gathers, scatters and reductions."), own("x", 12), own("kept", 12)
    given = {"x": x, "kept": kept, "A": shared("A", 12, 10), "s": shared("s"), "small": own("small", 3)}
    given["k"] = formula("floor(abs(x[0]) * 5) % 10", x=x)
    kernel.do(put(kept, formula("sin(x)", x=x)))
    texts = [
        *("A[k]", "A[k, 9 - k]", "x[k]", "kept[k]", "exp(x)[k]", "small[k % 3]", "x[floor(abs(s))]"),
        *("x[::-1]", "x[1:11] * A[2]", "concat(small, x[2:], 1)", "reshape(outer(x, x[2:]), [10, 12])"),
        *("trace(outer(x, kept))", "max(A.T * x, axis = 1)", "min(A.T * x, axis = 0)", "x @ A @ A.T"),
        "sum(tanh(outer(x, kept)) * x, axis = 0) + 1",
    ]
    show(kernel, **{f"result {n}": formula(text, **given) for n, text in enumerate(texts)})
    i, target = Axis("i", 12), Axis("i", 9)
    halved = scatter([target], [Part((apply("floordiv", position(i), 2),), graph.load(x, [position(i)]), (i,))])
    show(kernel, halved=arrays.Array((9,), {(position(target),): halved}))
    return random_inputs(kernel)


def loops():
    """Its names are words of C and Python, and of the code around a kernel."""
    kernel = Kernel("loops", "Nested loops, tapes, flags and sums.")
    outer, inner, x, y = integer("tile"), integer("count"), own("float", 3), own("xp", "paths")
    tape, long = own("scratch", "rows", "paths"), Axis("i", "paths")
    kernel.do(put(x, read(own("live", 3))), put(y, read(own("real", "paths"))))
    by_row, halves = kernel.sum("totals", ("rows", 3)), kernel.sum("threadIdx", ("paths",))
    with kernel.loop(outer, integer("rows")):
        with kernel.loop(inner, add(outer, 1)):
            kernel.do(put(x, formula("[x[1], x[2], sin(x[0] + n)]", x=x, n=arrays.scalar(real(inner)))))
            kernel.do(
                put(by_row, live(read(x)), inner), put(kernel.sum("NULL", (3, 3)), live(formula("outer(x, x)", x=x)))
            )
        kernel.do(put(tape, read(y), outer), put(y, read(y).map(lambda n: apply("tanh", add(n, graph.load(x, [0]))))))
    with kernel.loop(outer, integer("rows"), backwards=True):
        kernel.do(put(y, arrays.elementwise(lambda a, b: add(mul(0.5, a), b), read(y), read(tape, outer))))
        value = mul(graph.load(LIVE), graph.load(y, [position(long)]))
        kernel.do([Effect(halves, Part((apply("floordiv", position(long), 2),), value, (long,)))])
    for flag in ("on", "off"):
        with kernel.when(flag):
            kernel.do(put(kernel.sum(f"{flag} count"), live(read(shared("sums")))), put(x, formula("2 * x", x=x)))
    kernel.do([Effect(kernel.sum("all"), Part((), value, (long,)))])
    show(kernel, sizes=read(x), range=read(y))
    return random_inputs(kernel, rows=5, paths=37, on=1, off=0)


def dense():
    kernel, step = Kernel("dense", "Products with large matrices, and sums of outer products."), integer("step")
    x, hidden, A, B = own("x", 131), own("hidden", "units"), shared("A", 2, 70, 131), shared("B", "units", 70)
    sums = kernel.sum("by step", (2, 70, 131)), kernel.sum("by unit", ("units", 70)), kernel.sum("mixed", (70, 131))
    kernel.do(put(x, read(own("start", 131))))
    with kernel.loop(step, graph.whole(2)):
        y = formula("tanh(A @ x / 10)", A=read(A, step), x=x)
        kernel.do(put(hidden, arrays.matmul(read(B), y)))
        by_unit = arrays.build(("units", 70), lambda n, j: mul(live(read(hidden)).at(n), y.at(j)))
        kernel.do(
            put(sums[0], formula("outer(y, x)", y=live(y), x=x), step),
            put(sums[1], by_unit),
            put(sums[2], live(formula("x[0] * (outer(y, x) - outer(y^2, sin(x))) + x", y=y, x=x))),
            put(x, formula("x / 2 + y @ A / 10", A=read(A, step), x=x, y=y)),
        )
    show(kernel, end=read(x), last=read(hidden))
    return random_inputs(kernel, units=37)


def moves():
    kernel = Kernel("moves", "The effects of a block see the values from before it.")
    x, y, z, rows, first = own("x", 12), own("y", 12), own("z", 12), own("rows", 10, 12), own("first")
    kernel.do(*(put(each, read(own(f"{each.name} given", *each.shape))) for each in (x, y, z, rows, first)))
    with kernel.loop(integer("step"), graph.whole(3)):
        kernel.do(put(x, read(y)), put(y, read(x)), put(z, formula("z[::-1] + z[0]", z=z)))
        kernel.do(put(x, formula("x + first", x=x, first=first)), put(first, formula("first + 1", first=first)))
        kernel.do(
            put(rows, read(rows, 1), graph.whole(0)),
            put(rows, read(rows, 0), graph.whole(1)),
            put(first, read(rows, 0, 0)),
        )
    show(kernel, **{f"{each.name} after": read(each) for each in (x, y, z, rows, first)})
    return random_inputs(kernel)


SAMPLES = {each.__name__: each for each in (functions, draws, indexing, loops, dense, moves)}
