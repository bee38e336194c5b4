"""States: where they start, and how one step moves them."""

from __future__ import annotations

import functools
from collections.abc import Iterable

from ctlc.compiler import arrays
from ctlc.compiler.arrays import Array
from ctlc.compiler.checker import distributions, domains, linear_algebra, shapes
from ctlc.compiler.checker.definitions import Definitions, place_of
from ctlc.compiler.checker.linearity import Linearity
from ctlc.compiler.checker.ordering import in_order
from ctlc.compiler.checker.usage import OF_STEP, Use, admit, at_step, value_for
from ctlc.compiler.graph import ONE, ZERO, Buffer, Level, Node, buffers_read, load
from ctlc.compiler.operations import add, apply, mul, real, sub, where
from ctlc.compiler.problem import DT, STEP, Domain, Draw, State
from ctlc.dsl import syntax
from ctlc.dsl.errors import suggestion

_INITIAL = Use("an initial value", ("param", "learn", "state"))
_DYNAMICS = Use("the dynamics", OF_STEP)


def lines_by_state(definitions: Definitions, equations: Iterable[syntax.Equation]) -> dict[str, syntax.Equation]:
    """The one `dx` or `next` line of each state, in the order of their declarations."""
    states = definitions.of_kind("state")
    lines: dict[str, syntax.Equation] = {}
    for line in equations:
        text = name = line.name.text
        if line.kind == "next":
            definitions.lookup(line.name, "state")
        elif not text.startswith("d") or (name := text[1:]) not in states:
            otherwise = f"to name a value, write `let {text} = ...` or `param {text} = ...`"
            if text.startswith("d") and name.isidentifier():
                otherwise = f"declare `state {name} = ...`; {otherwise}"
            hint = suggestion(text, [f"d{state}" for state in states], otherwise)
            hint = f"write `d{text} = ...` or `next {text} = ...`" if text in states else hint
            raise line.name.span.error(f"{text} is not the differential of a state", hint)
        if (earlier := lines.setdefault(name, line)) is not line:
            message = f"the state {name} already has its dynamics, on {place_of(earlier.span, line.span)}"
            raise line.name.span.error(message, "put all its terms in one line")
    for name, declaration in states.items():
        if name not in lines:
            hint = f"add `d{name} = ...` or `next {name} = ...`; a value that never moves is a param"
            raise declaration.name.span.error(f"the state {name} has no dynamics", hint)
    return {name: lines[name] for name in states}


def states(
    definitions: Definitions, lines: dict[str, syntax.Equation], continuous: bool, start_draws: list[Draw]
) -> list[State]:
    boxes = {}
    for name, declaration in definitions.of_kind("state").items():
        definitions.context.owner = f"{name} bounds"
        boxes[name] = domains.domain(definitions.evaluator, declaration, definitions.buffers[name].shape)
    initial = _initial_values(definitions, boxes, start_draws)
    following = _next_values(definitions, lines, boxes, continuous)
    return [State(definitions.buffers[name], initial[name], following[name], line.span) for name, line in lines.items()]


def _within(value: Array, box: Domain | None, step: Node) -> Array:
    if box and box.low and box.high:
        box = Domain("box", at_step(box.low, step), at_step(box.high, step))
    return domains.project(value, box)


def _initial_values(definitions: Definitions, boxes: dict[str, Domain | None], draws: list[Draw]) -> dict[str, Array]:
    evaluator, context = definitions.evaluator, definitions.context
    declarations, values = definitions.of_kind("state"), {}
    for name, declaration in declarations.items():
        context.owner, shape = f"{name} start", definitions.buffers[name].shape
        if declaration.value:
            value = shapes.fit(value_for(evaluator, declaration.value, _INITIAL), shape, declaration.value.span, name)
        else:
            assert declaration.law
            law = distributions.law(evaluator, declaration.law)
            value = definitions.sample(law, shape, declaration.law.span, ("state", name), draws)
            admit(evaluator, value, declaration.law, _INITIAL)
            context.use(value.nodes)
        values[name] = _within(value, boxes[name], ZERO)

    # One state may start from another.
    uses = {name: [buffer.name for buffer in buffers_read(value.nodes)] for name, value in values.items()}
    settled: dict[Buffer, Array] = {}
    for name in in_order({name: each.name.span for name, each in declarations.items()}, uses):
        values[name] = settled[definitions.buffers[name]] = context.substitute(values[name], settled)
    return values


def _next_values(
    definitions: Definitions, lines: dict[str, syntax.Equation], boxes: dict[str, Domain | None], continuous: bool
) -> dict[str, Array]:
    evaluator, context = definitions.evaluator, definitions.context
    brownian = {name: each for name, each in definitions.of_kind("noise").items() if not each.law}

    # Differentials are buffers of their own until linearity is checked, since t reads the time step too.
    stand_ins = {
        f"d{name}": Buffer(f"d {name}", definitions.buffers[name].shape, Level.PATH) for name in [*lines, *brownian]
    }
    stand_ins["dt"] = Buffer("d t", (), Level.FIXED)
    scope = {name: arrays.read(buffer) for name, buffer in stand_ins.items()}
    increments = {stand_ins["dt"]: arrays.read(DT)}
    for name, declaration in brownian.items():
        if not continuous:
            hint = f"in discrete time write `noise {name} ~ normal(0, 1)`"
            raise declaration.name.span.error(f"{name} is a Brownian motion, but no state has a dx line", hint)
        increments[stand_ins[f"d{name}"]] = _brownian_increment(definitions, declaration)

    linearity, right_sides = Linearity(stand_ins.values()), {}
    for name, line in lines.items():
        context.owner = f"{name} dynamics"
        if line.kind == "next":
            value = value_for(evaluator, line.value, _DYNAMICS, {"dt": arrays.read(DT)} if continuous else {})
        else:
            evaluator.linearity = linearity
            value = value_for(evaluator, line.value, _DYNAMICS, scope)
            evaluator.linearity = None
            linearity.check_whole(value, line.value.span)
        right_sides[f"d{name}"] = shapes.fit(value, definitions.buffers[name].shape, line.value.span, name)

    names = {buffer: name for name, buffer in stand_ins.items()}
    uses = {
        name: [names.get(buffer, "") for buffer in buffers_read(value.nodes)] for name, value in right_sides.items()
    }
    following = {}
    for differential in in_order({f"d{name}": line.span for name, line in lines.items()}, uses):
        name = differential[1:]
        now, right_side = evaluator.values[name], context.substitute(right_sides[differential], increments)
        moved = right_side if lines[name].kind == "next" else arrays.elementwise(add, now, right_side)
        following[name] = _within(moved, boxes[name], add(real(STEP), 1))
        context.note_origin(following[name], lines[name].span)
        as_written = lines[name].kind == "d" and boxes[name] is None
        increments[stand_ins[differential]] = (
            right_side if as_written else arrays.elementwise(sub, following[name], now)
        )
    return following


def _brownian_increment(definitions: Definitions, declaration: syntax.Declaration) -> Array:
    name = definitions.context.owner = declaration.name.text
    normals = definitions.draw(("noise", name), definitions.step_draws, "normal", definitions.buffers[name].shape)
    if declaration.correlation:
        normals = arrays.matmul(_correlation_factor(definitions, declaration.correlation, normals), normals)
    return normals.map(functools.partial(mul, apply("sqrt", load(DT))))


def _correlation_factor(definitions: Definitions, written: syntax.Expression, normals: Array) -> Array:
    context, span = definitions.context, written.span
    if len(normals.shape) != 1:
        raise span.error("only a vector of noises can have a correlation", "declare its size, as in noise W[2]")
    matrix, shape = value_for(definitions.evaluator, written, Use("a correlation")), normals.shape * 2
    if not matrix.shape:
        common = matrix.node
        matrix = arrays.build(shape, lambda i, j: where(apply("eq", real(i), real(j)), ONE, common))
    if matrix.shape != shape:
        message = f"the correlation has {shapes.describe(matrix.shape)}, but there are {normals.size} noises"
        raise span.error(message, f"give a matrix of {shapes.describe(shape)}, or one number for every pair")
    context.require_that(
        functools.partial(linear_algebra.nearly_equal, ONE),
        [linear_algebra.diagonal(matrix)],
        "a correlation matrix must have 1 on its diagonal",
        span,
    )
    factor = linear_algebra.cholesky(context, matrix, span, "the correlation matrix")
    context.use(factor.nodes)
    return factor
