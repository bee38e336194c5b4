"""`stop when`, with the crossings that happen between grid points.

Within a step, Euler's path is a Brownian bridge. If a comparison is a and b away from holding at the two ends, and the
step gives that margin the variance v, the bridge crossed with the chance exp(-2 a b / v). No coin is tossed: a path
carries the chance `ALIVE` that it has not stopped, and pays the terminal cost for the share that it loses. Its cost is
then continuous in the path, so the adjoint sweep's gradient holds.

Jumps and `next` lines act at the end of a step. What they cause is found by the plain test as the next one starts.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array, elementwise, read, scalar
from ctlc.compiler.derivatives import Gradient
from ctlc.compiler.graph import ONE, ZERO, Buffer, Level, Node
from ctlc.compiler.indexing import rewrite
from ctlc.compiler.operations import add, apply, div, mul, neg, real, sub, total, where
from ctlc.compiler.problem import DT, STEP, Problem
from ctlc.compiler.tangents import Tangent

ALIVE = Buffer("chance alive", (), Level.PATH)
_SHARE = Buffer("share of step", (), Level.PATH)  # time, as one more coordinate of a point
_WHOLE_PATHS = apply("lt", 0, real(graph.integer("whole paths")))  # each path then stops by lot, or not at all
_NEGLIGIBLE = 20  # the exponent beyond which a bridge does not cross
_ALONG_STEP = 1e-4  # the weight of the step's own direction, which leads to the boundary where no noise does
_ROUNDING_32, _ROUNDING_64 = 5e-7, 1e-15  # a few roundings in each precision

Point = dict[Buffer, Array]


@dataclass(frozen=True)
class _Crossing:
    """Whether a test comes to hold within a step, and where. At `beyond` it holds in spite of rounding."""

    chance: Node
    at: Point
    beyond: Point

    @property
    def rank(self) -> Node:
        """Higher for a likelier and an earlier crossing."""
        return mul(self.chance, sub(2, self.at[_SHARE].node))


def _combined(function: Callable[..., Node], *points: Point) -> Point:
    return {buffer: elementwise(function, *(point[buffer] for point in points)) for buffer in points[0]}


def _chosen(test: Node, a: Point, b: Point) -> Point:
    return _combined(lambda x, y: where(test, x, y), a, b)


def _moved(point: Point, direction: Point, distance: Node) -> Point:
    return _combined(lambda x, d: add(x, mul(distance, d)), point, direction)


def _forms(roots: Iterable[Node], point: Point, given: dict[Node, Node] | None = None) -> dict[Node, Node]:
    def rule(old: Node, new: Node) -> Node | None:
        if old is real(STEP):
            return add(old, point[_SHARE].node)
        return point[old.data].at(*new.args) if old.op == "load" and old.data in point else (given or {}).get(old)

    return rewrite(roots, rule)


def _at(node: Node, point: Point) -> Node:
    return _forms([node], point)[node]


def _ratio(top: Node, bottom: Node) -> Node:
    """Zero where `bottom`, which is never negative, is."""
    return where(apply("lt", 0, bottom), div(top, bottom), 0)


def _rounding(size: Node) -> Node:
    """One kernel serves both precisions, and tells them apart by whether a small change is lost."""
    return mul(size, where(apply("eq", add(size, mul(1e-10, size)), size), _ROUNDING_32, _ROUNDING_64))


def _weighted(weight: Node, value: Node) -> Node:
    """A value that has no weight may be undefined."""
    return where(apply("lt", 0, weight), mul(weight, value), 0)


class _Step:
    """The gradual part of one step."""

    def __init__(self, problem: Problem) -> None:
        self._noises = [draw.buffer for draw in problem.brownian_draws]
        self._shocks = {state.buffer: state.shock for state in problem.states if state.shock}
        calm = {each.clock: read(each.clock).map(lambda _: ONE) for each in problem.jumps}
        self._start = {buffer: read(buffer) for buffer in self._shocks} | {_SHARE: scalar(0)}
        self._end = {s.buffer: arrays.substitute(s.next, calm) for s in problem.states if s.shock} | {_SHARE: scalar(1)}

    def stop(self, test: Node) -> _Crossing:
        """At once if the test holds as the step starts, and otherwise within it."""
        within = self.crossing(test) if graph.dependents([test], self._shocks) else self._at_start(ZERO)
        points = (_chosen(test, self._start, point) for point in (within.at, within.beyond))
        return _Crossing(where(test, 1, within.chance), *points)

    def _at_start(self, chance: Node) -> _Crossing:
        return _Crossing(chance, self._start, self._start)

    def crossing(self, test: Node, negated: bool = False) -> _Crossing:
        if test.op == "not":
            return self.crossing(test.args[0], not negated)
        if test.op in ("eq", "ne") or not graph.dependents([test], self._shocks):
            # One that holds at one end only, as on a date, opens no step.
            holds = apply("not", test) if negated else test
            return self._at_start(where(apply("and", holds, _at(holds, self._end)), 1, 0))
        if test.op in ("and", "or"):
            a, b = (self.crossing(each, negated) for each in test.args)
            return _joined(a, b, either=(test.op == "or") != negated)
        (low, high), op = (test.args[::-1], {"lt": "le", "le": "lt"}[test.op]) if negated else (test.args, test.op)
        if high.op == "abs":  # two boundaries
            return self.crossing(apply("or", apply(op, low, high.args[0]), apply(op, low, neg(high.args[0]))))
        if low.op == "abs":
            return self.crossing(apply("and", apply(op, low.args[0], high), apply(op, neg(low.args[0]), high)))
        return self._bridge(apply(op, low, high))

    def _bridge(self, test: Node) -> _Crossing:
        margin, stride = sub(*test.args), _combined(sub, self._end, self._start)
        before, after = margin, _at(margin, self._end)
        way, change = add(before, apply("abs", after)), sub(after, before)
        variance, pull = self._noise_across(margin, _moved(self._start, stride, _ratio(before, way)))
        exponent = where(apply("lt", 0, variance), div(mul(2, mul(before, after)), variance), _NEGLIGIBLE)
        floor = math.exp(-_NEGLIGIBLE)
        bridged = where(apply("lt", exponent, _NEGLIGIBLE), div(sub(apply("exp", neg(exponent)), floor), 1 - floor), 0)
        chance = where(apply("or", test, _at(test, self._end)), 1, apply("min", bridged, 1))

        # The mean time of the crossing is a Mills ratio, here in Boyd's approximation.
        root = apply("sqrt", add(mul(way, way), mul(2 * math.pi, variance)))
        near = _moved(self._start, stride, _ratio(mul(math.pi, before), add(mul(math.pi - 1, way), root)))
        # Two chord steps reach the boundary, in the direction in which the noise would have taken the path there.
        size = _ratio(ONE, add(variance, mul(_ALONG_STEP, mul(change, change))))
        outward = _combined(lambda x: neg(mul(size, x)), _moved(pull, stride, mul(_ALONG_STEP, change)))
        near = _moved(near, outward, _at(margin, near))
        left = _at(margin, near)
        rounding = _rounding(total(apply("abs", side) for side in test.args))
        slack = total([apply("abs", left), mul(1e-4, way), rounding])
        at, beyond = (_moved(near, outward, distance) for distance in (left, add(left, slack)))
        return _Crossing(chance, _chosen(test, self._start, at), _chosen(test, self._start, beyond))

    def _noise_across(self, margin: Node, point: Point) -> tuple[Node, Point]:
        """The variance of a margin over the step, and its covariance with the states, from its slopes at a point."""
        gradient = Gradient(margin, self._shocks)
        slopes = {buffer: gradient.array(buffer) for buffer in self._shocks}
        forms = _forms([node for slope in slopes.values() for node in slope.nodes], point)
        # The slopes stay symbols while the shock is differentiated, since the point depends on the noise too.
        held = {buffer: replace(buffer, name=f"{buffer.name} slope") for buffer in slopes}
        loadings = Gradient(total(arrays.inner(read(held[b]), self._shocks[b]) for b in slopes), self._noises)
        values = {held[buffer]: slope.map(forms.__getitem__) for buffer, slope in slopes.items()}
        across = {noise: arrays.substitute(loadings.array(noise), values) for noise in self._noises}
        tangent, dt = Tangent(across), graph.load(DT)
        pull = {buffer: tangent.array(shock).map(lambda x: mul(dt, x)) for buffer, shock in self._shocks.items()}
        return mul(dt, total(arrays.inner(each, each) for each in across.values())), pull | {_SHARE: scalar(0)}


def _joined(a: _Crossing, b: _Crossing, either: bool) -> _Crossing:
    """Where either test will do, the first to hold ends the path, and otherwise the last."""
    chance = sub(1, mul(sub(1, a.chance), sub(1, b.chance))) if either else apply("min", a.chance, b.chance)
    first = apply("le", b.rank, a.rank) if either else apply("le", a.rank, b.rank)
    return _Crossing(chance, _chosen(first, a.at, b.at), _chosen(first, a.beyond, b.beyond))


def _apart(node: Node, marked: set[Node]) -> tuple[Node, Node]:
    """The terms of a sum that are not marked, and those that are."""
    if node not in marked or node.op not in ("add", "sub"):
        return (ZERO, node) if node in marked else (node, ZERO)
    left, right = (_apart(arg, marked) for arg in node.args)
    return apply(node.op, left[0], right[0]), apply(node.op, left[1], right[1])


class Stopping:
    """One step of a problem that has a `stop when` line, in the terms of the problem itself."""

    def __init__(self, problem: Problem) -> None:
        assert problem.stop
        self._crossing = crossing = _Step(problem).stop(problem.stop.test)
        before, lot = graph.load(ALIVE), problem.stop.lot

        def weight(chance: Node) -> Node:
            return where(_WHOLE_PATHS, where(apply("lt", lot, chance), 1, 0), chance) if lot else chance

        after = mul(before, sub(1, crossing.chance))
        self._weight, self._kept = weight(before), weight(after)
        self._lost = where(_WHOLE_PATHS, sub(self._weight, self._kept), mul(before, crossing.chance))
        self.goes_on, was_going = apply("lt", 0, self._kept), apply("lt", 0, self._weight)
        now = {state.buffer: read(state.buffer) for state in problem.states}
        stopped = _chosen(was_going, {buffer: crossing.at.get(buffer, x) for buffer, x in now.items()}, now)
        self.next = _chosen(self.goes_on, {state.buffer: state.next for state in problem.states}, stopped)
        self.next[ALIVE] = scalar(where(self.goes_on, after, 0))
        self.initial = {ALIVE: scalar(1)}
        # The only means beside a stop are those of terminal constraints, whose penalty all paths pay at the horizon.
        self.measured: Point = {}
        for mean in problem.expectations:
            so_far = Buffer(f"{mean.buffer.name} so far", mean.buffer.shape, Level.PATH)
            self.initial[so_far] = mean.value.map(lambda _: ZERO)
            self.next[so_far] = elementwise(add, read(so_far), self.of_stopped(mean.value))
            self.measured[mean.buffer] = elementwise(add, read(so_far), self.of_living(mean.value))
        terminal, penalty = _apart(problem.terminal, graph.dependents([problem.terminal], self.measured))
        self.terminal = add(self.of_living(scalar(terminal)).node, penalty)
        share = crossing.at[_SHARE].node
        discount = apply("exp", mul(apply("log", problem.discount), share)) if problem.continuous else ONE
        self.cost = add(
            _weighted(add(self._kept, mul(self._lost, share)), mul(graph.load(DT), problem.running)),
            mul(discount, self.of_stopped(scalar(terminal)).node),
        )

    def of_living(self, value: Array) -> Array:
        """What the share of a path that has not stopped adds to the mean of a value."""
        return value.map(lambda node: _weighted(self._weight, node))

    def of_stopped(self, value: Array) -> Array:
        """What the share that stops in this step adds. Tests in the value see the path as having crossed."""
        beyond = _forms(value.nodes, self._crossing.beyond)
        tests = {old: new for old, new in beyond.items() if old.kind == "bool" or old.op in ("floor", "floordiv")}
        forms = _forms(value.nodes, self._crossing.at, tests)
        return value.map(lambda node: _weighted(self._lost, forms[node]))
