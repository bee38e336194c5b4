"""The built-in functions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from ctlc.compiler import arrays, operations
from ctlc.compiler.arrays import Array
from ctlc.compiler.checker import averages, data, families, linear_algebra, shapes
from ctlc.compiler.checker.arguments import Arguments
from ctlc.compiler.checker.shapes import describe
from ctlc.compiler.graph import ONE, ZERO, Node
from ctlc.compiler.operations import add, apply, clip, div, mul, real, sub, where, where_equal

Builtin = Callable[[Arguments], Array]
BUILTINS: dict[str, tuple[list[str], Builtin]] = {}


def _builtin(name: str, parameters: str) -> Callable[[Builtin], Builtin]:
    def register(function: Builtin) -> Builtin:
        BUILTINS[name] = (parameters.split(), function)
        return function

    return register


def _elementwise(name: str, parameters: str, function: Callable[..., Node]) -> None:
    _builtin(name, parameters)(lambda call: shapes.combine(call.span, function, *(call[p] for p in parameters.split())))


def _round(x: Node) -> Node:
    """Halves go to the even neighbour, as in numpy."""
    below = apply("floor", x)
    rest = sub(x, below)
    return add(below, where(apply("eq", rest, 0.5), apply("mod", below, 2), where(apply("lt", 0.5, rest), 1, 0)))


def _other_leg(x: Node) -> Node:
    return apply("sqrt", mul(sub(1, x), add(1, x)))


for _name in operations.FUNCTIONS.keys() - {"pow", "min", "max", "floor"}:
    _elementwise(_name, "y x" if _name == "atan2" else "x", functools.partial(apply, _name))
_elementwise("sign", "x", operations.sign)
_elementwise("relu", "x", lambda x: apply("max", x, 0))
_elementwise("round", "x", _round)
_elementwise("asin", "x", lambda x: apply("atan2", x, _other_leg(x)))
_elementwise("acos", "x", lambda x: apply("atan2", _other_leg(x), x))
_elementwise("clip", "x low high", clip)
_builtin("floor", "x")(lambda call: call["x"].map(functools.partial(call.context.clock.apply, "floor")))
_builtin("ceil", "x")(lambda call: call["x"].map(call.context.clock.ceil))
_builtin("avg", "f")(averages.avg)
_builtin("E", "f")(averages.expectation)
_builtin("energy_distance", "x target")(averages.distance)
_builtin("mmd", "x target bandwidth")(averages.distance)
_builtin("csv", "file column? headings=")(data.read)
_builtin("npy", "file")(data.read)
_builtin("polynomial", "x degree")(families.polynomial)
_builtin("fourier", "x order period")(families.fourier)
_builtin("radial", "x centres width")(families.radial)


def _filled(call: Arguments, array: Array) -> Array:
    if not array.size:
        raise call.span.error(f"{call.function} of an empty array has no value", "check the bounds of its slice")
    return array


def _of_rank(call: Arguments, name: str, ranks: tuple[int, ...], wanted: str) -> Array:
    array = call[name]
    if len(array.shape) not in ranks:
        message = f"{call.function} needs {wanted} here, not {describe(array.shape)}"
        raise call.given[name].span.error(message, "check the shape of this argument")
    return array


@_builtin("sum", "x axis?")
def _sum(call: Arguments) -> Array:
    x = call["x"]
    return arrays.reduce("sum", x, call.dims(x))


@_builtin("mean", "x axis?")
def _mean(call: Arguments) -> Array:
    x = _filled(call, call["x"])
    summed = arrays.reduce("sum", x, call.dims(x))
    return summed.map(lambda node: div(node, x.size // summed.size))


@_builtin("prod", "x axis?")
def _prod(call: Arguments) -> Array:
    x = call["x"]
    for dim in reversed(call.dims(x)):
        # The graph has no product along an axis. Halving stays exact at zeros, which logarithms would not.
        x, factors = shapes.to_front(x, dim), []
        while not arrays.is_short(x.shape[0]):
            half, odd = divmod(int(x.shape[0]), 2)
            factors += [shapes.row(x, 2 * half)] if odd else []
            x = arrays.elementwise(mul, shapes.rows(x, 0, half), shapes.rows(x, half, half))
        factors += [shapes.row(x, n) for n in range(int(x.shape[0]))]
        x = arrays.elementwise(
            lambda *nodes: operations.product(nodes), arrays.build(x.shape[1:], lambda *_: ONE), *factors
        )
    return x


@_builtin("min", "x... axis=")
@_builtin("max", "x... axis=")
def _extreme(call: Arguments) -> Array:
    values = call.others()
    if len(values) == 1:
        op = "least" if call.function == "min" else "greatest"
        return arrays.reduce(op, _filled(call, values[0]), call.dims(values[0]))
    if "axis" in call:
        raise call.span.error(f"{call.function} of several values takes no axis", "give one array to reduce it")
    return shapes.combine(
        call.span, lambda *nodes: functools.reduce(functools.partial(apply, call.function), nodes), *values
    )


@_builtin("norm", "x axis=")
def _norm(call: Arguments) -> Array:
    x = call["x"]
    return arrays.reduce("sum", x.map(lambda node: mul(node, node)), call.dims(x)).map(functools.partial(apply, "sqrt"))


@_builtin("softmax", "x axis?")
@_builtin("logsumexp", "x axis?")
def _softmax(call: Arguments) -> Array:
    x = _filled(call, call["x"])
    dims = call.dims(x)
    powers, greatest = shapes.shifted_exponentials(x, dims)
    summed = arrays.reduce("sum", powers, dims)
    if call.function == "softmax":
        return arrays.elementwise(div, powers, shapes.keeping_dimensions(summed, x.shape, dims))
    return arrays.elementwise(lambda top, rest: add(top, apply("log", rest)), greatest, summed)


@_builtin("dot", "a b")
def _dot(call: Arguments) -> Array:
    a, b = (_of_rank(call, name, (0, 1, 2), "a vector or a matrix") for name in "ab")
    return linear_algebra.matmul(a, b, call.span) if a.shape and b.shape else arrays.elementwise(mul, a, b)


@_builtin("cross", "a b")
def _cross(call: Arguments) -> Array:
    a, b = call["a"], call["b"]
    if a.shape[-1:] != b.shape[-1:] or a.shape[-1:] not in ((2,), (3,)):
        message = f"cannot take the cross product of {describe(a.shape)} and {describe(b.shape)}"
        raise call.span.error(message, "give two vectors of size 3, or two of size 2")
    shape = shapes.common(call.span, a.shape, b.shape)
    a, b = arrays.broadcast(a, shape), arrays.broadcast(b, shape)

    def minor(index: tuple[Node, ...], i: int, j: int) -> Node:
        return sub(mul(a.at(*index, i), b.at(*index, j)), mul(a.at(*index, j), b.at(*index, i)))

    if shape[-1] == 2:
        return arrays.build(shape[:-1], lambda *index: minor(index, 0, 1))
    return arrays.build(shape, lambda *index: minor(index[:-1], (index[-1].data + 1) % 3, (index[-1].data + 2) % 3))


@_builtin("outer", "a b")
def _outer(call: Arguments) -> Array:
    a, b = arrays.flatten([call["a"]]), arrays.flatten([call["b"]])
    return arrays.build(a.shape + b.shape, lambda i, j: mul(a.at(i), b.at(j)))


@_builtin("trace", "M")
def _trace(call: Arguments) -> Array:
    return arrays.reduce("sum", linear_algebra.diagonal(_of_rank(call, "M", (2,), "a matrix")))


@_builtin("diag", "x")
def _diag(call: Arguments) -> Array:
    x = _of_rank(call, "x", (1, 2), "a vector or a matrix")
    if len(x.shape) == 2:
        return linear_algebra.diagonal(x)
    return arrays.build(x.shape * 2, lambda i, j: where_equal(i, j, x.at(j)))


def _new_shape(call: Arguments, sizes: list[int]) -> tuple[int, ...]:
    if any(size < 0 for size in sizes):
        raise call.span.error("a size cannot be negative", f"the sizes here are {sizes}")
    shapes.check_size(tuple(sizes), call.span)
    return tuple(sizes)


@_builtin("eye", "n m?")
def _eye(call: Arguments) -> Array:
    shape = _new_shape(call, [call.whole("n"), call.whole("m" if "m" in call else "n")])
    return arrays.build(shape, lambda i, j: where_equal(i, j, ONE))


@_builtin("zeros", "size...")
@_builtin("ones", "size...")
def _uniform(call: Arguments) -> Array:
    return arrays.build(_new_shape(call, call.sizes()), lambda *_: ONE if call.function == "ones" else ZERO)


def range_of(call: Arguments) -> range:
    if len(call.rest) > 3:
        raise call.span.error("too many arguments for range", "write range(stop) or range(start, stop, step?)")
    bounds = [call.evaluator.whole(each, call.scope, "a bound of a range") for each in call.rest]
    if bounds[2:] == [0]:
        raise call.rest[2].span.error("the step of a range cannot be 0", "leave it out for a step of 1")
    numbers = range(*bounds)
    shapes.check_size((len(numbers),), call.span)
    return numbers


def nth(numbers: range, index: Node) -> Node:
    return add(mul(real(index), numbers.step), numbers.start)


@_builtin("range", "bound...")
def _range(call: Arguments) -> Array:
    numbers = range_of(call)
    return arrays.build((len(numbers),), functools.partial(nth, numbers))


@_builtin("len", "x")
def _len(call: Arguments) -> Array:
    return arrays.scalar(int(_of_rank(call, "x", (1, 2, 3, 4), "an array").shape[0]))


@_builtin("reshape", "x size...")
def _reshape(call: Arguments) -> Array:
    x, sizes = call["x"], call.sizes()
    if sizes.count(-1) == 1 and (others := -math.prod(sizes)) > 0 and x.size % others == 0:
        sizes[sizes.index(-1)] = x.size // others
    if math.prod(sizes) != x.size:
        message = f"cannot reshape {describe(x.shape)} to {describe(tuple(sizes))}"
        raise call.span.error(message, f"the sizes must multiply to {x.size}; one of them may be -1")
    return arrays.reshape(x, _new_shape(call, sizes))


@_builtin("concat", "x... axis=")
def _concat(call: Arguments) -> Array:
    given = call.others()
    values = [each if each.shape else arrays.reshape(each, (1,)) for each in given]
    first = values[0]
    dim = call.dims(first)[0]
    for value, argument in zip(values, call.rest, strict=True):
        if len(value.shape) != len(first.shape) or any(
            size != first.shape[n] for n, size in enumerate(value.shape) if n != dim
        ):
            message = f"cannot join {describe(value.shape)} to {describe(first.shape)}"
            raise argument.span.error(message, f"all sizes but that of axis {dim} must be equal")
    joined = arrays.concatenate([shapes.to_front(value, dim) for value in values])
    joined = shapes.transpose(joined, [*range(1, dim + 1), 0, *range(dim + 1, len(first.shape))])
    call.context.polynomials[joined] = call.context.polynomials_within(given)
    return joined


@_builtin("inv", "M")
def _inv(call: Arguments) -> Array:
    return linear_algebra.inverse(call.context, call["M"], call.span, "inv")


@_builtin("solve", "M b")
def _solve(call: Arguments) -> Array:
    inverse = linear_algebra.inverse(call.context, call["M"], call.span, "solve")
    return linear_algebra.matmul(inverse, _of_rank(call, "b", (1, 2), "a vector or a matrix"), call.span)


@_builtin("cholesky", "M")
def _cholesky(call: Arguments) -> Array:
    return linear_algebra.cholesky(call.context, call["M"], call.span, "the argument of cholesky")


@_builtin("interp", "x xs ys")
def _interp(call: Arguments) -> Array:
    x, xs, ys = call["x"], *(_filled(call, _of_rank(call, name, (1,), "a vector")) for name in ("xs", "ys"))
    if xs.shape != ys.shape:
        raise call.span.error(f"interp has {xs.size} points but {ys.size} values", "give one value for each point")
    count = xs.size - 1
    left, right = shapes.rows(xs, 0, count), shapes.rows(xs, 1, count)
    call.context.require_that(
        functools.partial(apply, "lt"), [left, right], "the points of interp must increase", call.given["xs"].span
    )
    rises = arrays.elementwise(sub, shapes.rows(ys, 1, count), shapes.rows(ys, 0, count))
    slopes = arrays.elementwise(lambda rise, a, b: div(rise, sub(b, a)), rises, left, right)

    def element(*index: Node) -> Node:
        # A sum of ramps has no comparison in it, so it is plainly continuous to the passes that follow.
        def ramp(k: Node) -> Node:
            return mul(slopes.at(k), sub(clip(x.at(*index), left.at(k), right.at(k)), left.at(k)))

        return add(ys.at(0), arrays.fold("sum", count, ramp, index))

    return arrays.build(x.shape, element)
