"""One step of a problem whose control is a law: its Hamiltonian H as a function of the means of some statistics.

The flat derivative dH/dm at an action is the sum of each statistic times its price, the derivative of H by its mean.
H is a rate, is to be minimised, and includes the entropy's term in the reference law.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from ctlc.compiler import arrays, graph, indexing
from ctlc.compiler.arrays import Array, elementwise, flatten, inner, read, scalar
from ctlc.compiler.derivatives import Gradient
from ctlc.compiler.graph import ONE, REDUCTIONS, ZERO, Axis, Buffer, Level, Node, Part, integer, position, walk
from ctlc.compiler.operations import add, apply, div, mul, real, sub, total, where
from ctlc.compiler.problem import DT, Problem
from ctlc.stdlib.finite.policies import project, split
from ctlc.stdlib.relaxed.actions import NARROWEST, Chart, intersection
from ctlc.stdlib.relaxed.notation import outer, scaled, shared
from ctlc.stdlib.relaxed.statistics import Statistic, Statistics
from ctlc.stdlib.relaxed.value import Value
from ctlc.stdlib.structure.degrees import degree, has_poles, meet, without_roots

TEMPERATURE = shared("the temperature").node
_GRIPS = "reference grips"  # a factor of each U, which is 1 unless there is no entropy
HALVED = real(integer("halved"))  # 1 where steps are half as long as those that the law was found for
OUTCOME = Axis("outcome", "outcomes")


def with_policies(problem: Problem) -> tuple[Problem, Array]:
    """The problem with its written policies in place and only its free controls, and the vector of all actions."""
    fixed = {control.buffer: project(control, control.policy) for control in problem.controls if control.policy}

    def closed(array: Array) -> Array:
        return arrays.substitute(without_roots(array), fixed)

    states = [
        replace(
            state,
            next=closed(state.next),
            motion=state.motion and replace(state.motion, **{k: closed(v) for k, v in vars(state.motion).items()}),
        )
        for state in problem.states
    ]
    reduced = replace(
        problem,
        states=states,
        controls=[control for control in problem.controls if control.policy is None],
        running=closed(scalar(problem.running)).node,
        action_averages=[replace(each, value=closed(each.value)) for each in problem.action_averages],
    )
    return reduced, closed(flatten(read(control.buffer) for control in problem.controls))


def at_one_action(problem: Problem, array: Array) -> Array:
    """An expression where the law of actions is a single point, so that its averages are plain values."""
    for average in reversed(problem.action_averages):
        array = arrays.substitute(array, {average.buffer: average.value})
    return array


def _is_steady(price: Node) -> bool:
    others = [buffer for buffer in graph.buffers_read([price]) if buffer.name not in (TEMPERATURE.data.name, _GRIPS)]
    return all(buffer.level <= Level.FIXED for buffer in others) and HALVED not in walk([price])


class Hamiltonian:
    def __init__(self, problem: Problem) -> None:
        problem, self.actions = with_policies(problem)
        self.problem = problem
        self.states = [state.buffer for state in problem.states]
        self.controls = [control.buffer for control in problem.controls]
        self.draws = [draw.buffer for draw in problem.step_draws]
        moves = [(state.motion.shock if state.motion else state.next).nodes for state in problem.states]
        by_factors = [meet(nodes, self.states, self.draws) for nodes in moves]
        self.proportional = any(by_factors)
        # Any other state that dwindles, as the unexercised share of an option does, is better on its own scale.
        self.may_warp = [
            own or has_poles([problem.running, problem.terminal], [state])
            for state, own in zip(self.states, by_factors, strict=True)
            for _ in range(read(state).size)
        ]
        self.warps = any(self.may_warp) and not problem.basis
        costs = [problem.running, problem.terminal]
        curved = has_poles(costs, self.states) or any(node.op == "exp" for node in graph.dependents(costs, self.states))
        self.grows = curved and not problem.basis
        self.value = Value(problem, self.warps, self.grows)
        supports = {b: s for law in problem.action_references for b, s in zip(law.controls, law.supports, strict=True)}
        self.domains = {c.buffer: intersection(c.domain, supports[c.buffer]) for c in problem.controls}
        self.chart = Chart(list(self.domains.items()))
        self.worth = div(problem.discount, graph.load(DT))  # of the cost to go, as a rate
        self.cost = mul(-1 if problem.maximise else 1, problem.running)
        self.still = {
            d.buffer: arrays.broadcast(scalar(0.5 * (d.law == "uniform")), d.buffer.shape) for d in problem.step_draws
        }
        self.hessian = Buffer("value hessian", (self.value.size,) * 2, Level.PATH)
        self.steered = self.diagonal = self.enumerates = False
        self._build(coarse=False)
        owned = all(map(self.statistics.owner, self.statistics.all))
        apart = problem.continuous and self.chart.boxes and (self.diagonal or not self.steered)
        self.separable = self.chart.size > 1 and owned and apart
        if not self.separable:
            self._build(coarse=True)
        self.summed_shocks = self.steered and not self.diagonal  # whether each particle needs a noise of its own
        slopes = self.slopes(self.total)
        # The price that the means call for, and those prices that are the same whatever the path and the means.
        self.targets = {each: slopes[each.mean.data].at(*each.mean.args) for each in self.statistics.all}
        self.steady = {each: price for each, price in self.targets.items() if _is_steady(price)}
        self.gaussian = degree(self.energy().nodes, [self.chart.position]) <= 2 and not any(self.domains.values())

    def _build(self, coarse: bool) -> None:
        problem = self.problem
        self.statistics = Statistics(self.controls, problem.action_averages, coarse)
        self.means = {control: read(mean) for control, mean in self.statistics.means.items()}
        grips, laws = shared(_GRIPS, len(problem.action_references)), enumerate(problem.action_references)
        potential = without_roots(scalar(total(mul(grips.at(n), law.potential or ZERO) for n, law in laws)))
        active = graph.dependents(potential.nodes, self.controls)

        def widened(old: Node, new: Node) -> Node | None:
            return apply("log", apply("max", new.args[0], NARROWEST)) if new.op == "log" and old not in active else None

        self.potential = self.statistics.averaged(potential.map(indexing.rewrite(potential.nodes, widened).__getitem__))
        self.future = self._averaged_step() if problem.continuous else self._drawn_step()
        self.total = add(add(self.running, self.future), mul(TEMPERATURE, self.potential.node))

    def _drawn_step(self) -> Node:
        """Discrete time. Noise that only adds to the state is inside the fitted value; other noise is integrated."""
        following = flatten(state.next for state in self.problem.states)
        self.enumerates = meet(following.nodes, [*self.states, *self.controls], self.draws)
        self.landing = following if self.enumerates else arrays.substitute(following, self.still)
        self.shock = following.map(lambda _: ZERO) if self.enumerates else elementwise(sub, following, self.landing)
        parts = (self.cost, mul(self.worth, self.value.at(self.landing)))
        self.running, future = (self.statistics.whole(self._expected(part)) for part in parts)
        return future

    def _expected(self, node: Node) -> Node:
        if not graph.dependents([node], self.draws):
            return node
        table = Buffer("outcome draws", ("outcomes", sum(read(each).size for each in self.draws)), Level.SHARED)
        outcome = arrays.substitute(scalar(node), split(read(table, position(OUTCOME)), self.draws)).node
        return indexing.reduce(
            "sum", mul(shared("outcome weights", "outcomes").at(position(OUTCOME)), outcome), OUTCOME
        )

    def _averaged_step(self) -> Node:
        """Continuous time. The drift, the squared diffusion and the running cost are averaged over the law."""
        averaged, landings, shocks, jumps = self.statistics.averaged, [], [], []
        for state in self.problem.states:
            nothing = state.next.map(lambda _: ZERO)
            if state.motion:
                landings.append(elementwise(add, read(state.buffer), scaled(graph.load(DT), state.motion.drift)))
            else:
                landings.append(arrays.substitute(state.next, self.still))
            shocks.append(state.motion.shock if state.motion else nothing)
            jumps.append(nothing if state.motion else elementwise(sub, state.next, landings[-1]))
        self.running = averaged(scalar(self.cost)).node
        self.landing = flatten(map(averaged, landings))
        self.jump = arrays.substitute(self.statistics.resolved(flatten(jumps)), self.means)
        self.shock = flatten(shocks)
        choices = [*self.controls, *(each.buffer for each in self.problem.action_averages)]
        self.steered = bool(graph.dependents(self.shock.nodes, choices))
        # The law looks a whole step ahead, even where paths take half steps.
        discount = mul(self.problem.discount, where(apply("lt", 0, HALVED), self.problem.discount, ONE))
        whole = mul(add(1, HALVED), graph.load(DT))
        self.ahead = flatten(
            averaged(elementwise(add, read(state.buffer), scaled(whole, state.motion.drift)) if state.motion else each)
            for state, each in zip(self.problem.states, landings, strict=True)
        )
        future, self.spreading = mul(div(discount, whole), self.value.at(self.ahead)), ZERO
        if self.steered:
            self.diagonal = self._is_diagonal(shocks)
            self.spreading = mul(mul(0.5, discount), self._trace(shocks))
        return add(future, self.spreading)

    def _is_diagonal(self, shocks: list[Array]) -> bool:
        """Whether each state has a Brownian motion to itself."""
        used = []
        for shock in shocks:
            for index, node in shock.cells.items():
                random = graph.dependents([node], self.draws)
                loads = [each for each in random if each.op == "load"]
                if len(loads) > 1 or any(each.op in (*REDUCTIONS, "gather", "scatter") for each in random):
                    return False
                if loads and any(each.axes for each in index) and loads[0].args != index:
                    return False
                used += loads
        whole = [each.data for each in used if each.axes]
        return len(set(used)) == len(used) and all(sum(each.data == b for each in used) == 1 for b in whole)

    def _trace(self, shocks: list[Array]) -> Node:
        """The trace of the Hessian times the averaged covariance of the shocks."""
        averaged, hessian = self.statistics.averaged, read(self.hessian)
        if self.diagonal:
            ones = {buffer: arrays.broadcast(scalar(1), buffer.shape) for buffer in self.draws}
            variances = [averaged(arrays.substitute(each, ones).map(lambda node: mul(node, node))) for each in shocks]
            self.shock = flatten(
                elementwise(lambda node, variance: mul(apply("sqrt", variance), self._own_draw(node)), shock, each)
                for shock, each in zip(shocks, variances, strict=True)
            )
            return inner(arrays.build(self.shock.shape, lambda i: hessian.at(i, i)), flatten(variances))
        count = sum(read(buffer).size for buffer in self.draws)

        def square(column: Node) -> Array:
            unit = arrays.build((count,), lambda n: where(apply("eq", real(n), real(column)), ONE, ZERO))
            diffusion = arrays.substitute(self.shock, split(unit, self.draws))
            return outer(diffusion, diffusion)

        if arrays.is_short(count):
            covariance = elementwise(lambda *terms: total(terms), *map(square, map(graph.whole, range(count))))
        else:
            axis = Axis("noise", count)
            covariance = square(position(axis)).map(lambda node: indexing.reduce("sum", node, axis))
        self.covariance = averaged(covariance)
        return inner(hessian, self.covariance)

    def _own_draw(self, node: Node) -> Node:
        return next((each for each in walk([node]) if each.op == "load" and each.data in self.draws), ZERO)

    def _coordinate(self, statistic: Statistic) -> Node:
        """The entry of the position that a statistic of a separable problem depends on."""
        owner = self.statistics.owner(statistic)
        assert owner
        return add(arrays.flat_index(owner.args, owner.data.shape), self.chart.starts[owner.data])

    def entry(self, array: Array, statistic: Statistic) -> Node:
        """From an array with an element for each of a particle's weights, the one that goes with a statistic."""
        return array.at(self._coordinate(statistic)) if self.separable else array.node

    def by_entry(self, terms: Mapping[Statistic, Node]) -> Array:
        """The sum of a term for each statistic: one for each entry of the position if separable, else a scalar."""
        if not self.separable:
            return scalar(total(each.summed(term) for each, term in terms.items()))
        parts = [Part((self._coordinate(each),), term, each.mean.axes) for each, term in terms.items()]
        return arrays.assemble((self.chart.size,), parts)

    def price(self, statistic: Statistic) -> Node:
        return statistic.beside("price") if self.problem.continuous else self.targets[statistic]

    def slopes(self, node: Node) -> dict[Buffer, Array]:
        """The derivatives of a node by the statistics' means."""
        buffers = list(dict.fromkeys(each.mean.data for each in self.statistics.all))
        gradient = Gradient(node, buffers)
        return {buffer: gradient.array(buffer) for buffer in buffers}

    def energy(self) -> Array:
        """Minus the log of the Gibbs density of the position, by entry."""
        priced = self.by_entry({each: mul(self.price(each), each.value) for each in self.statistics.all})
        stretch = self.chart.stretch if self.separable else arrays.reduce("sum", self.chart.stretch)
        return elementwise(sub, scaled(div(1, TEMPERATURE), arrays.substitute(priced, self.chart.actions)), stretch)
