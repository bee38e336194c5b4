"""The array code that the driver of relaxed runs on the host, and what it needs to know about it."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array, flatten, inner, read, scalar
from ctlc.compiler.derivatives import Gradient
from ctlc.compiler.graph import ZERO, Buffer, Level, Node, walk
from ctlc.compiler.indexing import sum_over
from ctlc.compiler.operations import add, mul, sub, total
from ctlc.compiler.problem import STEP, ActionReference, Domain
from ctlc.compiler.program import Function
from ctlc.stdlib.finite.closed_loop import is_costly
from ctlc.stdlib.finite.policies import split
from ctlc.stdlib.relaxed.actions import Chart, coordinate_count
from ctlc.stdlib.relaxed.common import common_row, tilted_entries
from ctlc.stdlib.relaxed.hamiltonian import Hamiltonian, at_one_action
from ctlc.stdlib.relaxed.notation import local, scaled

_SWITCHES = ("lt", "le", "floor", "floordiv", "mod")


def _vector(name: str, buffers: list[Buffer]) -> dict[Buffer, Array]:
    return split(read(local(name, sum(read(each).size for each in buffers))), buffers)


def _ends(domains: dict[Buffer, Domain | None]) -> dict[str, Array]:
    def end(side: str, default: float) -> Array:
        return flatten(arrays.broadcast(getattr(d, side, None) or scalar(default), b.shape) for b, d in domains.items())

    return {"low": end("low", -math.inf), "high": end("high", math.inf)}


def host_functions(model: Hamiltonian, all_controls: list[Buffer]) -> list[Function]:
    problem, at = model.problem, model.chart.position
    vectors = (
        _vector("all states", model.states) | _vector("all actions", all_controls) | _vector("all draws", model.draws)
    )

    def function(name: str, summary: str, results: dict[str, Array]) -> Function:
        return Function(name, summary, {key: arrays.substitute(each, vectors) for key, each in results.items()}, True)

    slope = Gradient(arrays.reduce("sum", model.energy()).node, [at]).array(at)
    settings = {"entropy": scalar(problem.entropy or ZERO), "discount": scalar(problem.discount)}
    point = model.landing if problem.continuous else arrays.substitute(model.landing, model.means | model.still)
    direction = read(local("unit direction", model.value.size))
    derivatives = {"gradient": model.value.gradient(point), "curvature": model.value.curvature(point, direction)}
    functions = [
        Function("settings", "The entropy and the discount of a step.", settings),
        function("slope", "The gradient of the Gibbs law's energy.", {"value": slope}),
        function("value", "The cost to go's gradient, and its Hessian times a direction.", derivatives),
        function(
            "q", "The flat derivative of the Hamiltonian at an action.", {"value": scalar(_flat_derivative(model))}
        ),
        function("pushed", "The next state under one action, without noise.", {"value": _pushed(model)}),
        function("state bounds", "", _ends({state.buffer: state.domain for state in problem.states})),
        function("action bounds", "", _ends(model.domains)),
        function("noise", "A number that changes wherever the noise does.", {"value": scalar(_noise_probe(model))}),
        *(function(f"term {n}", "", {"value": term}) for n, (term, _) in enumerate(_switching_terms(model))),
    ]
    if model.summed_shocks:
        functions.append(function("covariance", "The squared diffusion under the law.", {"value": model.covariance}))
    else:
        functions.append(
            function("shock", "What the draws add to the state.", {"value": model.statistics.resolved(model.shock)})
        )
    if row := common_row(model):
        functions.append(function("common row", "What all paths share at a position.", {"rows": row}))
        functions.append(Function("tilted entries", "What each price acts on.", {"entries": tilted_entries(model)}))
    for number, law in enumerate(problem.action_references):
        functions.append(_reference_function(model, law, f"reference {number}", function))
    return functions


def _flat_derivative(model: Hamiltonian) -> Node:
    """Its constant is such that its mean under the law is the Hamiltonian F + Y . drift + trace(Z' diffusion) / 2."""
    slopes, constant = model.slopes(add(model.running, model.future)), add(model.running, model.future)
    if model.problem.continuous:
        moved = arrays.elementwise(sub, model.landing, flatten(map(read, model.states)))
        drift = inner(scaled(model.worth, model.value.gradient(model.landing)), moved)
        constant = total([model.running, drift, model.spreading])
    every = model.statistics.all
    return add(
        constant, total(s.summed(mul(slopes[s.mean.data].at(*s.mean.args), sub(s.value, s.mean))) for s in every)
    )


def _pushed(model: Hamiltonian) -> Array:
    following = at_one_action(model.problem, flatten(state.next for state in model.problem.states))
    return arrays.substitute(following, model.still | model.chart.actions)


def _noise_probe(model: Hamiltonian) -> Node:
    """The sum of the largest parts of a step that depend on the draws alone."""
    roots = [model.cost, *(node for state in model.problem.states for node in state.next.nodes)]
    random = graph.dependents(roots, model.draws)
    mixed = graph.dependents(
        roots, [*model.states, *model.controls, *(a.buffer for a in model.problem.action_averages)]
    )
    parts = [node for node in walk(roots, lambda node: node not in mixed) if node in random and node not in mixed]
    return total(
        mul(math.sqrt(n + 2), sum_over(part, part.axes)) for n, part in enumerate(parts) if part.kind == "real"
    )


def _switching_terms(model: Hamiltonian) -> list[tuple[Array, tuple[str, str]]]:
    """The costs and dynamics that test the state, and so may jump, each with the place of its test."""
    problem, found = model.problem, []
    terms = [(scalar(node), problem.cost_spans[0]) for node in (problem.running, problem.terminal)]
    for term, span in terms + [(state.next, state.span) for state in problem.states]:
        active = graph.dependents(term.nodes, model.states)
        if tests := [node for node in walk(term.nodes) if node in active and node.op in _SWITCHES]:
            span = next((problem.origins[node] for node in tests if node in problem.origins), span)
            found.append((flatten([at_one_action(problem, term)]), span.located))
    return found


def _fixed_domain(domain: Domain | None) -> Domain | None:
    ends = [end for end in (domain.low, domain.high, domain.radius) if end] if domain else []
    return None if any(node.level > Level.FIXED for end in ends for node in end.nodes) else domain


def _gibbs_chart(model: Hamiltonian, law: ActionReference) -> Chart:
    """gibbs(U) is normalised over the control's domain, or over all space if that domain moves."""
    return Chart([(control, _fixed_domain(model.domains[control])) for control in law.controls])


def _reference_function(model: Hamiltonian, law: ActionReference, name: str, function: Any) -> Function:
    if law.samples is not None:
        return function(name, "Actions drawn from their reference law.", {"actions": flatten(law.samples)})
    chart = _gibbs_chart(model, law)
    potential = arrays.substitute(scalar(law.potential or ZERO), chart.actions).node
    energy = sub(potential, arrays.reduce("sum", chart.stretch).node)
    results = {"energy": scalar(energy), "slope": Gradient(energy, [chart.position]).array(chart.position)}
    return function(
        name, "A reference law's energy at a position.", results | {"actions": flatten(chart.actions.values())}
    )


def _work(roots: list[Node]) -> list[tuple[tuple[str, ...], int]]:
    """Roughly the arithmetic operations of one particle, by the run-time sizes that multiply them."""
    counts = Counter[tuple[str, ...]]()
    for node in walk(roots):
        if node.level == Level.PATH and node.op not in ("load", "gather"):
            known = math.prod(axis.size for axis in node.axes if isinstance(axis.size, int))
            counts[tuple(a.size for a in node.axes if isinstance(a.size, str))] += known * (
                15 if is_costly(node) else 1
            )
    return list(counts.items())


def host_facts(model: Hamiltonian) -> dict[str, Any]:
    references = [
        {
            "controls": [control.name for control in law.controls],
            "draws": [(draw.buffer.name, draw.buffer.shape, draw.law) for draw in law.draws],
            "coordinates": None if law.samples is not None else _gibbs_chart(model, law).size,
            "place": law.span.located,
        }
        for law in model.problem.action_references
    ]
    free = [
        (control.name, read(control).size, coordinate_count(control, domain), domain.kind if domain else "box")
        for control, domain in model.domains.items()
    ]
    row = common_row(model)
    return {
        "common row": row and {"timed": STEP in walk(row.nodes), "columns": row.size},
        "references": references,
        "energy work": _work(model.energy().nodes),
        "free controls": free,
        "draw laws": [draw.law for draw in model.problem.step_draws for _ in range(read(draw.buffer).size)],
        "switching terms": [place for _, place in _switching_terms(model)],
    }
