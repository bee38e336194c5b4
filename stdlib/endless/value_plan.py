"""What the plans of all value-function algorithms share: the kernel of averages, and the watch for jumps."""

from __future__ import annotations

import math
from collections.abc import Callable

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array, read, scalar
from ctlc.compiler.graph import ZERO, Buffer, Level, Node, load, walk
from ctlc.compiler.indexing import rewrite, sum_over
from ctlc.compiler.operations import add, apply, clip, div, mul, real, sub, total, where
from ctlc.compiler.problem import STEP, Draw, Problem
from ctlc.compiler.program import Function, Kernel, Plan, put
from ctlc.compiler.tangents import Tangent, unit_vector
from ctlc.stdlib.endless.blocks import mirrored
from ctlc.stdlib.endless.features import Features, basis_objection
from ctlc.stdlib.endless.stationary import Chain, advance_kernel, stationary_objection
from ctlc.stdlib.finite.closed_loop import work

_SWITCHES = ("lt", "le", "eq", "ne", "floor", "floordiv", "mod")
_EDGE = 2.0**-24  # keeps a shifted uniform inside (0, 1) in float32
_POINT, _SIDE = graph.integer("rule point"), graph.integer("rule side")


def value_objection(problem: Problem, algorithm: str, chooses: bool = False) -> str | None:
    if reason := stationary_objection(problem, algorithm, chooses):
        return reason
    if problem.running is ZERO:
        return problem.horizon_span.describe(
            f"{algorithm} needs a running cost", "add a line such as cost running = x^2"
        )
    return basis_objection(problem, algorithm)


def value_plan(
    chain: Chain,
    features: Features,
    kernels: list[Kernel],
    on_gradients: bool,
    advance: Callable[[Chain], Kernel] = advance_kernel,
) -> Plan:
    """A kernel is compiled when it is first launched, so one that a run does not need costs little."""
    switches = _switch_count(chain, features) if on_gradients else ZERO
    seen = _seen_states(chain, features)
    functions = [
        *chain.functions(),
        *features.functions(),
        Function("value gradient", "Its gradient.", {"values": features.gradient()}, per_path=True),
        Function("cost", "The cost of one step.", {"cost": scalar(chain.cost)}, per_path=True),
        Function("switches", "A number that changes wherever a step may jump.", {"count": scalar(switches)}, True),
    ]
    if on_gradients:
        functions.append(Function("feature slopes", "By each state.", {"values": features.jacobian()}, per_path=True))
    if seen:
        functions.append(Function("seen states", "The states, with angles by their phase.", {"states": seen}, True))
    if chain.actions:
        functions.append(Function("policy", "All actions.", {"actions": arrays.flatten(chain.actions.values())}, True))
    facts = chain.facts() | features.facts()
    facts |= {
        "angles": seen is not None,
        "switches": switches is not ZERO,
        "bounded": any(state.domain for state in chain.problem.states),
        "cost work": chain.work([chain.cost]),
        "basis work": work(features.values.nodes)[""] + 2 * features.count,
        "push work": chain.work(chain.pushed().nodes) - chain.work(),
    }
    if chain.problem.discount is not graph.ONE and not chain.problem.open_choices():
        facts["if not ergodic"] = (
            ". Even with a discount, h is fitted under a stationary law: "
            "if the growth is meant, divide it out of the states, or use solve simulate with a long horizon"
        )
    return Plan([advance(chain), _averages_kernel(chain, features), *kernels], functions, facts)


def _seen_states(chain: Chain, features: Features) -> Array | None:
    """An angle that enters only through sines and cosines may wind on for ever. A mix of those then stands for it."""
    reports = [node for report in chain.problem.reports.values() for node in chain.closed(report).nodes]
    read_off = [chain.cost, *features.values.nodes, *reports]
    waves = [node for node in walk(read_off) if node.op in ("sin", "cos") and node.level == Level.PATH]
    if not waves or not arrays.is_short(chain.size):
        return None
    frozen = load(Buffer("a wave", (), Level.PATH))
    still = rewrite([*read_off, *chain.next.nodes], lambda old, _: frozen if old.op in ("sin", "cos") else None)
    seen = read(chain.x).nodes
    for n, entry in enumerate(read(chain.x).nodes):
        along = Tangent({chain.x: unit_vector(chain.size, graph.whole(n))})
        moves = [along.of(still[node]) for node in chain.next.nodes]
        if (
            entry not in walk(still[node] for node in read_off)
            and moves == unit_vector(chain.size, graph.whole(n)).nodes
        ):
            own = [sum_over(wave, wave.axes) for wave in waves if entry in walk([wave])]
            seen[n] = total(div(wave, k + 1) for k, wave in enumerate(own)) if own else entry
    return None if seen == read(chain.x).nodes else arrays.stack([scalar(node) for node in seen])


def _switch_count(chain: Chain, features: Features) -> Node:
    roots = [chain.cost, *chain.next.nodes, *features.values.nodes]
    active = graph.dependents(roots, [chain.x])
    numbers = [
        where(node, 1, 0) if node.kind == "bool" else apply("floordiv", *node.args) if node.op == "mod" else node
        for node in walk(roots)
        if node.op in _SWITCHES and node.kind != "int" and node in active
    ]
    # Unequal weights, so that two switches cannot cancel.
    return total(mul(math.log(n + 2.5), sum_over(number, number.axes)) for n, number in enumerate(numbers))


def _averages_kernel(chain: Chain, features: Features) -> Kernel:
    """Sums the cost, h, the reports, and an unbiased estimate of Ph - h, whose stationary mean is zero.

    Ph is the mean of h(next) over a lattice rule for the step's draws. The rule has a random shift, which takes away
    its bias at kinks, and each of its "points" is used with its mirror image.
    """
    problem, kernel = chain.problem, Kernel("averages", "Sums costs along chains, and their control variate.")
    weight, height, rise = (Buffer(name, (), Level.PATH) for name in ("discount so far", "h now", "h rise"))
    here, points = features.combined(), graph.integer("points")
    nodes = {draw: Buffer(f"rule {n}", draw.buffer.shape, Level.PATH) for n, draw in enumerate(problem.step_draws)}
    sides = {draw.buffer: mirrored(draw, read(node), _SIDE) for draw, node in nodes.items()}
    ahead = arrays.substitute(scalar(here), {chain.x: arrays.substitute(chain.next, sides)}).node
    with chain.steps(kernel, [weight]) as step:
        placed = [put(node, _rule_point(kernel, draw, n, len(nodes))) for n, (draw, node) in enumerate(nodes.items())]
        kernel.do(put(height, here), put(rise, ZERO))
        with kernel.loop(_POINT, points):
            kernel.do(*placed)
            with kernel.loop(_SIDE, graph.whole(2)):
                kernel.do(put(rise, add(load(rise), sub(ahead, load(height)))))
        alpha, drift = problem.discount, div(load(rise), mul(2, real(points)))
        control = sub(mul(alpha, drift), mul(sub(1, alpha), load(height)))
        totals = {"cost": chain.cost, "height": load(height), "drift": drift}
        totals |= {"discounted cost": mul(load(weight), chain.cost), "discounted control": mul(load(weight), control)}
        step.totals |= {f"total {name}": scalar(node) for name, node in totals.items()}
        step.totals |= {f"report {name}": chain.closed(report) for name, report in problem.reports.items()}
        step.effects += put(weight, mul(alpha, load(weight)))
    return kernel


def _rule_point(kernel: Kernel, draw: Draw, number: int, draws: int) -> Array:
    """A draw at one point of the rule. Normal ones come from two uniforms, by the method of Box and Muller."""

    def uniform(part: int) -> Array:
        shift = Buffer(f"rule {number} shift {part}", draw.buffer.shape, Level.PATH)
        kernel.sample(Draw(shift, "uniform"), draws + 2 * number + part, STEP)
        spacing = read(Buffer(f"rule {number} spacing {part}", shift.shape, Level.SHARED))
        moved = arrays.elementwise(lambda start, gap: add(start, mul(real(_POINT), gap)), read(shift), spacing)
        return moved.map(lambda u: clip(sub(u, apply("floor", u)), _EDGE, 1 - _EDGE))

    def normal(u: Node, v: Node) -> Node:
        return mul(apply("sqrt", mul(-2, apply("log", u))), apply("cos", mul(2 * math.pi, v)))

    return uniform(0) if draw.law == "uniform" else arrays.elementwise(normal, uniform(0), uniform(1))
