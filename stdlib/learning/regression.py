"""The regressors of the unknowns: one step moves the observed states by (regressors @ unknowns) + known + noise."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array, read, scalar
from ctlc.compiler.graph import ONE, ZERO, Buffer, Level, Node
from ctlc.compiler.operations import add, apply, div, mul, neg, total, where
from ctlc.compiler.problem import Problem, State
from ctlc.compiler.program import Function
from ctlc.stdlib.learning.polynomials import dot, entries, expand, factorise, matrix, vector
from ctlc.stdlib.structure.degrees import degree, excess, meet
from ctlc.stdlib.structure.quadratic import is_bounded
from ctlc.stdlib.structure.vectors import size_of

# An exact observation counts as one with this share of its own variance, or failing that of its prior variance.
_LEAST_VARIANCE = 1e-9


def observed_states(problem: Problem) -> list[State]:
    """The states that an unknown moves, and those that share their noise and so tell what it was."""
    draws, sources = {draw.buffer for draw in problem.step_draws}, {each.buffer for each in problem.unknowns}
    reads = {state.buffer: set(graph.buffers_read(state.next.nodes)) for state in problem.states}
    for _ in problem.states:
        sources |= {buffer for each in reads.values() if each & sources for buffer in each & draws}
    return [state for state in problem.states if reads[state.buffer] & sources]


def regression_objection(problem: Problem) -> str | None:
    hidden = [each.buffer for each in problem.unknowns]
    normals = [draw.buffer for draw in problem.step_draws if draw.law == "normal"]
    others = [draw.buffer for draw in problem.step_draws if draw.law != "normal"]

    def name_in(nodes: Iterable[Node]) -> str | None:
        return next((buffer.name for buffer in graph.buffers_read(nodes) if buffer in hidden), None)

    for kind, node in (("running", problem.running), ("terminal", problem.terminal)):
        if name := name_in([node]):
            span = next((each for each in problem.cost_spans if kind in each.text), problem.cost_spans[0])
            return span.describe(f"the {kind} cost depends on {name}, which is unknown", _ONLY_DRIFTS)
    places = [(f"the initial value of {s.buffer.name}", s.initial, s.span) for s in problem.states]
    places += [(f"the policy of {c.buffer.name}", c.policy, c.span) for c in problem.controls if c.policy]
    places += [("the horizon", scalar(node), problem.horizon_span) for node in (problem.steps, problem.dt) if node]
    places.append(("the discount", scalar(problem.discount), problem.horizon_span))
    for buffer, box, span in [(each.buffer, each.domain, each.span) for each in problem.states] + [
        (each.buffer, each.domain, each.span) for each in problem.controls
    ]:
        ends = (box.low, box.high, box.radius) if box else ()
        places += [(f"a bound of {buffer.name}", end, span) for end in ends if end]
    for what, array, span in places:
        if name := name_in(array.nodes):
            return span.describe(f"{what} depends on {name}, which is unknown", _ONLY_DRIFTS)
    for state in observed_states(problem):
        nodes, label = state.next.nodes, state.buffer.name
        if is_bounded(state.domain):
            return state.span.describe(f"the bounds of {label} hide steps that the posterior needs", "remove them")
        if chain := excess(nodes, hidden, 1):
            span = next((problem.origins[node] for node in chain if node in problem.origins), state.span)
            message = f"the drift of {label} is not linear in the unknown {name_in(chain[:1])}"
            return span.describe(message, "make each coefficient an unknown of its own, as in c * sin(x)")
        if meet(nodes, hidden, normals + others):
            culprit = next(buffer.name for buffer in hidden if meet(nodes, [buffer], normals + others))
            return state.span.describe(f"the noise of {label} depends on {culprit}, which is unknown", _ONLY_DRIFTS)
        if degree(nodes, others) or degree(nodes, normals) > 1:
            hint = "use Brownian motion, or a normal noise that enters linearly"
            return state.span.describe(f"the noise of {label} is not Gaussian, so the posterior would not be", hint)
    moved = graph.buffers_read(node for state in problem.states for node in state.next.nodes)
    for each in problem.unknowns:
        if each.buffer not in moved:
            return each.span.describe(f"no drift depends on {each.buffer.name}, so it cannot be learned", _ONLY_DRIFTS)
    return None


_ONLY_DRIFTS = "an unknown may appear only in the drift of states"


class Regression:
    """The sufficient statistics of a step are the products of its features with each other and with its surprises.

    Where the noise's covariance is fixed, the features are the distinct regressors, which all rows share, and the
    driver weighs the rows afterwards. Otherwise each row is whitened at each step, and has a feature an unknown.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, self.states = problem, observed_states(problem)
        self.unknowns = [each.buffer for each in problem.unknowns]
        self._normals = [draw.buffer for draw in problem.step_draws if draw.law == "normal"]
        rows = [node for state in self.states for node in entries(state.next)]
        self._loadings = [{m[0]: c for m, c in row.items() if m} for row in expand(rows, self._normals)]
        quiet = {buffer: arrays.broadcast(scalar(0), buffer.shape) for buffer in self._normals}
        self._means = [node for state in self.states for node in entries(arrays.substitute(state.next, quiet))]
        self._slopes = [{m[0]: c for m, c in row.items() if m} for row in expand(self._means, self.unknowns)]
        self.fixed = all(node.level <= Level.FIXED for row in self._loadings for node in row.values())
        self._whitening = self._whiten()
        landed = [node for state in self.states for node in entries(read(after(state.buffer)))]
        self.misses = [add(each, neg(mean)) for each, mean in zip(landed, self._means, strict=True)]  # of a logged step
        self.whitened = vector(dot(row, self.misses) for row in self._whitening)
        count = size_of(self.unknowns)
        if self.fixed:
            terms = [(i, j, *_factored(node)) for i, row in enumerate(self._slopes) for j, node in row.items()]
            places = {feature: n for n, feature in enumerate(dict.fromkeys(term[3] for term in terms))}
            self.features = [list(places)]
            self._terms = [(i, j, places[feature], factor) for i, j, factor, feature in terms]
        else:
            columns = [[row.get(j, ZERO) for row in self._slopes] for j in range(count)]
            self.features = [[dot(row, column) for column in columns] for row in self._whitening]
            self._terms = [(0, j, j, ONE) for j in range(count)]

    def _whiten(self) -> list[list[Node]]:
        covariance = [
            [total(mul(c, b.get(k, ZERO)) for k, c in a.items()) for b in self._loadings] for a in self._loadings
        ]
        priors = [each.covariance.at(n, n) for each in self.problem.unknowns for n in range(each.mean.size)]

        def settle(k: int, pivot: Node) -> Node:
            slopes = {j: _factored(node)[0] for j, node in self._slopes[k].items()}
            spread = total(mul(priors[j], mul(node, node)) for j, node in slopes.items())
            spread = where(apply("lt", 0, spread), spread, 1)
            own = covariance[k][k]
            return apply("max", pivot, mul(_LEAST_VARIANCE, where(apply("lt", 0, own), own, spread)))

        inverse, pivots = factorise(covariance, settle)
        return [
            [mul(div(1, apply("sqrt", pivot)), node) for node in row]
            for row, pivot in zip(inverse, pivots, strict=True)
        ]

    def noise(self) -> list[Node]:
        """How far each observed entry lands from its mean, in the step's draws."""
        draws = [node for buffer in self._normals for node in entries(read(buffer))]
        return [total(mul(node, draws[k]) for k, node in row.items()) for row in self._loadings]

    def surprises(self, noise: list[Node]) -> list[list[Node]]:
        """What goes with each list of `features`."""
        return [noise] if self.fixed else [[dot(row, noise)] for row in self._whitening]

    def functions(self) -> list[Function]:
        problem = self.problem
        step = {
            "features": matrix(self.features),
            "surprises": matrix(self.surprises(self.misses)),
            "whitened": self.whitened,
        }
        settings = {"factors": vector(term[3] for term in self._terms)}
        settings["whitening"] = matrix(self._whitening if self.fixed else [[ONE]])
        for each in problem.unknowns:
            settings |= {f"{each.buffer.name} mean": each.mean, f"{each.buffer.name} covariance": each.covariance}
        return [
            Function("regression", "The priors, and how features and rows make up the regressors.", settings),
            Function("transition", "The features and surprises of one logged step.", step, per_path=True),
        ]

    def facts(self) -> dict[str, Any]:
        return {
            "unknowns": [(each.buffer.name, each.buffer.shape, each.span.located) for each in self.problem.unknowns],
            "regressors": [term[:3] for term in self._terms],  # a row, an unknown and a feature
            "fixed noise": self.fixed,
            "observed": [(each.buffer.name, each.buffer.shape, each.span.located) for each in self.states],
        }


def after(state: Buffer) -> Buffer:
    return Buffer(f"{state.name} after", state.shape, Level.PATH)


def _factored(node: Node) -> tuple[Node, Node]:
    """A node as a factor that follows from the params, times the rest."""
    if node.level <= Level.FIXED:
        return node, ONE
    if node.op == "neg":
        factor, rest = _factored(node.args[0])
        return neg(factor), rest
    if node.op == "mul":
        (a, first), (b, second) = map(_factored, node.args)
        return mul(a, b), mul(first, second)
    return ONE, node


def products(left: list[list[Node]], right: list[list[Node]]) -> Array:
    """The sum of the outer products of each left list with its right one."""
    pairs = [(vector(a), vector(b)) for a, b in zip(left, right, strict=True)]
    return arrays.build((len(left[0]), len(right[0])), lambda i, j: total(mul(a.at(i), b.at(j)) for a, b in pairs))
