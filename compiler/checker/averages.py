"""The functions of a law: avg over weights or controls, E over paths, and distances to a target."""

from __future__ import annotations

from ctlc.compiler import arrays, indexing
from ctlc.compiler.arrays import Array
from ctlc.compiler.checker import distributions, shapes
from ctlc.compiler.checker.arguments import Arguments
from ctlc.compiler.checker.context import is_closed, is_fixed, is_per_particle, outer_axes
from ctlc.compiler.checker.linearity import Form
from ctlc.compiler.graph import Level, Node, buffers_read, extent, position
from ctlc.compiler.operations import apply, div, mul, real
from ctlc.compiler.problem import PARTICLE, Average, Distance, Draw


def avg(call: Arguments) -> Array:
    def mean(node: Node) -> Node:
        for axis in node.axes:
            if axis.name == PARTICLE.name:  # the default policy's neurons have its name, and a size of their own
                return mul(div(1, apply("max", real(extent(axis.size)), 1)), indexing.reduce("sum", node, axis))
        return node

    f, context = call["f"], call.context
    if is_per_particle(f):
        return f.map(mean)
    if any(context.roles.get(buffer, ("",))[0] == "control" for buffer in buffers_read(f.nodes)):
        return _stand_in(call, f, context.action_averages, Level.PATH)
    kinds = {kind for kind, _ in context.dependencies(f)} - {"time"}
    if kinds and not kinds & {"weights", "control"}:
        hint = "avg integrates over their law; the mean of an array is mean(x), and the mean over paths E(x)"
        raise call.span.error("there are no weights or controls inside this avg", hint)
    return f


def expectation(call: Arguments) -> Array:
    f = call["f"]
    if all(node.level < Level.PATH for node in f.nodes):
        return f
    _check_of_paths(call, f)
    return _stand_in(call, f, call.context.expectations, Level.SHARED)


def distance(call: Arguments) -> Array:
    context, x, target = call.context, call["x"], call.given["target"]
    if not x.size:
        raise call.given["x"].span.error(f"{call.function} of an empty array has no value", "check its slice")
    _check_of_paths(call, x)
    _check_no_differential(call, x)
    law, shape = distributions.law(call.evaluator, target, call.scope), x.shape or (1,)
    if arrays.common_shape(law.shape, shape) != shape:
        found = f"{'has' if x.shape else 'is'} {shapes.describe(x.shape)}"
        message = f"the value {found}, but a draw of the target has {shapes.describe(law.shape)}"
        raise target.span.error(message, "a list of numbers to draw from is choice(values), and a table rows(MATRIX)")
    draws: list[Draw] = []
    sample = law.sample(shape, context.source(("param", "target"), draws))
    for kind, name in context.dependencies(sample):
        if kind not in ("param", "time"):
            raise target.span.error(f"a target law cannot depend on {name}", "it may use consts, params, t")
    parts = [x, sample, *([_bandwidth(call)] if "bandwidth" in call else [])]
    if any(map(is_per_particle, parts)):
        raise call.span.error(f"only the first argument of {call.function} may use weights", "use consts and params")
    if not all(map(is_closed, parts)):
        raise call.evaluator.in_long_loop(call.span, call.function)
    buffer = context.hidden(call.function, (), Level.SHARED)
    context.roles[buffer] = ("distance", call.function)
    context.stands_for[buffer] = [node for part in parts for node in part.nodes]
    context.distances.append(
        Distance(
            buffer,
            "mmd" if call.function == "mmd" else "energy_distance",
            arrays.flatten([x]),
            arrays.flatten([sample]),
            tuple(draws),
            parts[2].node if parts[2:] else None,
            call.span,
        )
    )
    return arrays.read(buffer)


def _bandwidth(call: Arguments) -> Array:
    span = call.given["bandwidth"].span
    value = arrays.scalar(shapes.single(call["bandwidth"], span, "the bandwidth"))
    if is_closed(value) and not is_fixed(value):
        raise span.error("the bandwidth cannot change along a path", "it may use consts, params")
    call.context.require_that(shapes.is_positive, [value], "the bandwidth must be positive and finite", span)
    return value


def _check_of_paths(call: Arguments, value: Array) -> None:
    if is_per_particle(value):
        message = f"the weights inside {call.function}(...) must be inside an avg of their own"
        raise call.span.error(message, f"write {call.function}(avg(...))")
    for kind, name in call.context.dependencies(value):
        if kind == "distance":
            hint = "it is the same on every path, so move it outside"
            raise call.span.error(f"{name} cannot stand inside {call.function}(...)", hint)


def _check_no_differential(call: Arguments, value: Array) -> None:
    if call.evaluator.linearity and Form.LINEAR in call.evaluator.linearity.forms(value):
        hint = f"move it outside, as in {call.function}(...) dt"
        raise call.span.error(f"a differential cannot stand inside {call.function}(...)", hint)


def _stand_in(call: Arguments, value: Array, averages: list[Average], level: Level) -> Array:
    """A buffer for the mean of `value`. It has a leading dimension for each long loop that the value varies in."""
    _check_no_differential(call, value)
    context, loops = call.context, outer_axes(value)
    shape = (*(axis.size for axis in loops), *value.shape)
    shapes.check_size(shape, call.span)

    def element(*index: Node) -> Node:
        return indexing.gather(value.at(*index[len(loops) :]), dict(zip(loops, index, strict=False)))

    whole = arrays.build(shape, element) if loops else value

    def make() -> Array:
        buffer = context.hidden(call.function, shape, level)
        if level == Level.SHARED:
            context.roles[buffer] = ("expectation", "E(...)")
        context.stands_for[buffer] = whole.nodes
        averages.append(Average(buffer, whole, call.span))
        return arrays.read(buffer)

    mean = context.once((call.function, shape, *whole.nodes), make)
    return arrays.build(value.shape, lambda *index: mean.at(*map(position, loops), *index))
