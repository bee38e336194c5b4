"""The part of a declaration after `in`."""

from __future__ import annotations

import math

from ctlc.compiler import arrays
from ctlc.compiler.arrays import Array, Shape
from ctlc.compiler.checker import shapes
from ctlc.compiler.checker.arguments import Arguments
from ctlc.compiler.checker.expressions import Evaluator
from ctlc.compiler.checker.usage import Use, scalar_for, value_for
from ctlc.compiler.graph import Node
from ctlc.compiler.operations import apply, clip
from ctlc.compiler.problem import Domain
from ctlc.dsl import syntax
from ctlc.dsl.habits import hint_at

_USES = {
    "state": Use("the bounds of a state", ("param", "time")),
    "control": Use("the bounds of a control", ("param", "time", "state")),
    "learn": Use("the bounds of a learn value"),
}


def domain(evaluator: Evaluator, declaration: syntax.Declaration, shape: Shape) -> Domain | None:
    written, name, use = declaration.domain, declaration.name.text, _USES[declaration.kind]
    is_control = declaration.kind == "control"
    match written:
        case None:
            return None
        case syntax.List(items=[_, _]):
            low, high = (shapes.fit(value_for(evaluator, each, use), shape, each.span, name) for each in written.items)
            message = f"the bounds of {name} must have low <= high, with a finite value between them"
            evaluator.context.require_that(_has_room, [low, high], message, written.span)
            return Domain("box", low, high)
        case syntax.Name(text="simplex") if is_control:
            if len(shape) != 1:
                raise written.span.error("only a vector can lie in the simplex", f"declare it as {name}[n]")
            return Domain("simplex")
        case syntax.Call(function="ball") if is_control:
            given = Arguments(evaluator, written, {}, ["r"]).given["r"]
            radius = arrays.scalar(scalar_for(evaluator, given, Use("the radius of a ball", use.kinds)))
            evaluator.context.require_that(
                lambda r: apply("le", 0, r), [radius], "the radius of a ball cannot be negative", given.span
            )
            return Domain("ball", radius=radius)
    hint = "write in [low, high]" + (", in simplex or in ball(r)" if is_control else "")
    if isinstance(written, syntax.List) and shape:
        hint = "write in [low, high], where low is a number or lists all the lows, and high all the highs"
    raise written.span.error(f"these are not bounds that {name} can have", hint_at(written.span, hint))


def _has_room(low: Node, high: Node) -> Node:
    finite = apply("and", apply("lt", low, math.inf), apply("lt", -math.inf, high))
    return apply("and", apply("le", low, high), finite)


def project(value: Array, box: Domain | None) -> Array:
    return arrays.elementwise(clip, value, box.low, box.high) if box and box.low and box.high else value
