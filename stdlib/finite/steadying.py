"""A forward kernel that also adds up, for each outcome, a martingale that moves with it.

With V a guess at the outcome's mean from the next step on, a step adds grad V(x) . s, where x + s is the next state and
x - s the one that the opposite draws would give. For a diffusion that is the adjoint times sigma dW. The opposite draws
are as likely as those taken, and change the term's sign, so its mean is exactly zero however poor the guess.

V is a polynomial in standardised states that goes on linearly beyond a few deviations. `runtime/finite/steadying.py`
fits it.
"""

from __future__ import annotations

from dataclasses import replace

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array, elementwise, read, scalar
from ctlc.compiler.graph import ONE, ZERO, Axis, Buffer, Level, Node, Part, integer, position
from ctlc.compiler.monomials import monomials
from ctlc.compiler.operations import add, apply, clip, is_finite, mul, neg, sub, total, where
from ctlc.compiler.problem import STEP
from ctlc.compiler.program import Effect, Function, Kernel, Plan, put
from ctlc.compiler.tangents import Tangent
from ctlc.stdlib.finite.closed_loop import STEPS, ClosedLoop, work
from ctlc.stdlib.finite.policies import state_vector
from ctlc.stdlib.finite.rollout import COST, Reports, final_outputs, time_loop
from ctlc.stdlib.finite.stopping import ALIVE

_OUTCOME = Axis("outcome", "outcomes")
_MARTINGALES = Buffer("martingales so far", (_OUTCOME.size,), Level.PATH)
_MOST_OUTCOMES = 32
_DEGREES = {1: 6, 2: 4, 3: 3, 4: 3}  # by the number of states; otherwise 2
_REACH = 3.5  # deviations


def with_steadying(loop: ClosedLoop, plan: Plan) -> Plan:
    """Where paths read the law of the state they are not independent, and the plan is left as it is."""
    problem = loop.problem
    if loop.means or not problem.step_draws:
        return plan
    sizes = {"path cost": 1} if problem.cost_spans else {}
    for name, report in problem.reports.items():
        if sum(sizes.values()) + report.size <= _MOST_OUTCOMES:
            sizes[f"report {name}"] = report.size
    if not sizes:
        return plan
    moves = _moves(loop)
    term = _term(loop, moves)
    plain = [loop.running, *(node for array in loop.next.values() for node in array.nodes)]
    extra = work([*plain, *(node for move in moves for node in move.nodes)])[""] - work(plain)[""]
    features = sum(move.size for move in moves) - 1
    facts = {"outcomes": sizes, "features": features, "work": extra + 2 * features * sum(sizes.values())}
    return Plan(
        [*plan.kernels, _kernel(loop, term, list(sizes))],
        [*plan.functions, _features_function(state_vector(problem).size)],
        plan.facts | {"steadying": facts},
    )


def _features(standard: Array, direction: Array) -> list[tuple[Array, Array]]:
    """The terms of V where the states are brought within reach, each with its change along a direction."""
    point, along = (Buffer(f"value {name}", standard.shape, Level.PATH) for name in ("point", "direction"))
    if arrays.is_short(standard.size):
        powers = monomials(read(point), _DEGREES.get(standard.size, 2))
        terms = [scalar(powers.at(n)) for n in range(powers.size)]
    else:
        terms = [read(point), read(point).map(lambda z: mul(z, z))]
    tangent, values = Tangent({point: read(along)}), {point: _within_reach(standard), along: direction}
    return [(arrays.substitute(term, values), arrays.substitute(tangent.array(term), values)) for term in terms]


def _within_reach(standard: Array) -> Array:
    return standard.map(lambda z: clip(z, -_REACH, _REACH))


def _features_function(size: int) -> Function:
    standard = read(Buffer("standard states", (size,), Level.PATH))
    terms = _features(standard, elementwise(sub, standard, _within_reach(standard)))
    results = {f"feature {n}": elementwise(add, *term) for n, term in enumerate(terms)}
    return Function("value features", "The terms of a guess at a value function.", results, per_path=True)


def _moves(loop: ClosedLoop) -> list[Array]:
    """The parts that are odd in a step's draws: of each term of V, and last of the step's own cost."""
    problem = loop.problem
    unstopped = ClosedLoop(replace(problem, stop=None)) if problem.stop else loop
    opposite = {
        draw.buffer: read(draw.buffer).map(neg if draw.law == "normal" else lambda u: sub(1, u))
        for draw in problem.step_draws
    }

    def even_and_odd(taken: Array) -> tuple[Array, Array]:
        other = arrays.substitute(taken, opposite)
        even = elementwise(lambda a, b: a if a is b else mul(0.5, add(a, b)), taken, other)
        return even, elementwise(lambda a, b: ZERO if a is b else mul(0.5, sub(a, b)), taken, other)

    parts = zip(*map(even_and_odd, unstopped.next.values()), strict=True)
    middle, shock = map(arrays.flatten, parts)
    centre, scale = (
        read(Buffer(f"value {name}", ("steps", middle.size), Level.SHARED), STEP) for name in ("centre", "scale")
    )
    standard = elementwise(mul, elementwise(sub, middle, centre), scale)
    changes = [change for _, change in _features(standard, elementwise(mul, shock, scale))]
    return [*changes, even_and_odd(scalar(unstopped.running))[1]]


def _term(loop: ClosedLoop, moves: list[Array]) -> Node:
    """What a step adds to the martingale of each outcome."""
    weights = Buffer("value weights", ("steps", _OUTCOME.size, sum(move.size for move in moves)), Level.SHARED)
    terms, start = [], 0
    for move in moves:

        def weight(*index: Node, start: int = start) -> Node:
            return graph.load(weights, (STEP, position(_OUTCOME), add(index[0], start) if index else start))

        terms.append(arrays.inner(arrays.build(move.shape, weight), move))
        start += move.size
    term = mul(graph.load(ALIVE) if loop.stopping else ONE, total(terms))
    return where(is_finite(term), term, 0)


def _by_outcome(buffer: Buffer, value: Node, *leading: Node) -> list[Effect]:
    return [Effect(buffer, Part((*leading, position(_OUTCOME)), value, (_OUTCOME,)))]


def _kernel(loop: ClosedLoop, term: Node, outcomes: list[str]) -> Kernel:
    kernel = Kernel("steadied", "Runs paths with their martingales, and records a few times of them if `record` is 1.")
    reports, so_far = Reports(kernel, loop), graph.load(_MARTINGALES, [position(_OUTCOME)])
    traced = {"states": state_vector(loop.problem), "path cost": scalar(graph.load(COST))}
    if loop.stopping:
        traced |= {"alive": read(ALIVE)} | {name: read(reports.sums[name]) for name in outcomes if name in reports.sums}
    traces = {name: kernel.output(f"recorded {name}", ("recorded", *array.shape)) for name, array in traced.items()}
    martingales = kernel.output("recorded martingales", ("recorded", _OUTCOME.size))

    def record(row: Node, values: dict[str, Array]) -> None:
        with kernel.when("record"):
            kernel.do(*(put(traces[name], array, row) for name, array in values.items()))
            kernel.do(_by_outcome(martingales, so_far, row))

    last = sub(integer("recorded"), 1)
    kernel.do(_by_outcome(_MARTINGALES, ZERO))
    with time_loop(kernel, loop) as each_step:
        # Row r is last written at step r * steps // last. What a date charges there is still to come for V.
        row = apply("floordiv", add(mul(STEP, last), sub(STEPS, 1)), STEPS)
        record(row, traced | {"path cost": scalar(sub(graph.load(COST), loop.dated))})
        each_step += reports.each_step() + _by_outcome(_MARTINGALES, add(so_far, term))
    record(last, traced)
    kernel.do(final_outputs(kernel, loop, reports), _by_outcome(kernel.output("martingales", (_OUTCOME.size,)), so_far))
    kernel.labels = loop.labels
    return kernel
