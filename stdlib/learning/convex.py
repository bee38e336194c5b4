"""The planner for costs that are convex in the actions: dynamic programming on fitted value functions.

The value at a step is a quadratic plus Gaussian bumps, in states that are standardised by where the paths go. A
state that the costs need to be positive is on a log scale. The policy minimises the running cost plus a quadratic
whose slope is fitted in the same way. That slope is smooth where the action is not, so bounds and kinks are met
exactly.
"""

from __future__ import annotations

from collections.abc import Callable

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array, elementwise, inner, matmul, read, scalar
from ctlc.compiler.derivatives import Gradient
from ctlc.compiler.graph import ZERO, Buffer, Level, Node, integer
from ctlc.compiler.operations import add, apply, clip, div, mul, neg, real, sub, where
from ctlc.compiler.problem import STEP
from ctlc.compiler.program import Function, Kernel, put
from ctlc.compiler.tangents import Tangent, unit_vector
from ctlc.stdlib.finite.policies import project, split
from ctlc.stdlib.learning.exploration import dithered
from ctlc.stdlib.learning.minimise import idle_action, minimise
from ctlc.stdlib.learning.polynomials import matrix
from ctlc.stdlib.learning.system import System, local, scaled, table
from ctlc.stdlib.runtime.learning.convex import LEAST_POSITIVE
from ctlc.stdlib.structure.degrees import has_poles
from ctlc.stdlib.structure.vectors import size_of

_BUMP = "bumps"


def _bumps(z: Array) -> Array:
    centres = Buffer("bump centres", (_BUMP, *z.shape), Level.SHARED)
    sharpness = graph.load(Buffer("bump sharpness", (), Level.SHARED))

    def bump(n: Node) -> Node:
        def square(k: Node) -> Node:
            gap = sub(z.at(k), graph.load(centres, (n, k)))
            return mul(gap, gap)

        return apply("exp", mul(mul(-1, sharpness), arrays.fold("sum", z.shape[0], square, [n])))

    return arrays.build((_BUMP,), bump)


class ConvexPlanner:
    name = "convex"

    def __init__(self, system: System) -> None:
        self.system = system
        self._slope, self._curvature = local("action slope", system.p), local("action curvature", system.p, system.p)
        poles = has_poles([system.loop.running, system.loop.terminal], system.states)
        self._logs = read(Buffer("logarithmic states", (system.d,), Level.SHARED)) if poles else None

    def _where_logs(self, function: Callable[[Node], Node], x: Array, otherwise: Array) -> Array:
        if self._logs is None:
            return otherwise
        return elementwise(lambda flag, a, b: where(apply("lt", 0, flag), function(a), b), self._logs, x, otherwise)

    def _standardised(self, x: Array, centre: Array, scale: Array) -> Array:
        warped = self._where_logs(lambda each: apply("log", apply("max", each, LEAST_POSITIVE)), x, x)
        return elementwise(lambda a, b, c: mul(sub(a, b), div(1, c)), warped, centre, scale)

    def prepare(self, kernel: Kernel) -> None:
        """The tables are too large to copy."""

    def act(self, kernel: Kernel, prepared: bool) -> None:
        system, d, p = self.system, self.system.d, self.system.p
        z = self._standardised(system.x, table("policy centre", (d,), STEP), table("policy scale", (d,), STEP))
        slope = elementwise(
            lambda a, b, c: add(add(a, b), c),
            table("policy offset", (p,), STEP),
            matmul(table("policy linear", (p, d), STEP), z),
            matmul(table("policy bumps", (p, _BUMP), STEP), _bumps(z)),
        )
        curvature = table("policy curvature", (p, p), STEP)
        kernel.do(put(self._slope, slope), put(self._curvature, curvature), put(system.action, idle_action(system)))
        minimise(kernel, system, read(self._slope), read(self._curvature))

    def functions(self) -> list[Function]:
        system = self.system
        action = dithered(system, read(local("dither size", system.p)), read(local("dither draws", system.p)))
        results = {"action": action, "cost": scalar(system.running_at(action))}
        return [
            Function("terminal", "The terminal cost.", {"cost": scalar(system.loop.terminal)}, True),
            Function("running", "The cost of a step.", {"cost": scalar(system.loop.running)}, True),
            Function("dithered", "An action with dither, and its running cost.", results, True),
        ]

    def _following(self, x: Array) -> Node:
        """The next step's value, less its constant."""
        d = self.system.d
        z = self._standardised(x, read(local("value centre", d)), read(local("value scale", d)))
        # Beyond the points that it was fitted on, a concave part would lure the action away without limit.
        reach = graph.load(Buffer("design reach", (), Level.SHARED))
        near = z.map(lambda each: clip(each, neg(reach), reach))
        rising, falling = (read(local(f"value {name}", d, d)) for name in ("rising", "falling"))
        smooth = inner(z, elementwise(add, read(local("value linear", d)), matmul(rising, z)))
        smooth = add(smooth, inner(near, matmul(falling, near)))
        last = arrays.substitute(scalar(self.system.loop.terminal), split(x, self.system.states)).node
        fitted = add(smooth, inner(read(local("value bumps", _BUMP)), _bumps(z)))
        if self._logs is not None:
            power = apply("exp", apply("min", inner(read(local("value powers", d)), z), 300))
            fitted = add(fitted, mul(graph.load(local("value of power")), power))
        return where(apply("lt", 0, real(integer("last"))), last, fitted)

    def kernels(self) -> list[Kernel]:
        """Damped Newton steps on one step's action. Means over the noise are taken on the driver's nodes."""
        system, p, d = self.system, self.system.p, self.system.d
        kernel = Kernel("backup", "The best action at one state and step, and the value there.")
        node = integer("node")
        nodes = read(Buffer("noise nodes", ("nodes", size_of(system.draws)), Level.SHARED), node)
        weight = graph.load(Buffer("node weights", ("nodes",), Level.SHARED), [node])
        landing = arrays.substitute(system.believed(system.next), split(nodes, system.draws))
        value, action = self._following(landing), read(system.action)
        ways = [Tangent({system.action: unit_vector(p, graph.whole(n))}).array(landing) for n in range(p)]
        stretch = self._where_logs(lambda each: div(1, each), system.x, system.x.map(lambda _: graph.ONE))
        ways = [elementwise(mul, way, stretch) for way in ways]
        bent = [matmul(read(local("value curvature", d, d)), way) for way in ways]
        terms = {
            "ahead": scalar(value),
            "gradient": Gradient(value, [system.action]).array(system.action),
            "curvature": matrix([inner(ways[min(i, j)], bent[max(i, j)]) for j in range(p)] for i in range(p)),
        }
        trial = {name: local(f"trial {name}", *map(int, each.shape)) for name, each in terms.items()}
        found = {name: read(each) for name, each in trial.items()} | {"action": action}
        found["value"] = scalar(add(system.loop.running, found["ahead"].node))
        best = {name: local(f"best {name}", *map(int, each.shape)) for name, each in found.items()}
        kept, damping = {name: read(each) for name, each in best.items()}, local("newton damping")
        given = split(read(local("first action", p)), [control.buffer for control in system.free])
        start = arrays.flatten(
            given[c.buffer] if c.domain and c.domain.kind == "simplex" else project(c, given[c.buffer])
            for c in system.free
        )
        warm = apply("lt", 0, real(integer("warm")))
        kernel.do(
            put(system.action, elementwise(lambda a, b: where(warm, a, b), start, idle_action(system))),
            put(damping, graph.ONE),
            *(put(each, arrays.broadcast(scalar(0), each.shape)) for each in best.values()),
        )
        newton = integer("newton")
        with kernel.loop(newton, integer("newtons")):
            with kernel.loop(integer("improving"), apply("floordiv", add(newton, 1023), 1024)):  # all but the first
                curvature = scaled(graph.load(damping), kept["curvature"])
                slope = elementwise(sub, kept["gradient"], matmul(curvature, kept["action"]))
                kernel.do(put(self._slope, slope), put(self._curvature, curvature), put(system.action, kept["action"]))
                minimise(kernel, system, read(self._slope), read(self._curvature))
            kernel.do(*(put(each, arrays.broadcast(scalar(ZERO), each.shape)) for each in trial.values()))
            with kernel.loop(node, integer("nodes")):
                kernel.do(*(put(trial[n], elementwise(add, found[n], scaled(weight, terms[n]))) for n in terms))
            better = apply("or", apply("eq", real(newton), 0), apply("le", found["value"].node, kept["value"].node))
            # The curvature is the value's mean one, so it is rescaled to what the last move met.
            move, old = elementwise(sub, action, kept["action"]), graph.load(damping)
            expected = inner(move, matmul(kept["curvature"], move))
            met = clip(
                div(inner(move, elementwise(sub, found["gradient"], kept["gradient"])), expected), div(old, 4), 1e6
            )
            met = where(apply("lt", 0, expected), met, old)
            kernel.do(
                put(damping, where(better, met, apply("max", met, mul(2, old)))),
                *(put(best[n], elementwise(lambda a, b: where(better, a, b), found[n], kept[n])) for n in best),
            )
        still = arrays.substitute(system.quiet(system.believed(system.next)), {system.action: kept["action"]})
        kept["noise cost"] = scalar(sub(kept.pop("ahead").node, self._following(still)))
        kernel.do(*(put(kernel.output(f"found {name}", each.shape), each) for name, each in kept.items()))
        return [kernel]
