"""The best feasible action for the running cost plus a quadratic, found within a kernel.

Coordinate descent that needs only the sign of a derivative, so kinks and the poles of a log a are no trouble. On a
simplex a move trades between two entries, and a ball is kept by a multiplier.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array, read, scalar
from ctlc.compiler.graph import ONE, ZERO, Node, const, integer
from ctlc.compiler.operations import add, apply, clip, div, is_finite, mul, neg, sub, total, where
from ctlc.compiler.program import Kernel, put
from ctlc.compiler.tangents import Tangent
from ctlc.stdlib.finite.closed_loop import work
from ctlc.stdlib.finite.policies import project
from ctlc.stdlib.learning.polynomials import dot, entries, vector
from ctlc.stdlib.learning.system import System, local, scaled

_SMALLEST, _LARGEST = 1e-12, 1e12  # the sizes of action that are searched
_HALVINGS = 14  # of the bracket's logarithm, before a secant step
_NEAR, _FAR, _NEAR_SLOPE, _FAR_SLOPE, _SIDE = (
    local(f"search {name}") for name in ("near", "far", "near slope", "far slope", "side")
)


def idle_action(system: System) -> Array:
    """The feasible action nearest zero."""
    return arrays.flatten(project(c, arrays.broadcast(scalar(0), c.buffer.shape)) for c in system.free)


def searches(system: System) -> int:
    """The line searches in one round of descent."""
    sizes = [(read(c.buffer).size, bool(c.domain and c.domain.kind == "simplex")) for c in system.free]
    return sum(math.comb(size, 2) if in_pairs else size for size, in_pairs in sizes)


def descent_work(system: System) -> int:
    """Roughly the arithmetic operations of one round."""
    return searches(system) * (_HALVINGS + 3) * (20 + 2 * system.p + work([system.loop.running])[""])


def minimise(kernel: Kernel, system: System, slope: Array, curvature: Array) -> None:
    """Moves `system.action`, which is feasible, to the least of running + slope . a + a' curvature a / 2."""
    action, p = entries(read(system.action)), system.p
    rows = [[curvature.at(i, j) for j in range(p)] for i in range(p)]

    def derivative(changes: dict[int, Node], direction: dict[int, Node]) -> Node:
        point = [changes.get(n, each) for n, each in enumerate(action)]
        tangent = Tangent({system.action: vector(direction.get(n, ZERO) for n in range(p))}).of(system.loop.running)
        own = arrays.substitute(scalar(tangent), {system.action: vector(point)}).node
        return add(own, total(mul(way, add(slope.at(n), dot(rows[n], point))) for n, way in direction.items()))

    def move(changes: dict[int, Node]) -> None:
        kernel.do(put(system.action, vector(changes.get(n, each) for n, each in enumerate(action))))

    def along(n: int, low: Node, high: Node, pull: Node = ZERO) -> None:
        best = _root(kernel, lambda a: add(derivative({n: a}, {n: ONE}), mul(pull, a)), low, high)
        # A cost such as a log a is undefined at the very bound that it approaches.
        at_zero = system.running_at(vector(ZERO if k == n else each for k, each in enumerate(action)))
        undefined = apply("and", apply("eq", best, 0), apply("not", is_finite(at_zero)))
        move({n: where(undefined, mul(graph.load(_SIDE), _SMALLEST), best)})

    def trade(i: int, j: int) -> None:
        both = add(action[i], action[j])
        ends = mul(_SMALLEST, both), mul(1 - _SMALLEST, both)
        best = _root(kernel, lambda a: derivative({i: a, j: sub(both, a)}, {i: ONE, j: const(-1)}), *ends)
        move({i: best, j: apply("max", sub(both, best), ends[0])})

    pulls = {c.buffer: local(f"{c.buffer.name} multiplier") for c in system.free if c.domain and c.domain.radius}
    kernel.do(*(put(pull, ZERO) for pull in pulls.values()))
    with kernel.loop(integer("descent"), integer("descents")):
        start = 0
        for control in system.free:
            domain, size = control.domain, read(control.buffer).size
            places, start = range(start, start + size), start + size
            if domain and domain.kind == "simplex":
                for i, j in itertools.combinations(places, 2):
                    trade(i, j)
            elif domain and domain.low and domain.high:
                for n, low, high in zip(places, entries(domain.low), entries(domain.high), strict=True):
                    along(n, low, high)
            else:
                pull = graph.load(pulls[control.buffer]) if domain else ZERO
                for n in places:
                    along(n, const(-math.inf), const(math.inf), pull)
            if domain and domain.radius:
                raw = vector(action[n] for n in places)
                length = apply("max", apply("sqrt", arrays.inner(raw, raw)), _SMALLEST)
                rim = dict(zip(places, entries(scaled(div(domain.radius.node, length), raw)), strict=True))
                squared = apply("max", mul(domain.radius.node, domain.radius.node), _SMALLEST**2)
                kernel.do(put(pulls[control.buffer], apply("max", div(neg(derivative(rim, rim)), squared), 0)))
                move({n: where(apply("lt", domain.radius.node, length), rim[n], action[n]) for n in places})


def _root(kernel: Kernel, derivative: Callable[[Node], Node], low: Node, high: Node) -> Node:
    """Where a rising function crosses zero in [low, high]. Its size is bisected by ratios, so units do not matter."""
    near, far, near_slope, far_slope, side = map(graph.load, (_NEAR, _FAR, _NEAR_SLOPE, _FAR_SLOPE, _SIDE))
    falling = apply("lt", derivative(clip(_SMALLEST, low, high)), 0)
    kernel.do(put(_SIDE, where(apply("le", 0, low), 1, where(apply("and", apply("lt", 0, high), falling), 1, -1))))
    rightwards = apply("lt", 0, side)
    inner, outer = apply("max", where(rightwards, low, neg(high)), 0), where(rightwards, high, neg(low))
    first, last = clip(_SMALLEST, inner, outer), clip(_LARGEST, inner, outer)

    def outward(size: Node) -> Node:
        return mul(side, derivative(mul(side, size)))

    kernel.do(put(_NEAR, first), put(_FAR, last), put(_NEAR_SLOPE, outward(first)), put(_FAR_SLOPE, outward(last)))
    with kernel.loop(integer("halving"), graph.whole(_HALVINGS)):
        middle = apply("sqrt", mul(near, far))
        found = outward(middle)
        beyond = apply("lt", found, 0)
        kernel.do(
            put(_NEAR, where(beyond, middle, near)),
            put(_NEAR_SLOPE, where(beyond, found, near_slope)),
            put(_FAR, where(beyond, far, middle)),
            put(_FAR_SLOPE, where(beyond, far_slope, found)),
        )
    share = div(near_slope, sub(near_slope, far_slope))
    between = add(near, mul(sub(far, near), where(apply("le", share, 1), share, 0.5)))
    size = where(apply("le", 0, near_slope), inner, where(apply("le", far_slope, 0), far, between))
    return add(mul(side, size), sub(side, side))  # adding zero turns -0 into 0
