"""The mean of a few interacting actions at one state, in microseconds.

A solve needs little of each cloud, since errors average out over paths, and so its clouds are placed roughly. Here
Newton's steps fit a Gaussian to the law of this very state. One table of particles is then placed there, evaluated
once, and weighed again as the prices settle. The answer is NaN unless all that converges and the table suits the law.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

from ctlc.compiler import arrays, graph, indexing
from ctlc.compiler.arrays import Array, elementwise, flatten, is_short, read, scalar
from ctlc.compiler.decision_code import SETTLED
from ctlc.compiler.graph import ONE, ZERO, Axis, Buffer, Level, Node, integer, position
from ctlc.compiler.operations import add, apply, clip, div, mul, neg, sub, total, where
from ctlc.compiler.program import Effect, Function, Kernel, put
from ctlc.compiler.tangents import Tangent
from ctlc.stdlib.relaxed.even_chart import EvenChart
from ctlc.stdlib.relaxed.hamiltonian import TEMPERATURE, Hamiltonian
from ctlc.stdlib.relaxed.kernels import Arrival
from ctlc.stdlib.relaxed.notation import after_first, local, shared
from ctlc.stdlib.relaxed.small_matrices import (
    Matrix,
    Vector,
    diagonal,
    dot,
    greatest,
    solve,
    symmetric,
    times,
    whitener,
)
from ctlc.stdlib.relaxed.statistics import Statistic, store
from ctlc.stdlib.relaxed.weights import defined, weight
from ctlc.stdlib.runtime.policy.decision import ACTIONS, STATES
from ctlc.stdlib.structure.convex_costs import ConvexCost

_PROBE, _PARTICLE = Axis("cloud", "probes"), Axis("cloud", "particles")  # by their name the innermost axes
_PLACED, _PRICED = (graph.load(local(name)) for name in ("cloud placed", "cloud priced"))  # 1 once each has converged
_LONGEST_MOVE = 1.5  # of a coordinate that has no unit
_LAST_STEP, _LAST_BEND = 0.4, 0.5  # the most that a last flow may move the centre in deviations, or change a curvature


def quick_kernel(model: Hamiltonian) -> Kernel | None:
    """None if the solve's own cloud is quick, or if the matrices are too large to be written out."""
    if model.gaussian or model.separable or model.chart.size == 1:
        return None
    moving = graph.dependents(model.targets.values(), {each.mean.data for each in model.statistics.all})
    coupled = [each for each, target in model.targets.items() if target in moving or each.mean in moving]
    sizes = [model.chart.size, len(coupled), *(read(control).size for control in model.controls)]
    if not all(map(is_short, sizes)) or any(each.mean.axes for each in coupled):
        return None
    kernel = _Quick(model, coupled).kernel
    if any(buffer.level == Level.PATH and buffer.name != STATES for buffer in kernel.inputs()):
        return None  # a price reads a mean in a way that is not followed here
    # With each kink's direction in a column, loops over the kinks read whole vectors.
    columns = shared("value directions transposed", model.value.size, "features")
    directions = arrays.build(columns.shape[::-1], lambda kink, entry: columns.at(entry, kink))
    buffer = Buffer("value directions", directions.shape, Level.SHARED)
    return kernel.rewritten(arrays.substitution(kernel.roots(), {buffer: directions}))


def convexity(model: Hamiltonian) -> Function:
    """The law has one mode at every state if "holds" is 1 and "hessian" is positive semi-definite."""
    priced = total(each.summed(mul(price, each.value)) for each, price in model.targets.items())
    ranges = {control: (d.low, d.high) for control, d in model.domains.items() if d and d.low and d.high}
    cost = ConvexCost("energy", priced, model.controls, ranges)
    tangents = [_along(each) for control in model.controls for each in read(control).nodes]
    hessian = [[second.of(first.of(cost.forms[0])) for second in tangents] for first in tangents]
    results = {
        "holds": arrays.substitute(scalar(cost.holds), {cost.verdicts: read(cost.verdicts).map(lambda _: ZERO)}),
        "hessian": arrays.stack([flatten(map(scalar, row)) for row in hessian]),
    }
    if any(node.level == Level.PATH for each in results.values() for node in each.nodes):
        results = {"holds": scalar(0)}
    return Function("convexity", "Whether the Gibbs law's energy is convex in the actions.", results)


class _Quick:
    """A statistic is coupled if its price depends on the law. The means of those are assumed, and set the prices.

    A tilt is a price over the temperature. The stiffness, the tilts' slope by the means, only guides the steps.
    """

    def __init__(self, model: Hamiltonian, coupled: list[Statistic]) -> None:
        self.kernel = kernel = Kernel("quick", "The mean action, from one cloud that is fitted to the law.")
        self._model, self._coupled, size = model, coupled, model.chart.size
        controls = model.statistics.means.values()
        self._kept = coupled + [s for s in model.statistics.all if s.mean.data in controls and s not in coupled]
        self._means, self._tilts = [each.mean for each in coupled], _variables("cloud tilts", len(coupled))
        self._called_for = [div(model.targets[each], TEMPERATURE) for each in coupled]
        self._centre, self._stiffness = _variables("cloud centre", size), _triangle("cloud stiffness", len(coupled))
        self._factor = [row + [ZERO] * (size - len(row)) for row in _triangle("cloud factor", size)]
        self._leave = kernel.output(SETTLED)
        Arrival(kernel, model.problem, STATES)
        self._start()
        self._place()
        self._answer(self._weigh())

    def _start(self) -> None:
        kernel, size = self.kernel, len(self._centre)
        centre, scale = (shared(f"window {name}", size).nodes for name in ("centre", "scale"))
        kernel.do(
            _stores(self._centre, centre),
            *(_stores(row[: n + 1], [*[ZERO] * n, scale[n]]) for n, row in enumerate(self._factor)),
        )
        kernel.do(_stores((each.mean for each in self._kept), self._at([ZERO] * size, self._kept)[0]))
        self._hold_hessian()
        tangents = list(map(_along, self._means))
        slopes = [div(tangent.of(self._model.total), TEMPERATURE) for tangent in tangents]
        bends = [[each.of(slope) for each in tangents[: n + 1]] for n, slope in enumerate(slopes)]
        kernel.do(_stores(self._tilts, self._called_for), *map(_stores, self._stiffness, bends))

    def _hold_hessian(self) -> None:
        if (model := self._model).steered:
            model.value.for_each_axis(
                self.kernel, lambda row, unit: put(model.hessian, model.value.curvature(model.ahead, unit), row)
            )

    def _at(self, normals: Vector, statistics: list[Statistic]) -> tuple[Vector, Node]:
        """Some statistics at a place in the cloud, and the part of the energy there that no coupled one gives."""
        model, chart = self._model, EvenChart(self._model.domains, self._centre, times(self._factor, normals))
        priced = total(s.summed(mul(price, s.value)) for s, price in model.targets.items() if s not in self._coupled)
        forms = arrays.substitution([priced, *(each.value for each in statistics)], chart.actions)
        return [forms[each.value] for each in statistics], sub(mul(div(1, TEMPERATURE), forms[priced]), chart.stretch)

    def _newton(self, covariance: Matrix, excess: Vector) -> Vector:
        """The change in the assumed means after which the law's own, now greater by `excess`, agree with them."""
        responses = [times(symmetric(self._stiffness), row) for row in symmetric(covariance)]
        return solve([[add(i == j, each) for j, each in enumerate(row)] for i, row in enumerate(responses)], excess)

    def _place(self) -> None:
        """Each flow fits a quadratic to the energy at some probes, and moves the cloud to that quadratic's law."""
        kernel, size, last = self.kernel, len(self._centre), _variables("cloud move", len(self._centre))
        values, rest = self._at(_column("probe normals", size, _PROBE), self._coupled)
        gaps = list(map(sub, values, self._means))
        energy, rules = add(rest, dot(self._tilts, gaps)), _column("probe rules", (size + 1) * (size + 2) // 2, _PROBE)

        def by(rule: Node, term: Node) -> Node:
            return indexing.reduce("sum", mul(rule, term), _PROBE)

        bends = iter(rules[1 + size :])
        whitened, curvatures = whitener(
            symmetric([[by(next(bends), energy) for _ in range(n + 1)] for n in range(size)])
        )
        pull, *slopes = (whitened([by(rule, each) for rule in rules[1 : 1 + size]]) for each in (energy, *gaps))
        excess = [sub(by(rules[0], gap), dot(slope, pull)) for gap, slope in zip(gaps, slopes, strict=True)]
        change = self._newton([times(slopes[: n + 1], slope) for n, slope in enumerate(slopes)], excess)
        tilting = times(symmetric(self._stiffness), change)
        step = [neg(add(pull[n], dot([slope[n] for slope in slopes], tilting))) for n in range(size)]
        factor = list(map(whitened, self._factor))
        length = self._length(move := times(factor, step), last)
        new = {place: mul(length, each) for place, each in zip(last, move, strict=True)}
        new |= {p: add(p, mul(length, each)) for p, each in zip(self._centre + self._means, move + change, strict=True)}
        # Without this easing, the width of a quartic law would swing for ever.
        easing = [sub(4 / 3, div(2 / 3, add(apply("max", each, 0.5), 1))) for each in curvatures]
        for n, row in enumerate(factor):
            for place, each in zip(self._factor[n][: n + 1], map(mul, row, easing), strict=False):
                new[place] = add(place, mul(length, sub(each, place)))
        bend = greatest([apply("abs", sub(each, 1)) for each in curvatures])
        moving = apply("or", apply("lt", _LAST_STEP**2, dot(step, step)), apply("lt", _LAST_BEND, bend))
        kernel.do(_stores([*last, _PLACED], [*[ZERO] * size, where(after_first(integer("flows")), 0, 1)]))
        with kernel.loop(integer("flow"), integer("flows")):
            kernel.do(_unless(_PLACED, new | {_PLACED: where(moving, 0, 1)}))
            self._hold_hessian()
            kernel.do(_stores(self._tilts, self._called_for))
            kernel.do(put(self._leave, _PLACED))

    def _length(self, move: Vector, last: Vector) -> Node:
        """The share of a move to make. One that turns back is at most half as long as the last, as in bisection."""
        unitless = EvenChart(self._model.domains, self._centre, move).unitless
        longest = greatest([graph.const(_LONGEST_MOVE), *(apply("abs", each) for each in map(mul, unitless, move))])
        now, before = (list(map(div, each, diagonal(self._factor))) for each in (move, last))
        back = neg(dot(now, before))
        halved = where(apply("lt", 0, back), div(mul(0.5, dot(before, before)), back), 1)
        return apply("min", div(_LONGEST_MOVE, longest), halved)

    def _weigh(self) -> Node:
        """Leaves the means "found" under the table's weights, and returns a doubt that is at most 1 if they stand."""
        kernel, kept, count = self.kernel, self._kept, len(self._coupled)
        volume, rim = (shared(f"particle {name}", "particles").at(position(_PARTICLE)) for name in ("volumes", "rims"))
        values, rest = self._at(_column("particle normals", len(self._centre), _PARTICLE), kept)
        steady, *held = (
            read(local(f"cloud row {n}", "particles")).at(position(_PARTICLE)) for n in range(len(kept) + 1)
        )
        kernel.do(_stores([steady, *held], [defined(sub(volume, rest)), *values]))
        gaps = [sub(value, each.mean) for value, each in zip(held, kept, strict=True)]
        logs = sub(steady, dot(self._tilts, gaps[:count]))
        weights = weight(logs, indexing.reduce("greatest", logs, _PARTICLE))
        share = div(1, indexing.reduce("sum", weights, _PARTICLE))

        def mean(a: Node, b: Node = ONE) -> Node:
            return mul(indexing.reduce("sum", mul(mul(weights, a), b), _PARTICLE), share)

        shifts, covariance = list(map(mean, gaps)), _triangle("cloud covariance", count)
        spreads = [[sub(mean(gaps[i], gaps[j]), mul(shifts[i], shifts[j])) for j in range(i + 1)] for i in range(count)]
        found = {each.beside("found"): add(each.mean, shift) for each, shift in zip(kept, shifts, strict=True)}
        crowding = mul(shared("particle fewest").node, mul(mean(weights), share))
        found[doubt := graph.load(local("cloud doubt"))] = apply("max", crowding, mean(rim))
        change = self._newton(covariance, [sub(each.beside("found"), each.mean) for each in self._coupled])
        moved, tolerance = list(map(sub, self._called_for, self._tilts)), shared("price tolerance").node
        still = apply("le", dot(moved, times(symmetric(covariance), moved)), mul(tolerance, tolerance))
        kernel.do(store(place, ZERO) for place in (*found, _PRICED))
        with kernel.loop(integer("round"), integer("rounds")):
            kernel.do(_unless(_PRICED, found), *map(_stores, covariance, spreads))
            kernel.do(_stores(self._means, map(add, self._means, change)))
            kernel.do(_stores(self._tilts, self._called_for), _unless(_PRICED, {_PRICED: where(still, 1, 0)}))
            kernel.do(put(self._leave, _PRICED))
        return doubt

    def _answer(self, doubt: Node) -> None:
        model, means = self._model, dict[Buffer, Array]()
        for control, domain in model.domains.items():
            means[control] = read(local(f"{model.statistics.means[control].name} found", *control.shape))
            if domain and domain.low and domain.high:  # against rounding
                means[control] = elementwise(clip, means[control], domain.low, domain.high)
        placed = _PLACED if len(self._centre) > 2 else ONE  # in a plane, the table is fine enough to judge by itself
        stands = apply("and", apply("lt", 0, mul(placed, _PRICED)), apply("le", doubt, 1))
        actions = arrays.substitute(model.actions, means).map(lambda each: where(stands, each, math.nan))
        self.kernel.do(put(self.kernel.output(ACTIONS, actions.shape), actions))


def _variables(name: str, count: int) -> Vector:
    return read(local(name, count)).nodes


def _triangle(name: str, size: int) -> Matrix:
    return [_variables(f"{name} {n}", n + 1) for n in range(size)]


def _column(name: str, rows: int, axis: Axis) -> Vector:
    """Of a table whose rows run along an axis, so that a loop over that axis reads whole vectors."""
    table = Buffer(name, (rows, axis.size), Level.SHARED)
    return [graph.load(table, (row, position(axis))) for row in range(rows)]


def _stores(places: Iterable[Node], values: Iterable[Node]) -> list[Effect]:
    return [store(place, value) for place, value in zip(places, values, strict=True)]


def _unless(done: Node, new: dict[Node, Node]) -> list[Effect]:
    """Array code goes on until all of its states are done, so those that are must stay as they are."""
    return [store(place, where(apply("lt", 0, done), place, value)) for place, value in new.items()]


def _along(place: Node) -> Tangent:
    return Tangent({place.data: read(place.data).map(lambda each: ONE if each is place else ZERO)})
