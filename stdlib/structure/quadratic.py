"""Recognises a linear-quadratic problem, and makes the functions from which its matrices are read at run time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array, read, scalar
from ctlc.compiler.derivatives import Gradient
from ctlc.compiler.graph import ZERO, Buffer, Level, Node, const
from ctlc.compiler.operations import add, mul, total
from ctlc.compiler.problem import DT, STEP, Domain, Problem
from ctlc.compiler.program import Function
from ctlc.dsl.errors import Span
from ctlc.stdlib.finite.policies import split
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
        for name, draws in (("step draws", problem.step_draws), ("start draws", problem.start_draws)):
            buffers = [draw.buffer for draw in draws]
            self._values |= split(read(Buffer(name, (size_of(buffers),), Level.PATH)), buffers)
        motions = [state.motion for state in problem.states]
        self.moves = [
            arrays.elementwise(add, motion.drift, motion.shock) if motion and problem.dt is None else state.next
            for state, motion in zip(problem.states, motions, strict=True)
        ]

    def _on_point(self, array: Array) -> Array:
        return arrays.substitute(without_roots(array), self._values)

    def start(self) -> Function:
        states = arrays.flatten(self._on_point(state.initial) for state in self.problem.states)
        return Function("start", "The initial states, from their draws.", {"value": states}, True)

    def functions(self) -> list[Function]:
        problem, sign = self.problem, -1 if self.problem.maximise else 1
        moves = at_own_step(arrays.flatten(map(self._on_point, self.moves)))
        pull = read(Buffer("unit direction", moves.shape, Level.PATH))
        slopes = Gradient(arrays.inner(pull, moves), [self._point]).array(self._point)
        rate = mul(sign, problem.running)
        forms = {
            "running": mul(graph.load(DT), rate) if problem.dt else rate,
            "terminal": mul(sign, problem.terminal),
            "reference": total(law.potential or ZERO for law in problem.action_references) if problem.entropy else ZERO,
        }
        discount = problem.discount if problem.dt else problem.discount_rate or ZERO
        settings = {"entropy": scalar(problem.entropy or ZERO), "discount": scalar(discount)}
        actions = arrays.flatten(self._values[control.buffer] for control in problem.controls)
        reports = {name: at_own_step(self._on_point(report)) for name, report in problem.reports.items()}
        return [
            Function("settings", "The entropy, and the discount: a factor, or with no step a rate.", settings),
            self.start(),
            Function("move", "The dynamics of all states.", {"value": moves}, True),
            Function("move slopes", "The dynamics' Jacobian, from the left.", {"value": slopes}, True),
            *(self._form(name, node) for name, node in forms.items()),
            Function("actions", "All controls, with those that have a policy.", {"value": actions}, True),
            Function("reports", "The reports at some states.", reports, True),
        ]

    def _form(self, name: str, node: Node) -> Function:
        value = at_own_step(self._on_point(scalar(node)))
        direction = read(Buffer("unit direction", self._point.shape, Level.PATH))
        gradient = Gradient(value.node, [self._point]).array(self._point)
        curvature = Gradient(arrays.inner(direction, gradient), [self._point]).array(self._point)
        results = {"value": value, "gradient": gradient, "curvature": curvature}
        return Function(name, "A quadratic, its gradient, and its Hessian times a direction.", results, True)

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
