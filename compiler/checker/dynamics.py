"""States: where they start, and how one step moves them."""

from __future__ import annotations

from collections.abc import Iterable

from ctlc.compiler import arrays
from ctlc.compiler.arrays import Array
from ctlc.compiler.checker import distributions, domains, shapes
from ctlc.compiler.checker.definitions import Definitions, place_of
from ctlc.compiler.checker.differentials import Differentials
from ctlc.compiler.checker.ordering import in_order
from ctlc.compiler.checker.usage import OF_STEP, Use, admit, at_step, value_for
from ctlc.compiler.graph import ZERO, Buffer, Node, buffers_read
from ctlc.compiler.operations import add, real, sub
from ctlc.compiler.problem import DT, STEP, Domain, Draw, Motion, Problem, State
from ctlc.dsl import syntax
from ctlc.dsl.errors import suggestion
from ctlc.dsl.habits import hint_at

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
            raise line.name.span.error(f"{text} is not the differential of a state", hint_at(line.name.span, hint))
        if (earlier := lines.setdefault(name, line)) is not line:
            message = f"the state {name} already has its dynamics, on {place_of(earlier.span, line.span)}"
            raise line.name.span.error(message, "put all its terms in one line")
    for name, declaration in states.items():
        if name not in lines:
            hint = f"add `d{name} = ...` or `next {name} = ...`; a value that never moves is a param"
            raise declaration.name.span.error(f"the state {name} has no dynamics", hint)
    return {name: lines[name] for name in states}


def states(
    definitions: Definitions, differentials: Differentials, lines: dict[str, syntax.Equation], problem: Problem
) -> list[State]:
    boxes = {}
    for name, declaration in definitions.of_kind("state").items():
        definitions.context.owner = f"{name} bounds"
        boxes[name] = domains.domain(definitions.evaluator, declaration, definitions.buffers[name].shape)
    initial = _initial_values(definitions, boxes, problem.start_draws)
    right_sides = {name: _right_side(definitions, differentials, name, line, problem) for name, line in lines.items()}
    uses = {f"d{name}": differentials.read_by(value) for name, value in right_sides.items()}
    found = {}
    for differential in in_order({f"d{name}": line.span for name, line in lines.items()}, uses):
        name = differential[1:]
        line, box = lines[name], boxes[name]
        following, motion, shock = _step(definitions, differentials, name, line, right_sides[name], box)
        found[name] = State(definitions.buffers[name], initial[name], following, line.span, motion, box, shock)
    return [found[name] for name in lines]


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


def _right_side(
    definitions: Definitions, differentials: Differentials, name: str, line: syntax.Equation, problem: Problem
) -> Array:
    definitions.context.owner = f"{name} dynamics"
    if line.kind == "d":
        value = differentials.right_side(line.value, _DYNAMICS)
    elif problem.dt is None:
        raise line.span.error("a next line needs a time step", "write `horizon inf step h`")
    else:
        scope = {"dt": arrays.read(DT)} if problem.continuous else {}
        value = value_for(definitions.evaluator, line.value, _DYNAMICS, scope)
    return shapes.fit(value, definitions.buffers[name].shape, line.value.span, name)


def _step(
    definitions: Definitions,
    differentials: Differentials,
    name: str,
    line: syntax.Equation,
    right_side: Array,
    box: Domain | None,
) -> tuple[Array, Motion | None, Array | None]:
    """A state's next value, its motion and its shock. Later lines may then read its differential."""
    now, change = definitions.evaluator.values[name], differentials.increment(right_side)
    moved = change if line.kind == "next" else arrays.elementwise(add, now, change)
    following = _within(moved, box, add(real(STEP), 1))
    definitions.context.note_origin(following, line.span)
    motion = differentials.motion(right_side) if line.kind == "d" else None
    shock = differentials.shock(right_side) if line.kind == "d" else None
    if line.kind == "d" and box is None:
        differentials.define(f"d{name}", change, motion, shock)
    else:
        differentials.define(f"d{name}", arrays.elementwise(sub, following, now), None, shock)
    return following, motion, shock
