"""The part of a kernel that brings one path's cloud of actions to its Gibbs law.

Each round fixes the prices, which makes H linear in the law. The cloud then moves as one body by Langevin steps,
or closes in on the mass from a wide window; its particles may move on alone; and weights correct what is left.
The weights also settle the shares of distant modes, and their total gives the entropy.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence

from ctlc.compiler import arrays, graph, indexing
from ctlc.compiler.arrays import Array, elementwise, matmul, read, scalar
from ctlc.compiler.derivatives import Gradient
from ctlc.compiler.graph import ZERO, Axis, Buffer, Level, Node, Part, integer, position
from ctlc.compiler.operations import add, apply, div, mul, neg, real, sub, total, where
from ctlc.compiler.problem import Draw
from ctlc.compiler.program import Effect, Kernel, put
from ctlc.stdlib.relaxed.chain import MOVE, Chain
from ctlc.stdlib.relaxed.common import TILT, common_row, weigh_in_common
from ctlc.stdlib.relaxed.hamiltonian import TEMPERATURE, Hamiltonian
from ctlc.stdlib.relaxed.notation import after_first, choose, local, scaled, shared
from ctlc.stdlib.relaxed.statistics import store
from ctlc.stdlib.relaxed.weights import PARTICLE, defined, times_weight, weight

_STREAMS = 1 << 30  # the first that the spec's own noises cannot have
_EDGE = 5.0  # a law this many scales from the window's centre may reach beyond the particles


class Cloud:
    """Entries of the position that do not interact have weights of their own, so a weight may be a vector."""

    def __init__(self, kernel: Kernel, model: Hamiltonian) -> None:
        self.kernel, self.model, size = kernel, model, model.chart.size
        self.size, self.group = size, (size,) if model.separable else ()
        self.joint = size > 1 and not model.separable
        self.energy = model.energy()
        summed, at = arrays.reduce("sum", self.energy).node, model.chart.position
        self.slope = Gradient(summed, [at]).array(at)
        self.centre, self.scale = local("cloud centre", size), local("cloud scale", size)
        self.mean, self.deviation = local("cloud mean", size), local("cloud deviation", size)
        self.positions = local("cloud positions", "particles", size)
        # Only particles that move on alone need their positions kept.
        self.position = read(self.positions, PARTICLE) if self.joint else self._placed("cloud offsets", "particles")
        self.logs, self.weights = (local(f"cloud {name}", "particles", *self.group) for name in ("logs", "weights"))
        self.top, self.mass = local("greatest log", *self.group), local("cloud mass", *self.group)
        self.damping, self.squares = local("price damping"), local("squared weights")

    def at(self, array: Array, where_: Array | None = None) -> Array:
        """An expression in the action, at a position; by default at that of the particle."""
        found = arrays.substitute(array, self.model.chart.actions)
        return arrays.substitute(found, {self.model.chart.position: where_ or self.position})

    def over(
        self, stores: Sequence[Effect] = (), folds: Sequence[Effect] = (), op: str = "sum", count: str = "particles"
    ) -> None:
        """Does `stores` for every particle, and reduces the values of `folds` over them."""
        if self.joint and not arrays.is_short(self.size):  # a loop, so that products with matrices are blocked
            start, combine = (0.0, "add") if op == "sum" else (-math.inf, "max")
            places = [graph.load(each.buffer, each.part.indices) for each in folds]
            self.kernel.do(store(place, graph.const(start)) for place in places)
            with self.kernel.loop(PARTICLE, integer(count)):
                pairs = zip(places, folds, strict=True)
                self.kernel.do(stores, (store(place, apply(combine, place, each.part.value)) for place, each in pairs))
            return
        axis = Axis("particle", count)
        roots = [node for each in (*stores, *folds) for node in each.nodes]
        form = indexing.rewrite(roots, lambda old, _: position(axis) if old is PARTICLE else None).__getitem__
        self.kernel.do(
            [
                Effect(e.buffer, Part(tuple(map(form, e.part.indices)), form(e.part.value), (axis, *e.part.over)))
                for e in stores
            ],
            [
                Effect(e.buffer, Part(e.part.indices, indexing.reduce(op, form(e.part.value), axis), e.part.over))
                for e in folds
            ],
        )

    def share(self) -> Array:
        """The particle's weight, of a total of 1."""
        return elementwise(mul, read(self.weights, PARTICLE), read(self.mass).map(lambda mass: div(1, mass)))

    def weighted(self, value: Array) -> Array:
        return elementwise(times_weight, self.share(), value)

    def grouped(self, vector: Array) -> Array:
        return vector if self.group else arrays.reduce("sum", vector)

    def correlated(self, name: str, vector: Array) -> Array:
        return matmul(shared(f"cloud {name}", self.size, self.size), vector) if self.joint else vector

    def _placed(self, table: str, count: str) -> Array:
        offsets = read(Buffer(table, (count, self.size), Level.SHARED), PARTICLE)
        return elementwise(
            lambda centre, scale, z: add(centre, mul(scale, z)), read(self.centre), read(self.scale), offsets
        )

    def entropy(self) -> Node:
        """The temperature times the relative entropy, but for the constants of gibbs(U) references."""
        model = self.model
        masses = elementwise(lambda top, mass: add(top, apply("log", mass)), read(self.top), read(self.mass))
        logs = [masses, read(self.scale).map(lambda scale: apply("log", scale))]
        log_mass = total(arrays.reduce("sum", each).node for each in logs)
        if self.joint:  # the log of a mean of random weights falls short by half their relative variance
            mass, evenly = graph.load(self.mass), div(1, real(integer("particles")))
            shortfall = mul(0.5, sub(div(graph.load(self.squares), mul(mass, mass)), evenly))
            log_mass = add(log_mass, mul(real(integer("annealing")), shortfall))
        priced = total(each.summed(mul(model.price(each), each.mean)) for each in model.statistics.all)
        return sub(mul(TEMPERATURE, sub(model.potential.node, log_mass)), priced)

    def settle(self) -> None:
        """Leaves the statistics' means under the Gibbs law, at the prices that those means call for."""
        kernel, model, every = self.kernel, self.model, self.model.statistics.all
        window = [shared(f"window {name}", self.size) for name in ("centre", "scale")]
        kernel.do(put(self.centre, window[0]), put(self.scale, window[1]), put(self.damping, graph.ONE))
        if model.problem.continuous:
            kernel.do(store(each.mean, self.at(scalar(each.value), window[0]).node) for each in every)
            roles = ("price", "before", "target", "change")
            kernel.do(
                (store(each.beside(role), ZERO) for each in every if each not in model.steady for role in roles),
                (store(each.beside("price"), price) for each, price in model.steady.items()),
            )
        shares = common_row(model) is not None
        if tilts := shares and not model.gaussian:
            kernel.do(put(TILT, ZERO))
        with kernel.loop(integer("round"), integer("rounds")):
            if model.problem.continuous:
                self._reprice(integer("round"))
            with kernel.when("searching") if shares else contextlib.nullcontext():
                self._search(*window)
            if shares:
                with kernel.when("sharing"):
                    weigh_in_common(self)
            kernel.do(store(s.mean, mul(s.mean, div(1, model.entry(read(self.mass), s)))) for s in every)
        if tilts:
            kernel.do(put(kernel.output("steepest tilt", ()), read(TILT)))

    def _search(self, centre: Array, scale: Array) -> None:
        """Leaves the cloud's mass and the statistics' sums. A wide cloud starts again from the given window."""
        kernel, model, wide = self.kernel, self.model, after_first(integer("wide"))
        if self.joint or model.gaussian:
            self._flow()
        kernel.do(put(self.mean, choose(wide, centre, read(self.centre))))
        kernel.do(put(self.deviation, choose(wide, scale, read(self.scale))))
        with kernel.loop(integer("look"), integer("looks")):
            self._weigh()
        weights, every = read(self.weights, PARTICLE), model.statistics.all
        terms = {s: times_weight(model.entry(weights, s), self.at(scalar(s.value)).node) for s in every}
        self.over(folds=[store(each.mean, term) for each, term in terms.items()])

    def _reprice(self, round_: Node) -> None:
        """Moves the prices towards the derivatives of H, by a secant step whose length has no unit."""
        model, every = self.model, [each for each in self.model.statistics.all if each not in self.model.steady]
        if model.steered:
            landing = local("held landing", model.value.size)
            self.kernel.do(put(landing, model.ahead))
            model.value.for_each_axis(
                self.kernel, lambda row, unit: put(model.hessian, model.value.curvature(read(landing), unit), row)
            )
        targets = [model.targets[each] for each in every]
        moves = [sub(each.mean, each.beside("before")) for each in every]
        given = neg(total(s.summed(mul(move, s.beside("change"))) for s, move in zip(every, moves, strict=True)))
        asked = total(
            each.summed(mul(move, sub(target, each.beside("target"))))
            for each, move, target in zip(every, moves, targets, strict=True)
        )
        old = graph.load(self.damping)
        secant = where(
            apply("lt", 0, given), apply("min", div(given, add(given, apply("max", asked, 0))), mul(2, old)), old
        )
        damping = where(
            apply("lt", 1, real(round_)), secant, where(after_first(round_), shared("first damping").node, 1)
        )
        effects = put(self.damping, damping)
        for each, target in zip(every, targets, strict=True):
            change = mul(damping, sub(target, each.beside("price")))
            new = {"price": add(each.beside("price"), change), "change": change, "target": target, "before": each.mean}
            effects += [store(each.beside(role), value) for role, value in new.items()]
        self.kernel.do(effects)

    def _flow(self) -> None:
        """Langevin steps that keep the cloud's shape: the drift moves its centre, and the noise holds its scales.

        A step that raises the free energy is taken back and shortened.
        """
        kernel, size, group = self.kernel, self.size, self.group
        level, least, length = (local(f"flow {name}", *group) for name in ("energy", "least", "step"))
        names = ("pull", "squeeze", "centre", "scale", "shift", "growth")
        pull, squeeze, centre, scale, shift, growth = (local(f"flow {name}", size) for name in names)
        probes, longest = local("probe positions", "probes", size), shared("longest flow").node
        kernel.do(
            put(least, arrays.broadcast(scalar(math.inf), group)),
            put(length, arrays.broadcast(scalar(longest), group)),
            *(put(new, read(old)) for new, old in ((centre, self.centre), (scale, self.scale))),
            *(put(each, arrays.broadcast(scalar(0), (size,))) for each in (shift, growth)),
        )
        with kernel.loop(integer("flow"), integer("flows")):
            self.over(put(probes, self._placed("probe offsets", "probes"), PARTICLE), count="probes")
            energy, slope = (self.at(each, read(probes, PARTICLE)) for each in (self.energy, self.slope))
            offsets = read(Buffer("probe offsets", ("probes", size), Level.SHARED), PARTICLE)
            self.over(
                folds=put(level, energy) + put(pull, slope) + put(squeeze, elementwise(mul, slope, offsets)),
                count="probes",
            )
            share = div(1, real(integer("probes")))
            log_scales = self.grouped(read(self.scale).map(lambda each: apply("log", each)))
            free = elementwise(sub, scaled(share, read(level)), log_scales)
            better = elementwise(lambda new, old: apply("le", new, add(old, 1e-3)), free, read(least))
            # By Stein's identity this is each curvature in the cloud's own units, and 1 at rest.
            stiffness = elementwise(
                lambda a, s: apply("log", apply("max", mul(mul(share, a), s), 1 / 16)), read(squeeze), read(self.scale)
            )
            change = scaled(-0.5, stiffness)
            if self.joint:  # a strong correlation makes the single scales stiffer than their common one
                common = div(arrays.reduce("sum", change).node, size)
                change = elementwise(
                    lambda c, ease: add(common, mul(ease, sub(c, common))), change, shared("cloud ease", size)
                )
            new_scale = elementwise(lambda s, c: mul(s, apply("exp", c)), read(self.scale), change)
            drift = self.correlated("correlation", elementwise(mul, new_scale, scaled(neg(share), read(pull))))
            found = {centre: read(self.centre), scale: read(self.scale), shift: elementwise(mul, new_scale, drift)}
            found |= {growth: change, least: free}
            longer = read(length).map(lambda each: apply("min", mul(2, each), longest))
            kernel.do(
                *(put(buffer, choose(better, value, read(buffer))) for buffer, value in found.items()),
                put(length, choose(better, longer, scaled(0.25, read(length)))),
            )
            kernel.do(
                put(
                    self.centre, elementwise(lambda c, h, d: add(c, mul(h, d)), read(centre), read(length), read(shift))
                ),
                put(
                    self.scale,
                    elementwise(
                        lambda s, h, d: mul(s, apply("exp", mul(h, d))), read(scale), read(length), read(growth)
                    ),
                ),
            )
        if not self.model.gaussian:  # the last step has not been tried
            kernel.do(put(self.centre, read(centre)), put(self.scale, read(scale)))

    def _weigh(self) -> None:
        """Places the particles about the last mean, weighs them, and finds the next mean and deviation."""
        kernel = self.kernel
        kernel.do(put(self.centre, read(self.mean)), put(self.scale, read(self.deviation)))
        if self.joint:
            self.over(put(self.positions, self._placed("cloud offsets", "particles"), PARTICLE))
        volume = shared("cloud volumes", "particles").at(PARTICLE)
        logs = self.at(self.energy).map(lambda energy: defined(sub(volume, energy)))
        self.over(put(self.logs, logs, PARTICLE), put(self.top, logs), "greatest")
        if self.joint:
            with kernel.when("annealing"):
                self._anneal(volume)
                self.over(folds=put(self.top, read(self.logs, PARTICLE)), op="greatest")
        weights = elementwise(weight, read(self.logs, PARTICLE), read(self.top))
        gaps = elementwise(sub, self.position, read(self.centre))
        first, second = local("first moment", self.size), local("second moment", self.size)
        moment = elementwise(mul, weights, gaps)
        folds = put(self.mass, weights) + put(first, moment) + put(second, elementwise(mul, moment, gaps))
        folds += put(self.squares, elementwise(mul, weights, weights)) if self.joint else []
        self.over(put(self.weights, weights, PARTICLE), folds)

        def deviation(shift: Node, square: Node, scale: Node) -> Node:
            # A peak narrower than the gaps between particles is only known to lie in one of them.
            gap = mul(shared("cloud gap").node, apply("sqrt", add(mul(scale, scale), mul(0.5, square))))
            inside = apply("max", apply("sqrt", apply("max", sub(square, mul(shift, shift)), 0)), gap)
            return where(apply("lt", square, mul(_EDGE**2, mul(scale, scale))), inside, mul(4, scale))

        shift, square = (elementwise(div, read(each), read(self.mass)) for each in (first, second))
        kernel.do(
            put(self.mean, elementwise(add, read(self.centre), shift)),
            put(self.deviation, elementwise(deviation, shift, square, read(self.scale))),
        )

    def _anneal(self, volume: Node) -> None:
        """Langevin steps of each particle, through laws that lead from the cloud's own to the Gibbs law."""
        kernel, tempers = self.kernel, shared("temper ladder", "temper count")
        chain, log = Chain(self, "annealed", _STREAMS), local("annealed log")
        with kernel.loop(PARTICLE, integer("particles")):
            z = read(Buffer("cloud normals", ("particles", self.size), Level.SHARED), PARTICLE)
            kernel.do(chain.start(read(self.positions, PARTICLE), z), put(log, sub(volume, _half_square(z))))
            with kernel.loop(MOVE, integer("moves")):
                chain.move(add(mul(PARTICLE, integer("moves")), MOVE), tempers.at(MOVE), read(self.scale))
                excess = sub(graph.load(chain.energy), _half_square(read(chain.normals)))
                kernel.do(put(log, sub(graph.load(log), mul(sub(tempers.at(add(MOVE, 1)), tempers.at(MOVE)), excess))))
            kernel.do(
                put(self.positions, read(chain.position), PARTICLE), put(self.logs, defined(graph.load(log)), PARTICLE)
            )

    def draw(self) -> Array:
        """The position of one action drawn from the law: a particle picked by weight, then moved by Langevin steps."""
        kernel, chain = self.kernel, Chain(self, "drawn", _STREAMS + 2)
        nothing = arrays.broadcast(scalar(0), (self.size,))
        if self.model.gaussian:
            kernel.sample(normals := Draw(local("first normals", self.size), "normal"), _STREAMS + 4)
            gaps = elementwise(mul, read(self.scale), self.correlated("factor", read(normals.buffer)))
            kernel.do(chain.start(elementwise(add, read(self.centre), gaps), nothing))
        else:
            kernel.sample(pick := Draw(local("particle pick", *self.group), "uniform"), _STREAMS + 4)
            left = local("share left", *self.group)
            kernel.do(chain.start(read(self.mean), nothing), put(left, read(pick.buffer)))
            with kernel.loop(PARTICLE, integer("particles")):
                reached = elementwise(
                    lambda rest, share: apply("lt", 0, apply("min", rest, share)), read(left), self.share()
                )
                taken = choose(reached, self.position, read(chain.position))
                kernel.do(put(chain.position, taken), put(left, elementwise(sub, read(left), self.share())))
        with kernel.loop(MOVE, integer("draw moves")):
            chain.move(MOVE, graph.ONE, read(self.deviation if not self.joint else self.scale))
        return read(chain.position)


def _half_square(vector: Array) -> Node:
    return mul(0.5, arrays.inner(vector, vector))
