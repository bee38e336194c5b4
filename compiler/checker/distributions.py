"""Distributions: how to draw from each with standard normals and uniforms, and its density."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ctlc.compiler import arrays
from ctlc.compiler.arrays import Array, Shape, elementwise
from ctlc.compiler.checker import linear_algebra, samplers, shapes
from ctlc.compiler.checker.arguments import Arguments
from ctlc.compiler.checker.context import Source, is_fixed
from ctlc.compiler.checker.shapes import describe, is_positive, is_scale
from ctlc.compiler.graph import Level, Node, buffers_read
from ctlc.compiler.operations import add, apply, div, mul, neg, sub, total, where
from ctlc.dsl import syntax
from ctlc.dsl.errors import suggestion

if TYPE_CHECKING:
    from ctlc.compiler.checker.expressions import Evaluator, Scope

_HALF_LOG_2PI = math.log(2 * math.pi) / 2
_TOTAL_PROBABILITY_TOLERANCE = 1e-6
_NO_DENSITY = 1e30  # a potential outside the support; infinity would turn a mixture's sum into NaN
_OTHER_LAWS = {
    **dict.fromkeys(("N", "gaussian"), "normal(mean, sd), with the deviation and not the variance"),
    "t": "student_t(dof)",
    "binomial": "`noise B[n] ~ bernoulli(p)`, and use sum(B)",
    "beta": "`noise G[2] ~ gamma([a, b], 1)`, and use G[0] / sum(G)",
}
_log, _exp = functools.partial(apply, "log"), functools.partial(apply, "exp")


@dataclass(frozen=True)
class Law:
    """A law on arrays of `shape`. A larger array is filled with independent draws.

    The sum of `potential(x)` is -log density. It has the shape of `x` less any last dimensions within which
    entries are dependent.
    """

    shape: Shape
    sample: Callable[[Shape, Source], Array]
    potential: Callable[[Array], Array] | None
    support: tuple[Array, Array] | None = None
    normal: tuple[Array, Array] | None = None  # the mean and deviation, if the entries are independent normals
    opaque: bool = False  # a draw takes many operations, and no gradient passes through them


def law(evaluator: Evaluator, expression: syntax.Expression, scope: Scope | None = None) -> Law:
    name = expression.function if isinstance(expression, syntax.Call) else getattr(expression, "text", "")
    if name == "jumps":
        raise expression.span.error("jumps(...) is a process, not a law", "write `noise P ~ jumps(rate, DIST)`")
    if name == "gibbs":
        raise expression.span.error("gibbs(U) cannot be drawn from", "it stands alone after the ~ of a reference line")
    if not isinstance(expression, syntax.Call) or name not in _LAWS:
        forms = {each: f"{each}({', '.join(parameters)})" for each, (parameters, _) in _LAWS.items()}
        hint = suggestion(name, forms, f"the distributions are {', '.join(forms)}")
        form = (forms | _OTHER_LAWS).get(name)
        if isinstance(expression, syntax.Number):
            form = f"a fixed value as choice([{expression.value:g}])"
        raise expression.span.error("this is not a distribution", f"write {form}" if form else hint)
    parameters, make = _LAWS[name]
    return make(Arguments(evaluator, expression, scope or {}, parameters))


def _scale(call: Arguments, name: str) -> Array:
    value, message = call[name], f"the {name} of {call.function} must be finite and not negative"
    call.context.require_that(is_scale, [value], message, call.given[name].span)
    return value


def gaussian(mean: Array, sd: Array, shape: Shape = ()) -> Law:
    def potential(x: Node, centre: Node, scale: Node) -> Node:
        z = div(sub(x, centre), scale)
        return add(mul(0.5, mul(z, z)), add(_log(scale), _HALF_LOG_2PI))

    return Law(
        shape,
        lambda full, source: elementwise(lambda z, m, s: add(m, mul(s, z)), source("normal", full), mean, sd),
        lambda x: elementwise(potential, x, mean, sd),
        normal=(mean, sd),
    )


def _normal(call: Arguments) -> Law:
    mean, sd = (call[name] if name in ("mean", "m") else _scale(call, name) for name in _LAWS[call.function][0])
    return gaussian(mean, sd, shapes.common(call.span, mean.shape, sd.shape))


def _lognormal(call: Arguments) -> Law:
    normal = _normal(call)

    def potential(x: Array) -> Array:
        assert normal.potential
        return elementwise(add, normal.potential(x.map(_log)), x.map(_log))

    return Law(normal.shape, lambda full, source: normal.sample(full, source).map(_exp), potential, _positive())


def _positive() -> tuple[Array, Array]:
    return arrays.scalar(0), arrays.scalar(math.inf)


def _mvnormal(call: Arguments) -> Law:
    mean, span = call["mean"], call.given["cov"].span
    factor = linear_algebra.cholesky(call.context, call["cov"], span, "the covariance of mvnormal")
    size = factor.shape[0]
    if mean.shape[-1:] not in ((), (size,)):
        message = f"the mean has {describe(mean.shape)}, but the covariance {describe(factor.shape)}"
        raise call.span.error(message, f"give a mean of size {size}")

    def sample(shape: Shape, source: Source) -> Array:
        z = source("normal", shape)
        return elementwise(add, mean, arrays.matmul(factor, z) if len(shape) == 1 else _times_transposed(z, factor))

    def potential(x: Array) -> Array:
        z = _times_transposed(elementwise(sub, x, mean), linear_algebra.inverse(call.context, factor, span, "mvnormal"))
        scales = linear_algebra.diagonal(factor)
        terms = elementwise(lambda each, s: add(mul(0.5, mul(each, each)), add(_log(s), _HALF_LOG_2PI)), z, scales)
        return arrays.reduce("sum", terms, [len(x.shape) - 1])

    if size == 1 and len(mean.shape) <= 1:
        return gaussian(mean, linear_algebra.diagonal(factor), (1,))
    return Law(mean.shape or (size,), sample, potential)


def _times_transposed(rows: Array, matrix: Array) -> Array:
    return arrays.matmul(rows, shapes.transpose(matrix))


def _uniform(call: Arguments) -> Law:
    low, high = call["lo"], call["hi"]
    width = shapes.combine(call.span, sub, high, low)
    call.context.require_that(is_scale, [width], "uniform needs finite bounds with lo <= hi", call.span)
    return Law(
        width.shape,
        lambda full, source: elementwise(lambda u, a, w: add(a, mul(w, u)), source("uniform", full), low, width),
        lambda x: arrays.broadcast(width.map(_log), x.shape),
        (low, high),
    )


def _exponential(call: Arguments) -> Law:
    mean = _scale(call, "mean")
    return Law(
        mean.shape,
        lambda full, source: elementwise(lambda u, m: mul(neg(m), _log(u)), source("uniform", full), mean),
        lambda x: elementwise(lambda each, m: add(div(each, m), _log(m)), x, mean),
        _positive(),
    )


def _drawn(call: Arguments, name: str, test: Callable[[Node], Node], wanted: str) -> tuple[Array, Callable[..., Node]]:
    """An argument, and a guard that makes the draw NaN where it fails a test that cannot be made before the run."""
    value = call[name]
    call.context.require_that(test, [value], f"the {name} of {call.function} must be {wanted}", call.given[name].span)
    is_tested = all(buffer.level <= Level.FIXED for buffer in buffers_read(value.nodes))
    return value, lambda draw, argument: draw if is_tested else where(test(argument), draw, math.nan)


def _bernoulli(call: Arguments) -> Law:
    p, guard = _drawn(call, "p", lambda p: apply("and", apply("le", 0, p), apply("le", p, 1)), "between 0 and 1")

    def draw(u: Node, chance: Node) -> Node:
        return guard(shapes.as_number(apply("lt", u, chance)), chance)

    return Law(p.shape, lambda full, source: elementwise(draw, source("uniform", full), p), None)


def _poisson(call: Arguments) -> Law:
    mean, guard = _drawn(call, "mean", is_scale, "finite and not negative")

    def draw(z: Node, each: Node) -> Node:
        return guard(samplers.poisson(z, each), each)

    return Law(mean.shape, lambda full, source: elementwise(draw, source("normal", full), mean), None, opaque=True)


def _student(call: Arguments) -> Law:
    dof, guard = _drawn(call, "dof", is_positive, "positive and finite")

    def draw(radial: Node, angular: Node, each: Node) -> Node:
        return guard(samplers.student(radial, angular, each), each)

    def sample(full: Shape, source: Source) -> Array:
        return elementwise(draw, source("uniform", full), source("uniform", full), dof)

    return Law(dof.shape, sample, None, opaque=is_fixed(dof))


def _gamma(call: Arguments) -> Law:
    (shape, guard), scale = _drawn(call, "shape", is_positive, "positive and finite"), _scale(call, "scale")

    def draw(k: Node, unit: Node, *draws: Node) -> Node:
        return guard(mul(unit, samplers.gamma(k, draws[::2], draws[1::2])), k)

    def sample(full: Shape, source: Source) -> Array:
        tries = [(source("normal", full), source("uniform", full)) for _ in range(samplers.GAMMA_TRIES)]
        return elementwise(draw, shape, scale, *(each for pair in tries for each in pair))

    return Law(
        shapes.common(call.span, shape.shape, scale.shape), sample, None, opaque=is_fixed(shape) and is_fixed(scale)
    )


def _probabilities(call: Arguments, count: int) -> Array:
    chances, span = call["probabilities"], call.given["probabilities"].span
    if chances.shape != (count,):
        message = f"there are {count} outcomes, but the probabilities have {describe(chances.shape)}"
        raise span.error(message, "give one probability for each")
    call.context.require_that(is_scale, [chances], "probabilities cannot be negative", span)
    gap = arrays.reduce("sum", chances).map(lambda node: apply("abs", sub(node, 1)))
    call.context.require_that(
        lambda node: apply("le", node, _TOTAL_PROBABILITY_TOLERANCE), [gap], "probabilities must sum to 1", span
    )
    return chances


def _running_totals(vector: Array) -> Array:
    """A long vector's are found by doubling, so that the work does not grow with the square of its length."""
    size, shift = vector.size, 1
    if arrays.is_short(size):
        return arrays.build((size,), lambda k: total(vector.at(n) for n in range(k.data + 1)))
    while shift < size:
        earlier = [arrays.broadcast(arrays.scalar(0), (shift,)), shapes.rows(vector, 0, size - shift)]
        vector, shift = elementwise(add, vector, arrays.concatenate(earlier)), 2 * shift
    return vector


def _outcomes(count: int, chances: Array | None, uniforms: Array) -> Array:
    """For each uniform draw, the number of an outcome as a real."""
    if chances is None:
        return uniforms.map(lambda u: apply("min", apply("floor", mul(count, u)), count - 1))

    thresholds = _running_totals(chances)

    def passed(*index: Node) -> Node:
        u = uniforms.at(*index)
        return arrays.fold("sum", count - 1, lambda k: shapes.as_number(apply("lt", thresholds.at(k), u)), index)

    return arrays.build(uniforms.shape, passed)


def _choice(call: Arguments) -> Law:
    name = "matrix" if call.function == "rows" else "values"
    values = call[name]
    if not values.size or (len(values.shape) != 2 if name == "matrix" else not values.shape):
        message = f"{call.function} cannot draw from {describe(values.shape)}"
        raise call.given[name].span.error(message, "write choice([a, b, ...]), or rows(MATRIX)")
    count, event = int(values.shape[0]), values.shape[1:]
    chances = _probabilities(call, count) if "probabilities" in call else None

    def sample(shape: Shape, source: Source) -> Array:
        split = len(shape) - len(event)
        numbers = _outcomes(count, chances, source("uniform", shape[:split]))

        def element(*index: Node) -> Node:
            within = (0 if size == 1 else each for size, each in zip(event, index[split:], strict=True))
            return values.at(apply("index", numbers.at(*index[:split])), *within)

        return arrays.build(shape, element)

    return Law(event, sample, None)


def _mixture(call: Arguments) -> Law:
    laws = [law(call.evaluator, each, call.scope) for each in call.rest]
    chances = _probabilities(call, len(laws))
    event = shapes.common(call.span, *(each.shape for each in laws))

    def sample(shape: Shape, source: Source) -> Array:
        leading = shape[: len(shape) - len(event)]
        numbers = arrays.reshape(_outcomes(len(laws), chances, source("uniform", leading)), leading + (1,) * len(event))

        def choose(number: Node, *options: Node) -> Node:
            chosen = options[-1]
            for n in reversed(range(len(options) - 1)):
                chosen = where(apply("eq", number, n), options[n], chosen)
            return chosen

        return elementwise(choose, numbers, *(each.sample(shape, source) for each in laws))

    def mixed(*potentials: Node) -> Node:
        least = functools.reduce(functools.partial(apply, "min"), potentials)
        return sub(least, _log(total(mul(chances.at(n), _exp(sub(least, each))) for n, each in enumerate(potentials))))

    def potential(x: Array) -> Array:
        return elementwise(mixed, *(_component_potential(each, x, len(x.shape) - len(event)) for each in laws))

    support = None
    if len(boxes := [each.support for each in laws if each.support]) == len(laws):
        support = functools.reduce(_hull, boxes)
    return Law(event, sample, potential if all(each.potential for each in laws) else None, support)


def _hull(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
    lowest, highest = functools.partial(apply, "min"), functools.partial(apply, "max")
    return elementwise(lowest, a[0], b[0]), elementwise(highest, a[1], b[1])


def _component_potential(component: Law, x: Array, rank: int) -> Array:
    """The potential of one law of a mixture, summed over all but the first `rank` dimensions."""
    assert component.potential

    def summed(array: Array) -> Array:
        return arrays.reduce("sum", array, range(rank, len(array.shape)))

    def outside(value: Node, low: Node, high: Node) -> Node:
        return shapes.as_number(apply("or", apply("lt", value, low), apply("lt", high, value)))

    potential = summed(component.potential(x))
    if component.support is None:
        return potential
    misses = summed(elementwise(outside, x, *component.support))
    return elementwise(lambda miss, value: where(shapes.as_test(miss), _NO_DENSITY, value), misses, potential)


_LAWS: dict[str, tuple[list[str], Callable[[Arguments], Law]]] = {
    "normal": (["mean", "sd"], _normal),
    "mvnormal": (["mean", "cov"], _mvnormal),
    "uniform": (["lo", "hi"], _uniform),
    "exponential": (["mean"], _exponential),
    "lognormal": (["m", "s"], _lognormal),
    "gamma": (["shape", "scale"], _gamma),
    "student_t": (["dof"], _student),
    "poisson": (["mean"], _poisson),
    "bernoulli": (["p"], _bernoulli),
    "choice": (["values", "probabilities?"], _choice),
    "rows": (["matrix"], _choice),
    "mixture": (["probabilities", "law..."], _mixture),
}
NAMES = (*_LAWS, "gibbs", "jumps")
