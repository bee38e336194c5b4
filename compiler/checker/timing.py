"""The horizon, the time step and discounting."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from ctlc.compiler import arrays
from ctlc.compiler.checker.definitions import Definitions
from ctlc.compiler.checker.limits import MOST_STEPS
from ctlc.compiler.checker.shapes import is_positive, is_scale
from ctlc.compiler.checker.usage import Use, scalar_for
from ctlc.compiler.graph import ONE, Buffer, Level, Node, const, load
from ctlc.compiler.operations import add, apply, div, is_finite, mul, neg, sub
from ctlc.compiler.problem import DT, Param
from ctlc.dsl import syntax
from ctlc.dsl.errors import Span

DEFAULT_STEPS = 100
_OFF_GRID = 1e-6  # in steps


def nearest_step(steps: Node) -> Node:
    return apply("floor", add(steps, 0.5))


def is_on_grid(steps: Node) -> Node:
    """Whether a number of steps is whole but for rounding, as 0.3 / 0.1 is."""
    return apply("le", apply("abs", sub(steps, nearest_step(steps))), _OFF_GRID)


def _is_count(node: Node) -> Node:
    tests = [apply("le", 1, nearest_step(node)), apply("le", node, MOST_STEPS), is_on_grid(node)]
    return functools.reduce(functools.partial(apply, "and"), tests)


_Rule = tuple[Callable[[Node], Node], str]
_LENGTH: _Rule = (is_positive, "the horizon must be positive and finite")
_STEP: _Rule = (is_positive, "the time step must be positive and finite")
_COUNT: _Rule = (_is_count, f"the number of steps must be a whole number from 1 to {MOST_STEPS:,}")


def _run_time(definitions: Definitions, value: Node, name: str, rule: _Rule, span: Span) -> Node:
    """A number of the horizon line, kept out of the graph so that changing it compiles nothing."""
    context = definitions.context
    context.require_that(rule[0], [arrays.scalar(value)], rule[1], span)
    known = context.constant(arrays.scalar(value))
    if known is None:
        return value
    settable = name not in definitions.declarations
    buffer = Buffer(name if settable else f"the {name}", (), Level.FIXED)
    read = context.add_param(Param(buffer, np.array(known), span, settable))
    context.require_that(rule[0], [read], rule[1], span)
    return read.node


def steps_and_dt(definitions: Definitions, line: syntax.Horizon, continuous: bool) -> tuple[Node | None, Node | None]:
    def number(expression: syntax.Expression) -> Node:
        return scalar_for(definitions.evaluator, expression, Use("the horizon"))

    definitions.context.owner = "horizon"
    length, extra = number(line.length), line.steps or line.step
    endless = length is const(math.inf)
    if extra and not continuous:
        hint = "no state has a dx line, so time is discrete: write `horizon K` for K steps"
        raise extra.span.error("discrete time has no time step to choose", hint)
    if endless and line.steps:
        raise line.steps.span.error("an infinite horizon has no number of steps", "write `horizon inf step h`")
    if line.step and not endless:
        raise line.step.span.error(
            "a finite horizon takes a number of steps", "write `horizon T steps K`, with K = T / h"
        )
    if not continuous:
        if endless:
            return None, ONE
        return nearest_step(_run_time(definitions, length, "horizon", _COUNT, line.length.span)), ONE
    if endless:
        return None, _run_time(definitions, number(line.step), "step", _STEP, line.step.span) if line.step else None
    length = _run_time(definitions, length, "horizon", _LENGTH, line.length.span)
    count, span = (number(line.steps), line.steps.span) if line.steps else (const(DEFAULT_STEPS), line.span)
    steps = nearest_step(_run_time(definitions, count, "steps", _COUNT, span))
    return steps, div(length, steps)


def not_negative(definitions: Definitions, expression: syntax.Expression, what: str) -> Node:
    value = scalar_for(definitions.evaluator, expression, Use(what))
    message = f"{what} must be finite and not negative"
    definitions.context.require_that(is_scale, [arrays.scalar(value)], message, expression.span)
    return value


def discount(
    definitions: Definitions, line: syntax.Discount | None, continuous: bool, endless: bool
) -> tuple[Node, Node | None]:
    """The factor for one step, and the rate if one is given."""
    if line is None:
        return ONE, None
    if continuous and line.kind == "factor":
        raise line.span.error("continuous time is discounted at a rate", "write `discount rate r`")
    if not continuous and line.kind == "rate":
        raise line.span.error("discrete time is discounted by a factor each step", "write `discount factor a`")
    definitions.context.owner = "discount"
    what, span = f"the discount {line.kind}", line.value.span
    value = scalar_for(definitions.evaluator, line.value, Use(what))

    def require(test: Callable[[Node], Node], wanted: str) -> None:
        definitions.context.require_that(test, [arrays.scalar(value)], f"{what} must be {wanted}", span)

    require(is_finite, "finite")
    if endless:
        require(lambda node: apply("le", 0, node), "at least 0 on an infinite horizon")
    if endless and not continuous:
        require(lambda node: apply("le", node, 1), "at most 1 on an infinite horizon")
    elif not continuous:
        require(is_positive, "positive")
    return (apply("exp", mul(neg(value), load(DT))), value) if continuous else (value, None)
