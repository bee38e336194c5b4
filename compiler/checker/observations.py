"""The `observe` lines."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ctlc.compiler.checker import shapes
from ctlc.compiler.checker.definitions import Definitions
from ctlc.compiler.checker.differentials import Differentials
from ctlc.compiler.checker.usage import Use
from ctlc.compiler.graph import ZERO, Buffer, Node, walk
from ctlc.compiler.problem import Observation, Problem
from ctlc.dsl import syntax

_USE = Use("an observation", ("param", "time", "state"))


def reserve_names(definitions: Definitions, lines: Iterable[syntax.Equation]) -> None:
    for line in lines:
        text, name = line.name.text, line.name.text[1:]
        if not text.startswith("d") or not name.isidentifier() or text == "dt":
            raise line.name.span.error(f"{text} does not name an increment", "write `observe dZ = h dt + s dV`")
        declared = definitions.declarations.get(name)
        if declared and declared.kind in ("state", "noise"):
            message = f"{text} is already the differential of the {declared.kind} {name}"
            raise line.name.span.error(message, f"give the observation its own name: `observe dZ = {name} dt + s dV`")
        misuse = (f"the observation {name} is not a value", "only the filter reads it")
        definitions.evaluator.misuses = {text: misuse, name: misuse} | definitions.evaluator.misuses


def observation(
    definitions: Definitions, differentials: Differentials, problem: Problem, line: syntax.Equation
) -> Observation:
    context, name, span = definitions.context, line.name.text[1:], line.value.span
    if not problem.continuous:
        hint = "give a state a dx line; one that stands still has `dx = 0 dt`"
        raise line.span.error("an observation needs continuous time", hint)
    context.owner = f"{name} observation"
    right_side = differentials.right_side(line.value, _USE)
    if len(right_side.shape) > 1:
        message = f"an observation is a scalar or a vector, but this has {shapes.describe(right_side.shape)}"
        raise span.error(message, "flatten it with reshape(..., -1)")
    motion = differentials.motion(right_side)
    if motion is None:
        hint = "observe the state itself: x dt + s dV"
        raise span.error("this reads the differential of a state that has bounds or is not a diffusion", hint)
    if ZERO in motion.shock.nodes:
        hint = "declare `noise V` and add a term such as 0.1 dV to every entry"
        raise span.error("an observation must have noise", hint)
    for kind, subject in context.dependencies(motion.drift):
        if kind not in _USE.kinds:
            hint = "observe the state itself: x dt + s dV"
            raise span.error(f"an observation cannot depend on {subject}, as it does through a differential", hint)
    draws = {draw.buffer for draw in problem.step_draws}
    own = _draws_read(motion.shock.nodes, draws)
    for state in problem.states:
        for other in _draws_read(state.next.nodes, draws):
            if any(_may_coincide(other, each) for each in own):
                message = f"the noise {context.roles[other.data][1]} of this observation also moves {state.buffer.name}"
                raise span.error(message, "give the observation a noise of its own, independent of the states'")
    return Observation(name, motion, line.span)


def _draws_read(roots: Sequence[Node], draws: set[Buffer]) -> list[Node]:
    return [node for node in walk(roots) if node.op == "load" and node.data in draws]


def _may_coincide(a: Node, b: Node) -> bool:
    return a.data == b.data and all(
        i is j or i.op != "const" or j.op != "const" for i, j in zip(a.args, b.args, strict=True)
    )
