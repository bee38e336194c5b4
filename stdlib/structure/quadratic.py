"""Recognises a linear-quadratic problem, and makes the functions that give its matrices."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array, Shape, read, scalar
from ctlc.compiler.derivatives import Gradient
from ctlc.compiler.graph import ZERO, Axis, Buffer, Level, Node, Part, const, position
from ctlc.compiler.indexing import gather
from ctlc.compiler.operations import add, mul, sub, total, where_equal
from ctlc.compiler.problem import DT, STEP, Domain, Draw, Problem
from ctlc.compiler.program import Function
from ctlc.dsl.errors import Span
from ctlc.stdlib.finite.policies import split
from ctlc.stdlib.runtime.riccati.noise import DEVIATIONS, MEANS
from ctlc.stdlib.structure.degrees import degree, excess, meet, without_roots
from ctlc.stdlib.structure.vectors import at_own_step, laws, size_of

_OPERATIONS = {"*": "product", "@": "product", "/": "quotient", "^": "power", "**": "power", "if": "choice"}


def is_bounded(domain: Domain | None) -> bool:
    if domain is None or domain.low is None or domain.high is None:
        return domain is not None
    return {*domain.low.nodes} != {const(-math.inf)} or {*domain.high.nodes} != {const(math.inf)}


def not_quadratic(problem: Problem) -> tuple[Span, str] | None:
    """The first term that keeps a problem from being linear-quadratic, and what is wrong with it."""
    variables = [each.buffer for each in problem.states] + [each.buffer for each in problem.controls]
    terms: list[tuple[Sequence[Node], int, Span, str]] = []
    for control in problem.controls:
        if is_bounded(control.domain):
            return control.span, f"the control {control.buffer.name} has bounds"
        if control.policy:
            terms.append((control.policy.nodes, 1, control.span, f"the policy of {control.buffer.name}"))
    for state in problem.states:
        if is_bounded(state.domain):
            return state.span, f"the state {state.buffer.name} has bounds"
        terms.append((state.next.nodes, 1, state.span, f"the dynamics of {state.buffer.name}"))
    word, place = "reward" if problem.maximise else "cost", (*problem.cost_spans, problem.horizon_span)[0]
    terms += [
        ([problem.running], 2, place, f"the running {word}"),
        ([problem.terminal], 2, place, f"the terminal {word}"),
    ]
    for roots, limit, span, what in terms:
        if chain := excess(roots, variables, limit):
            span = next((problem.origins[node] for node in chain if node in problem.origins), span)
            written = span.text[span.column : span.column + span.length]
            term = f"this {_OPERATIONS[written]}" if written in _OPERATIONS else f"`{written:.60}`"
            wanted = "linear" if limit == 1 else "quadratic"
            return span, f"{term} in {what} is not {wanted} in the states and controls"
    for law in problem.action_references if problem.entropy else ():
        if law.potential is None or any(map(is_bounded, law.supports)) or degree([law.potential], variables) > 2:
            return law.span, "this reference law is not Gaussian"
    return None


def _jacobian(vector: Array, buffer: Buffer) -> Array:
    """With a row for each entry of `vector`. Long vectors are differentiated once, for all their rows."""
    size, pull = vector.shape[0], Buffer("unit direction", vector.shape, Level.PATH)
    slopes, axis = Gradient(arrays.inner(read(pull), vector), [buffer]).array(buffer), Axis("row", size)

    @functools.cache
    def row(n: Node) -> Array:
        return arrays.substitute(slopes, {pull: arrays.build((size,), lambda k: where_equal(k, n, 1))})

    if arrays.is_short(size):
        return arrays.build((size, *buffer.shape), lambda i, j: row(i).at(j))
    return arrays.build((size, *buffer.shape), lambda i, j: gather(row(position(axis)).at(j), {axis: i}))


def _column(array: Array) -> Array:
    return arrays.reshape(array, (array.size, 1))


def _blocks(shape: Shape, blocks: Mapping[tuple[int, int], Array]) -> Array:
    """A matrix of zeros with others put in, each by the place of its first entry."""
    parts = [
        Part((add(i, top), add(j, left)), node, tuple(arrays.own_axes(block.shape).values()))
        for (top, left), block in blocks.items()
        for (i, j), node in block.cells.items()
    ]
    return arrays.assemble(shape, parts)


class LinearQuadratic:
    """A problem that passed `not_quadratic`, over one vector: all states, then the controls that have no policy.

    With no time step, the dynamics are the drift plus the shock, and the running cost is a rate.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.states = [state.buffer for state in problem.states]
        self.free = [control.buffer for control in problem.controls if control.policy is None]
        self._point = Buffer("states and actions", (size_of([*self.states, *self.free]),), Level.PATH)
        self._values = split(read(self._point), [*self.states, *self.free])
        self._values |= {c.buffer: self._on_point(c.policy) for c in problem.controls if c.policy}
        centre = Buffer("centre", (size_of(self.states),), Level.SHARED)
        self._centre = arrays.concatenate([read(centre), arrays.broadcast(scalar(0), (size_of(self.free),))])
        self._draws = self._joined("step draws", problem.step_draws)
        self._joined("start draws", problem.start_draws)
        motions = [state.motion for state in problem.states]
        self.moves = [
            arrays.elementwise(add, motion.drift, motion.shock) if motion and problem.dt is None else state.next
            for state, motion in zip(problem.states, motions, strict=True)
        ]

    def _joined(self, name: str, draws: Sequence[Draw]) -> Buffer:
        """One vector, from which these draws are read."""
        buffers = [draw.buffer for draw in draws]
        self._values |= split(read(joined := Buffer(name, (size_of(buffers),), Level.PATH)), buffers)
        return joined

    def _on_point(self, array: Array) -> Array:
        return arrays.substitute(without_roots(array), self._values)

    def start(self) -> Function:
        states = arrays.flatten(self._on_point(state.initial) for state in self.problem.states)
        return Function("start", "The initial states, from their draws.", {"value": states}, True)

    def functions(self) -> list[Function]:
        problem, sign = self.problem, -1 if self.problem.maximise else 1
        potential = total(law.potential or ZERO for law in problem.action_references) if problem.entropy else ZERO
        terminal = self._form(mul(sign, problem.terminal), size_of(self.states))
        actions = arrays.flatten(self._values[control.buffer] for control in problem.controls)
        reports = {name: self._on_point(report) for name, report in problem.reports.items()}
        return [
            self.start(),
            *self._stage_functions(mul(sign, problem.running)),
            Function("terminal", "The terminal cost, as a quadratic in (1, x).", {"value": self._quiet(terminal)}),
            Function("reference", "U, as a quadratic in (1, x, u).", {"value": self._quiet(self._form(potential))}),
            Function("actions", "All controls, with those that have a policy.", {"value": actions}, True),
            Function("reports", "The reports at some states.", reports, True),
        ]

    def _stage_functions(self, rate: Node) -> list[Function]:
        """A step's matrices. Those whose moments the driver has to find are functions of the draws."""
        problem, facts, size = self.problem, self.facts(), 1 + size_of(self.states)
        moves = arrays.flatten(map(self._on_point, self.moves))
        states = arrays.flatten(self._values[state] for state in self.states)
        offsets = _column(arrays.elementwise(sub, moves, states) if problem.dt else moves)
        corner, slopes = _column(scalar(1 if problem.dt else 0)), _jacobian(moves, self._point)
        move = _blocks((size, 1 + int(self._point.shape[0])), {(0, 0): corner, (1, 0): offsets, (1, 1): slopes})
        discount = problem.discount if problem.dt else problem.discount_rate or ZERO
        plain, noisy = {"entropy": scalar(problem.entropy or ZERO), "discount": scalar(discount)}, dict[str, Array]()
        (noisy if facts["noisy cost"] else plain)["cost"] = self._form(mul(graph.load(DT) if problem.dt else 1, rate))
        (noisy if facts["multiplicative"] else plain)["move"] = move
        if "move" in plain and not facts["plain noise"]:
            noisy["move"] = _blocks((size, 1), {(0, 0): corner, (1, 0): offsets})
        elif "move" in plain:
            loadings = arrays.elementwise(mul, _jacobian(moves, self._draws), self._by_law(DEVIATIONS))
            plain["loadings"] = _blocks((size, *self._draws.shape), {(1, 0): loadings})
        plain = {name: at_own_step(self._quiet(each)) for name, each in plain.items()}
        noisy = {name: at_own_step(self._centred(each)) for name, each in noisy.items()}
        return [
            Function("stage", "A step's matrices in (1, x, u), with x from the centre.", plain, facts["varies"]),
            *(Function(f"noisy {name}", "For some draws.", {"value": each}, True) for name, each in noisy.items()),
        ]

    def _form(self, node: Node, variables: int | None = None) -> Array:
        """The symmetric matrix of a quadratic in the distance from the point, or in so many of its first entries."""
        value = self._on_point(scalar(node))
        slopes = Gradient(mul(0.5, value.node), [self._point]).array(self._point)
        size, curvature = variables or slopes.size, _jacobian(slopes, self._point)
        column, inner = arrays.build((size, 1), lambda i, _: slopes.at(i)), arrays.build((size, size), curvature.at)
        parts = {(0, 0): _column(value), (1, 0): column, (0, 1): arrays.reshape(column, (1, size)), (1, 1): inner}
        return _blocks((1 + size, 1 + size), parts)

    def _centred(self, array: Array) -> Array:
        """At the centre, with no action."""
        return arrays.substitute(array, {self._point: self._centre})

    def _quiet(self, array: Array) -> Array:
        """At the centre, and with each draw at its mean."""
        return arrays.substitute(array, {self._point: self._centre, self._draws: self._by_law(MEANS)})

    def _by_law(self, numbers: Mapping[str, float]) -> Array:
        """A number for each entry of the step's draws."""
        parts = [arrays.broadcast(scalar(numbers[law]), (size,)) for law, size in laws(self.problem.step_draws)]
        return arrays.concatenate(parts) if parts else Array((0,), {})

    def facts(self) -> dict[str, Any]:
        problem = self.problem
        variables = [*self.states, *(control.buffer for control in problem.controls)]
        noises, starts = ([draw.buffer for draw in draws] for draws in (problem.step_draws, problem.start_draws))
        moves = [node for move in self.moves for node in move.nodes]
        policies = [node for control in problem.controls if control.policy for node in control.policy.nodes]
        initial = [node for state in problem.states for node in state.initial.nodes]
        return {
            "state count": size_of(self.states),
            "action count": size_of(self.free),
            "continuous": problem.continuous,
            "finite": problem.steps is not None,
            "stepped": problem.dt is not None,
            "varies": STEP in graph.walk([*moves, *policies, problem.running]),
            "multiplicative": meet(moves, variables, noises),
            "step laws": laws(problem.step_draws),
            "start laws": laws(problem.start_draws),
            "plain noise": degree(moves, noises) <= 1 and degree([problem.running], noises) <= 2,
            "plain start": degree(initial, starts) <= 1,
            "noisy cost": degree([problem.running], noises) > 0,
            "quadratic reports": [name for name, each in problem.reports.items() if degree(each.nodes, variables) <= 2],
            "horizon": problem.horizon_span.located,
            "reference": next((law.span.located for law in problem.action_references), None),
        }
