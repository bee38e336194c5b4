"""Recognises a convex control problem, and makes the functions from which its dual bound is computed.

They read two vectors. The point holds the states that controls can move, then all controls. The given holds the other
states, the step's draws and the step's number: what no policy can change, so that it may enter in any way.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import networkx as nx

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array, read, scalar
from ctlc.compiler.derivatives import Gradient
from ctlc.compiler.graph import ZERO, Buffer, Level, Node, const
from ctlc.compiler.indexing import rebuild
from ctlc.compiler.operations import add, apply, mul, real, sub
from ctlc.compiler.problem import DT, STEP, Control, Problem
from ctlc.compiler.program import Function, Plan
from ctlc.stdlib.finite.closed_loop import work
from ctlc.stdlib.finite.policies import project, split
from ctlc.stdlib.structure.convex_costs import ConvexCost, with_random_slopes
from ctlc.stdlib.structure.degrees import degree, degrees
from ctlc.stdlib.structure.vectors import STEP_NUMBER, at_own_step, laws, size_of


def with_bound(problem: Problem, plan: Plan) -> Plan:
    """A plan with what `runtime.bound` needs, if some params could make the problem convex."""
    if problem.features or problem.entropy or not problem.controls:
        return plan
    convex = _ConvexProblem(problem)
    if not convex.qualifies():
        return plan
    return Plan(plan.kernels, plan.functions + convex.functions(), plan.facts | {"bound": convex.facts()})


def _pieces(node: Node, op: str, active: set[Node]) -> list[Node]:
    """Nodes of which this one is the `op`, min or max. A limit such as min(rate, level) is two linear limits."""
    other = "max" if op == "min" else "min"
    if node not in active:
        return [node]
    if node.op == op:
        return [piece for arg in node.args for piece in _pieces(arg, op, active)]
    if node.op == "neg":
        return [apply("neg", piece) for piece in _pieces(node.args[0], other, active)]
    if node.op in ("add", "sub"):
        left, right = (
            _pieces(node.args[0], op, active),
            _pieces(node.args[1], op if node.op == "add" else other, active),
        )
        return [rebuild(node, (a, b)) for a in left for b in right]
    return [node]


class _ConvexProblem:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        controls = [control.buffer for control in problem.controls]
        flow = nx.DiGraph(("policy", control) for control in controls)
        for state in problem.states:
            flow.add_edges_from((source, state.buffer) for source in graph.buffers_read(state.next.nodes))
        reached = nx.descendants(flow, "policy")
        self.steered = [state for state in problem.states if state.buffer in reached]
        self.others = [state for state in problem.states if state.buffer not in reached]
        self.variables = [*(state.buffer for state in self.steered), *controls]
        self.moves = [node for state in self.steered for node in state.next.nodes]
        given = [*(each.buffer for each in self.others), *(each.buffer for each in problem.step_draws), STEP_NUMBER]
        self.point = Buffer("bound point", (size_of(self.variables),), Level.PATH)
        self._vectors = [
            (self.point, self.variables),
            (Buffer("bound given", (size_of(given),), Level.PATH), given),
        ]
        starts = [draw.buffer for draw in problem.start_draws]
        self._vectors.append((Buffer("start draws", (size_of(starts),), Level.PATH), starts))

    def qualifies(self) -> bool:
        problem = self.problem
        if not self.steered or degree(self.moves, self.variables) > 1:
            return False
        domains = [control.domain for control in problem.controls if control.domain]
        radii = [domain.radius.node for domain in domains if domain.radius]
        limits = [node for _, side in self.sides for node in side.nodes]
        # Trained values may shape the policy, but if they shape the problem they are choices that the bound ignores.
        roots = [node for state in problem.states for node in state.initial.nodes + state.next.nodes]
        trained = {each.buffer for each in problem.learned} | {each.buffer for each in problem.weights}
        if trained & set(graph.buffers_read([*roots, *limits, *radii, problem.running, problem.terminal])):
            return False
        if degree(radii, self.variables) > 0 or degree(limits, self.variables) > 1:
            return False
        return all(cost.holds is not ZERO for cost in self.costs.values())

    @functools.cached_property
    def costs(self) -> dict[str, ConvexCost]:
        problem = self.problem
        weight = mul(-1 if problem.maximise else 1, apply("exp", mul(apply("log", problem.discount), real(STEP))))
        ranges = {control.buffer: self._box(control) for control in problem.controls}
        ranges |= {each.buffer: (scalar(0), scalar(1)) for each in problem.step_draws if each.law == "uniform"}
        costs = {
            "running": mul(mul(weight, graph.load(DT)), problem.running),
            "terminal": mul(weight, problem.terminal),
        }
        return {name: ConvexCost(name, cost, self.variables, ranges) for name, cost in costs.items()}

    @staticmethod
    def _box(control: Control) -> tuple[Array, Array]:
        domain, shape = control.domain, control.buffer.shape
        if domain and domain.low and domain.high:
            return domain.low, domain.high
        low = 0 if domain and domain.kind == "simplex" else -math.inf
        return arrays.broadcast(scalar(low), shape), arrays.broadcast(scalar(math.inf), shape)

    @functools.cached_property
    def sides(self) -> list[tuple[int, Array]]:
        """Limits on the vector of all controls: lower ones with the sign -1, upper ones with 1."""
        sides = []
        for sign, op in ((-1, "max"), (1, "min")):
            absent = const(sign * math.inf)
            ends = [
                self._box(control)[sign > 0]
                if control.domain and control.domain.kind == "box"
                else arrays.broadcast(scalar(absent), control.buffer.shape)
                for control in self.problem.controls
            ]
            nodes = [node for end in ends for node in end.nodes if node is not absent]
            active = graph.dependents(nodes, self.variables)
            pieces = {node: _pieces(node, op, active) for node in nodes}
            for n in range(max(map(len, pieces.values()), default=0)):
                chosen = {node: each[n] for node, each in pieces.items() if n < len(each)}
                picked = (Array(e.shape, {i: chosen.get(node, absent) for i, node in e.cells.items()}) for e in ends)
                sides.append((sign, arrays.flatten(picked)))
        return sides

    def _on_vectors(self, array: Array) -> Array:
        values = {old: new for vector, parts in self._vectors for old, new in split(read(vector), parts).items()}
        return arrays.substitute(at_own_step(array), values)

    def _slopes(self, value: Array) -> Array:
        """A direction times the Jacobian of a vector."""
        direction = read(Buffer("direction", value.shape, Level.PATH))
        return self._gradient(arrays.inner(direction, value))

    def _gradient(self, node: Node) -> Array:
        return Gradient(node, [self.point]).array(self.point)

    def functions(self) -> list[Function]:
        problem, on = self.problem, self._on_vectors
        states = [*self.steered, *self.others]
        actions = arrays.flatten(read(control.buffer) for control in problem.controls)
        moves = on(arrays.flatten(state.next for state in self.steered))
        radii = [c.domain.radius if c.domain and c.domain.radius else scalar(0) for c in problem.controls]
        results = {
            "start": ("The first states.", on(arrays.flatten(state.initial for state in states))),
            "move": ("The next states.", on(arrays.flatten(state.next for state in states))),
            "move slopes": ("A direction times the dynamics' Jacobian.", self._slopes(moves)),
            "radii": ("The radius of each control that has a ball.", on(arrays.stack(radii))),
            "project": (
                "The nearest feasible actions.",
                on(arrays.flatten(project(control, read(control.buffer)) for control in problem.controls)),
            ),
        }
        if self.sides:
            gaps = [arrays.elementwise(sub, *(side, actions)[::sign]) for sign, side in self.sides]
            slacks = on(arrays.concatenate(gaps))
            results["slacks"] = ("How far the actions are from their limits.", slacks)
            results["slack slopes"] = ("A direction times the slacks' Jacobian.", self._slopes(slacks))
        functions = [Function(f"bound {name}", text, {"value": each}, True) for name, (text, each) in results.items()]
        return functions + [each for name, cost in self.costs.items() for each in self._cost_functions(name, cost)]

    def _cost_functions(self, name: str, cost: ConvexCost) -> list[Function]:
        def on(node: Node) -> Node:
            return self._on_vectors(scalar(node)).node

        widths, shifts = (Buffer(f"kink {each}", (len(cost.kinks()),), Level.PATH) for each in ("widths", "shifts"))
        exact, smooth = on(cost.exact), on(cost.smoothed(widths))
        results = {
            "proof": ("1 if the terms beside the first form are convex.", scalar(on(cost.holds))),
            "exact": ("The discounted cost.", scalar(exact)),
            "exact gradient": ("A subgradient of the cost.", self._gradient(exact)),
            "smooth": ("A smooth convex minorant of the cost.", scalar(smooth)),
            "gradient": ("The minorant's gradient.", self._gradient(smooth)),
            "hessian": ("Its Hessian times a direction.", self._slopes(self._gradient(smooth))),
            "floor": ("The same for its quadratic terms.", self._slopes(self._gradient(on(cost.quadratic)))),
        }
        if cost.kinks():
            weights = Gradient(on(cost.smoothed(widths, shifts)), [shifts]).array(shifts)
            results["kink weights"] = ("The cost's slope in each kink.", weights)
        for number, form in enumerate(map(on, cost.forms)):
            gradient = self._gradient(form)
            results[f"form {number}"] = ("A quadratic form's Hessian times a direction.", self._slopes(gradient))
            if number:
                edge = arrays.concatenate([gradient, arrays.stack([scalar(add(form, form))])])
                results[f"form {number} edge"] = ("Its gradient, then twice its value.", edge)
        return [Function(f"bound {name} {key}", text, {"value": each}, True) for key, (text, each) in results.items()]

    def _variation(self, roots: list[Node], random: bool | None = None) -> str:
        """How often the matrix of some polynomials changes."""
        if random is None:
            random = not with_random_slopes(degrees(roots, self.variables)).isdisjoint(roots)
        return "path" if random else "step" if STEP in graph.walk(roots) else "never"

    def facts(self) -> dict[str, Any]:
        problem, running = self.problem, self.costs["running"]
        limits = [node for _, side in self.sides for node in side.nodes]
        sizes = [size_of([state.buffer]) for state in problem.states]
        starts = {state.buffer: sum(sizes[:n]) for n, state in enumerate(problem.states)}
        all_moves = [node for state in problem.states for node in state.next.nodes]
        return {
            "steered": size_of(state.buffer for state in self.steered),
            "order": [(starts[each.buffer], size_of([each.buffer])) for each in (*self.steered, *self.others)],
            "controls": [(c.domain.kind if c.domain else "box", size_of([c.buffer])) for c in problem.controls],
            "sides": [sign for sign, _ in self.sides],
            "moving limits": degree(limits, self.variables) > 0,
            "start laws": laws(problem.start_draws),
            "step laws": laws(problem.step_draws),
            "quadratic": all(cost.is_quadratic for cost in self.costs.values()),
            "forms": {name: len(cost.forms) for name, cost in self.costs.items()},
            "kinks": {name: cost.kink_sizes() for name, cost in self.costs.items()},
            "varies": {
                "move slopes": self._variation(self.moves),
                "slack slopes": self._variation(limits),
                "running forms": self._variation(running.forms, random=False),
                "terminal forms": "never",
                **{
                    f"{name} floor": self._variation([cost.quadratic], cost.has_random_curvature)
                    for name, cost in self.costs.items()
                },
            },
            "work": work([*all_moves, running.exact])[""],
        }
