"""Compound Poisson processes: what one adds over a step."""

from __future__ import annotations

import functools
import math

from ctlc.compiler import arrays
from ctlc.compiler.arrays import Array, Shape, elementwise
from ctlc.compiler.checker import distributions, samplers, shapes
from ctlc.compiler.checker.arguments import Arguments
from ctlc.compiler.checker.context import Source
from ctlc.compiler.checker.definitions import Definitions
from ctlc.compiler.checker.usage import OF_STEP, Use, admit, value_for
from ctlc.compiler.graph import Level, Node, buffers_read, load
from ctlc.compiler.operations import add, apply, mul, total, where
from ctlc.compiler.problem import DT, Draw, Jumps
from ctlc.dsl import syntax

_MOST_JUMPS = 8  # in a step. At one expected jump a step, about one step in a million would have more.
_MOST_EXPECTED = 1 + 1e-6
_UNIT = distributions.Law((), lambda shape, _: arrays.broadcast(arrays.scalar(1), shape), None)


def jumps(definitions: Definitions, declaration: syntax.Declaration) -> Jumps:
    assert isinstance(declaration.law, syntax.Call)
    evaluator, context, name = definitions.evaluator, definitions.context, declaration.name.text
    context.owner, shape = name, definitions.buffers[name].shape
    call = Arguments(evaluator, declaration.law, {}, ["rate", "law?"])
    expected = _expected(definitions, call.given["rate"], shape, name)
    written = call.given.get("law", declaration.law)
    law = distributions.law(evaluator, written) if "law" in call else _UNIT
    shapes.check_fit(law.shape, shape, written.span, name)
    shapes.check_size((_MOST_JUMPS, *shape), declaration.name.span)
    draws: list[Draw] = []
    source = context.source(("noise", name), draws)
    # The entries of one draw of the law jump together, unless they have rates of their own.
    clocks = shapes.common(call.span, shape[: len(shape) - len(law.shape)] + (1,) * len(law.shape), expected.shape)
    uniforms = source("uniform", clocks)
    happen = [elementwise(functools.partial(_exceeds, n), uniforms, expected) for n in range(_MOST_JUMPS)]
    increment = elementwise(_within_limit, expected, happen[0], _sum_of_jumps(law, happen, shape, source))
    admit(evaluator, increment, written, Use("the law of a jump", OF_STEP))
    context.use(increment.nodes)
    context.note_origin(increment, call.span)
    definitions.step_draws += draws
    return Jumps(increment, draws[0].buffer, tuple(draws), call.span)


def _expected(definitions: Definitions, written: syntax.Expression, shape: Shape, name: str) -> Array:
    """The mean number of jumps in a step."""
    context, span = definitions.context, written.span
    rate = value_for(definitions.evaluator, written, Use("the rate of jumps", OF_STEP))
    shapes.check_fit(rate.shape, shape, span, name)
    context.require_that(shapes.is_scale, [rate], "the rate of jumps must be finite and not negative", span)
    expected = rate.map(lambda node: mul(node, load(DT)))
    message = "a step may expect at most one jump, so use at least rate * horizon steps; rate * dt is above 1"
    context.require_that(lambda node: apply("le", node, _MOST_EXPECTED), [expected], message, span)
    return expected


def _exceeds(count: int, uniform: Node, mean: Node) -> Node:
    """1 if the Poisson number of a uniform draw exceeds `count`."""
    return shapes.as_number(apply("lt", uniform, samplers.poisson_tails(mean, count + 1)[-1]))


def _sum_of_jumps(law: distributions.Law, happen: list[Array], shape: Shape, source: Source) -> Array:
    if law.normal:  # one draw does for any number of jumps
        count = elementwise(lambda *flags: total(flags), *happen)
        parts = (count, source("normal", shape), *law.normal)
        return elementwise(lambda n, z, mean, sd: add(mul(n, mean), mul(apply("sqrt", n), mul(sd, z))), *parts)
    sizes = law.sample((_MOST_JUMPS, *shape), source)
    flags = [arrays.broadcast(each, shape) for each in happen]
    return arrays.build(
        shape, lambda *at: total(where(shapes.as_test(f.at(*at)), sizes.at(n, *at), 0) for n, f in enumerate(flags))
    )


def _within_limit(expected: Node, happens: Node, amount: Node) -> Node:
    """A rate that follows the path cannot be tested before the run, so one beyond the limit gives NaN."""
    increment = where(shapes.as_test(happens), amount, 0)
    if all(buffer.level <= Level.FIXED for buffer in buffers_read([expected])):
        return increment
    return where(apply("and", apply("le", 0, expected), apply("le", expected, _MOST_EXPECTED)), increment, math.nan)
