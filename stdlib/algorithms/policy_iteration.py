"""policy_iteration: control with no end, from the gradient of the value function."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array, read, scalar
from ctlc.compiler.derivatives import Gradient
from ctlc.compiler.graph import Buffer, Level, Node, integer
from ctlc.compiler.indexing import rewrite
from ctlc.compiler.operations import add, apply, clip, is_finite, mul, sub, total, where
from ctlc.compiler.problem import Control, Problem
from ctlc.compiler.program import Function, Kernel, Plan, put
from ctlc.compiler.tangents import Tangent, unit_vector
from ctlc.compiler.target import Target
from ctlc.stdlib.endless.blocks import increased, kept, mirrored, zeroed
from ctlc.stdlib.endless.features import Features, in_a_power, weighted_sum
from ctlc.stdlib.endless.regressions import gradient_sums_kernel, policy_sums_kernel
from ctlc.stdlib.endless.stationary import Chain, scouting_kernel
from ctlc.stdlib.endless.traces import run_episodes
from ctlc.stdlib.endless.value_plan import value_objection, value_plan
from ctlc.stdlib.finite.policies import split, state_vector
from ctlc.stdlib.runtime.value.control import OPTIONS, solve

__all__ = ["FEATURES", "OPTIONS", "objection", "plan", "solve"]

FEATURES: tuple[str, ...] = ()
_RAMPS, _MOST_RAMPED = 16, 2  # for each action, if there are so few
_MOST_POLICY_SLOPES, _MOST_SCALED_CONTROLS = 64, 6
_MOST_POLICY_FEATURES = 32  # with many states; beyond this the policy is affine


def objection(problem: Problem) -> str | None:
    if problem.steps is None and not problem.open_choices():
        span = problem.solves[0].span if problem.solves else problem.horizon_span
        return span.describe("policy_iteration has no control to choose", "declare one, or use solve grad_lstd")
    return value_objection(problem, "policy_iteration", chooses=True)


def plan(problem: Problem, target: Target) -> Plan:
    free = [control for control in problem.controls if control.policy is None]
    buffers, size = [control.buffer for control in free], sum(read(control.buffer).size for control in free)
    features = Features(problem, Buffer("all states", (state_vector(problem).size,), Level.PATH))
    standard, smooth, ramps = _policy_features(features, size if size <= _MOST_RAMPED else 0)
    shapes = [*smooth, *(node for each in ramps for node in each.nodes())]
    if (may_scale := _may_scale(problem, buffers)) and not problem.basis:
        features = Features(in_a_power(problem), features.x)
    raw, piecewise = (_raw_policy(size, standard, smooth, ramps, form) for form in (_Ramps.summed, _Ramps.by_pieces))
    chain = Chain(problem, lambda _: split(raw, buffers))
    episodes = _episode_kernel(problem, features, piecewise, buffers)
    found = value_plan(chain, features, [episodes], on_gradients=True, advance=scouting_kernel)
    trial = Buffer("raw actions", (size,), Level.PATH)
    tried = Chain(problem, lambda _: split(read(trial), buffers))
    inside = tried.closed(arrays.flatten(map(_interior, free)))
    functions = [
        Function("raw policy", "The actions before they are projected.", {"actions": raw}, per_path=True),
        Function("projected", "All actions from raw ones.", {"actions": arrays.flatten(tried.actions.values())}, True),
        Function(
            "feasible",
            "Only the free ones.",
            {"actions": arrays.flatten(map(tried.actions.__getitem__, buffers))},
            True,
        ),
        Function("trial cost", "The cost of a step, from raw actions.", {"cost": scalar(tried.cost)}, per_path=True),
        Function("trial step", "The states after it.", {"states": tried.next}, per_path=True),
        Function("interior", "Actions strictly inside their domains.", {"actions": inside}, per_path=True),
    ]
    facts = found.facts | {"ramps": [_RAMPS] * size if size <= _MOST_RAMPED else []}
    moved = graph.dependents([problem.running], buffers)
    facts["kinked"] = any(node.op in ("abs", "min", "max", "where") for node in moved)
    facts |= {"free actions": size, "policy features": len(shapes), "constrained": any(each.domain for each in free)}
    facts["basis written"] = problem.basis is not None
    facts["may scale"] = [read(each).size for each in buffers] if may_scale else []
    kernels = [
        _lookahead_kernel(tried, features, trial),
        gradient_sums_kernel(features, _renamed(_critic_gradient(features), "last")),
        policy_sums_kernel(shapes, _affine(size, standard)),
    ]
    return Plan(found.kernels + kernels, found.functions + functions, facts)


def _may_scale(problem: Problem, controls: list[Buffer]) -> bool:
    """Whether the driver is to test if the problem is the same at every scale of its state."""
    features = problem.basis.features.size if problem.basis else 1
    if state_vector(problem).size > 1 or features > 1 or len(controls) > _MOST_SCALED_CONTROLS:
        return False
    moved = graph.dependents([problem.running], [*controls, *(state.buffer for state in problem.states)])
    return any(node.op in ("log", "sqrt", "pow") or (node.op == "div" and node.args[1] in moved) for node in moved)


def _critic_gradient(features: Features) -> Array:
    """As in `Critic`."""
    x = read(features.x)
    near = _clipped(x, "visited")
    bowl = arrays.matmul(_shared("outer curvature", x.size, x.size), arrays.elementwise(sub, x, near))
    return arrays.elementwise(add, arrays.substitute(features.gradient(), {features.x: near}), bowl)


def _renamed(array: Array, prefix: str) -> Array:
    """With inputs of its own in place of those that the driver sets."""
    inputs = [each for each in graph.buffers_read(array.nodes) if each.level == Level.SHARED]
    return arrays.substitute(array, {each: read(replace(each, name=f"{prefix} {each.name}")) for each in inputs})


def _episode_kernel(problem: Problem, features: Features, raw: Array, controls: list[Buffer]) -> Kernel:
    """With fewer actions than states, the policy's slopes are cheaper backwards, and its tangent plane is used."""
    kernel = Kernel("episodes", "Sums the gradient of the discounted cost by the start.")
    raw = kept(kernel, raw, [], Level.SHARED)
    x, size, ending = features.x, read(features.x).size, _critic_gradient(features)
    if raw.size >= size or not arrays.is_short(raw.size):
        run_episodes(kernel, Chain(problem, lambda _: split(raw, controls)), ending)
        return kernel
    slopes = Buffer("policy slopes", (raw.size, size), Level.PATH)
    here, now = Buffer("states now", x.shape, Level.PATH), Buffer("actions now", raw.shape, Level.PATH)
    away = arrays.elementwise(sub, read(x), read(here))
    plane = arrays.elementwise(add, read(now), arrays.matmul(read(slopes), away))
    first = put(now, raw)
    for n in range(raw.size):
        first += put(slopes, Gradient(raw.at(n), [x]).array(x), graph.whole(n))
    run_episodes(kernel, Chain(problem, lambda _: split(plane, controls)), ending, first)

    def touching(_: Node, node: Node) -> Node | None:
        """Once derivatives have been taken, the plane is needed only where it touches."""
        return graph.ZERO if node.op == "sub" and node.args[1].op == "load" and node.args[1].data == here else None

    return kernel.rewritten(rewrite(kernel.roots(), touching))


def _shared(name: str, *shape: int) -> Array:
    return read(Buffer(name, shape, Level.SHARED))


def _clipped(x: Array, name: str) -> Array:
    return arrays.elementwise(clip, x, _shared(f"{name} low", x.size), _shared(f"{name} high", x.size))


@dataclass(frozen=True)
class _Ramps:
    """Ramps along an action's own direction make dead zones and switches, which smooth features cannot."""

    index: Node
    knots: list[Node]

    def nodes(self) -> list[Node]:
        return [clip(self.index, low, high) for low, high in itertools.pairwise(self.knots)]

    def summed(self, weights: list[Node]) -> Node:
        return total(map(mul, weights, self.nodes()))

    def by_pieces(self, weights: list[Node]) -> Node:
        """The same sum, as the line that holds between two knots. In this form its derivative is nearly free."""
        slopes, heights = [graph.ZERO, *weights, graph.ZERO], [total(map(mul, weights, self.knots))]
        for knot, (before, after) in zip(self.knots, itertools.pairwise(slopes), strict=True):
            heights.append(add(heights[-1], mul(sub(before, after), knot)))

        def chosen(values: list[Node], first: int = 0) -> Node:
            if not (half := len(values) // 2):
                return values[0]
            beyond = apply("le", self.knots[first + half - 1], self.index)
            return where(beyond, chosen(values[half:], first + half), chosen(values[:half], first))

        return add(chosen(heights), mul(chosen(slopes), self.index))


def _policy_features(features: Features, ramped: int) -> tuple[Array, list[Node], list[_Ramps]]:
    """The standardised states, and scalar functions of the states held within the box of those that were visited.

    Outside that box the policy is affine, so that no polynomial throws a stray chain further out.
    """
    x = read(features.x)
    centre, gain, near = _shared("policy centre", x.size), _shared("policy gain", x.size), _clipped(x, "policy")
    standard, held = (arrays.elementwise(lambda v, c, g: mul(g, sub(v, c)), each, centre, gain) for each in (x, near))
    vectors = []
    if arrays.is_short(x.size) or features.count <= _MOST_POLICY_FEATURES:
        vectors.append(features.values)
        # A greedy action follows the gradient of h, which only polynomials are sure to span.
        if not features.is_polynomial and x.size * features.count <= _MOST_POLICY_SLOPES:
            vectors += [features.slopes(graph.whole(n)) for n in range(x.size)]
    entries = arrays.stack([scalar(1), *(scalar(vector.at(k)) for vector in vectors for k in range(vector.size))])
    # The policy keeps its own standardisation while that of h moves on.
    entries = arrays.substitute(_renamed(entries, "policy"), {features.x: near})
    nodes = [graph.ONE, *(held.at(n) for n in range(x.size)), *(entries.at(k) for k in range(entries.size))]
    ramps = []
    for n in range(ramped):
        index, knots = _shared(f"policy index {n}", x.size), _shared(f"policy knots {n}", _RAMPS + 1)
        ramps.append(_Ramps(arrays.inner(index, held), [knots.at(k) for k in range(_RAMPS + 1)]))
    return standard, [node for node in dict.fromkeys(nodes) if node.op != "const" or node is graph.ONE], ramps


def _raw_policy(
    size: int, standard: Array, smooth: list[Node], ramps: list[_Ramps], form: Callable[[_Ramps, list[Node]], Node]
) -> Array:
    count = len(smooth) + _RAMPS * len(ramps)

    def weighted(action: Node) -> Node:
        weights = (_shared("policy weights", size, count).at(action, k) for k in range(count))
        curved = weighted_sum((node, next(weights)) for node in smooth)
        return total([curved, *(form(each, list(itertools.islice(weights, _RAMPS))) for each in ramps)])

    return arrays.elementwise(add, _affine(size, standard), arrays.build((size,), weighted))


def _affine(size: int, standard: Array) -> Array:
    return arrays.matmul(_shared("policy slope", size, standard.size), standard)


def _interior(control: Control) -> Array:
    """Zero if that is strictly feasible, else a point away from the edge, where a cost may be infinite."""
    domain, zeros = control.domain, arrays.broadcast(scalar(0), control.buffer.shape)

    def inside(low: Node, high: Node) -> Node:
        one_sided = where(is_finite(low), add(low, 1), sub(high, 1))
        away = where(apply("and", is_finite(low), is_finite(high)), mul(0.5, add(low, high)), one_sided)
        return where(apply("and", apply("lt", low, 0), apply("lt", 0, high)), 0, away)

    # On the simplex, zeros are projected on its centre.
    return arrays.elementwise(inside, domain.low, domain.high) if domain and domain.low and domain.high else zeros


def _lookahead_kernel(chain: Chain, features: Features, trial: Buffer) -> Kernel:
    """The cost of a step and h after it. Beyond the visited states h goes on as in `Critic`, with no false pit.

    Each state is tried with one draw of the noise and with its mirror image. The Hessian gets its first "rows".
    """
    problem, beyond = chain.problem, Buffer("beyond the box", (chain.size,), Level.PATH)
    h, near = features.combined(), _clipped(chain.next, "visited")
    bowl = arrays.inner(read(beyond), arrays.matmul(_shared("outer curvature", chain.size, chain.size), read(beyond)))
    extended = scalar(total([h, Tangent({chain.x: read(beyond)}).of(h), mul(0.5, bowl)]))
    ahead = arrays.substitute(extended, {chain.x: near, beyond: arrays.elementwise(sub, chain.next, near)}).node
    q = mul(-1 if problem.maximise else 1, add(chain.cost, mul(problem.discount, ahead)))
    kernel, side, row = Kernel("lookahead", "What the greedy action minimises."), integer("side"), integer("row")
    for stream, draw in enumerate(problem.step_draws):
        kernel.sample(draw, stream)
    sides = {draw.buffer: mirrored(draw, read(draw.buffer), side) for draw in problem.step_draws}
    half = arrays.substitute(scalar(mul(0.5, q)), sides)
    gradient = Gradient(half.node, [trial]).array(trial)
    direction = unit_vector(gradient.size, row) if gradient.size > 1 else arrays.broadcast(scalar(1), (1,))
    terms = {"q": half, "gradient": gradient, "hessian": Tangent({trial: direction}).array(gradient)}
    sums = {name: Buffer(f"{name} so far", term.shape, Level.PATH) for name, term in terms.items()}
    outputs = {name: kernel.output(name, ("rows", *term.shape)) for name, term in terms.items()}
    with kernel.loop(row, integer("rows")):
        kernel.do(*map(zeroed, sums.values()))
        with kernel.loop(side, graph.whole(2)):
            kernel.do(*(increased(sums[name], term) for name, term in terms.items()))
        kernel.do(*(put(outputs[name], read(each), row) for name, each in sums.items()))
    return kernel
