"""The forward kernel, which runs a closed loop to the horizon, and what its driver needs to know."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import read, scalar
from ctlc.compiler.graph import ZERO, Buffer, Level, Node
from ctlc.compiler.operations import add, apply, mul, total
from ctlc.compiler.problem import STEP, Problem
from ctlc.compiler.program import LIVE, Effect, Function, Kernel, put
from ctlc.stdlib.finite.closed_loop import STEPS, ClosedLoop, work
from ctlc.stdlib.finite.halving import PairedNoise, can_halve
from ctlc.stdlib.finite.law import DUE, law_facts, law_functions
from ctlc.stdlib.finite.policies import Network, split, state_vector
from ctlc.stdlib.finite.rarity import gated_outcomes

COST = Buffer("cost so far", (), Level.PATH)


@contextlib.contextmanager
def time_loop(kernel: Kernel, loop: ClosedLoop) -> Iterator[list[Effect]]:
    """Starts a path and moves it to the horizon, adding up `COST`. Effects put in the list happen in each step."""
    problem = loop.problem
    for stream, draw in enumerate(problem.start_draws):
        kernel.sample(draw, stream)
    kernel.do(put(COST, ZERO), *(put(buffer, value) for buffer, value in loop.initial.items()))
    with kernel.loop(STEP, STEPS):
        for stream, draw in enumerate(problem.step_draws, len(problem.start_draws)):
            kernel.sample(draw, stream, STEP)
        if problem.timed_costs:
            with on_dates(kernel):
                kernel.do(put(COST, add(graph.load(COST), loop.dated)))
        extra: list[Effect] = []
        yield extra
        moves = [put(buffer, value) for buffer, value in loop.next.items()]
        kernel.do(extra, put(COST, add(graph.load(COST), loop.running)), *moves)


def on_dates(kernel: Kernel) -> contextlib.AbstractContextManager[None]:
    """Statements that run only in a step where a `cost at` line is charged."""
    return kernel.loop(graph.integer("due once"), DUE)


class _Measurements:
    """What the forward kernel adds to the tables of means, and the samples that distances take their anchors from."""

    def __init__(self, kernel: Kernel, loop: ClosedLoop) -> None:
        self._kernel, self._loop = kernel, loop
        self._totals = {mean.table: kernel.sum(f"{mean.table.name} total", mean.table.shape) for mean in loop.means}
        self._samples = {
            mean.table: kernel.output(f"{mean.stand_in.name} sample", ("sampled", mean.distance.value.size))
            for mean in loop.means
            if mean.distance
        }

    def totals(self, when: str) -> list[Effect]:
        effects = []
        for mean, row, term in self._loop.measured(when):
            effects += put(self._totals[mean.table], term.map(lambda node: mul(graph.load(LIVE), node)), row)
        return effects

    def sample(self, at_end: bool) -> None:
        effects = []
        for mean in self._loop.means:
            if mean.distance and at_end:
                value = self._loop.at_horizon(mean.distance.value)
                # A value that reads a control has none at the horizon, where nothing reads it.
                value = value if "end" in mean.when else value.map(lambda _: ZERO)
                effects += put(self._samples[mean.table], value, graph.whole(0) if mean.when == {"end"} else STEPS)
            elif mean.distance and mean.when != {"end"}:
                effects += put(self._samples[mean.table], self._loop.closed(mean.distance.value), STEP)
        if effects:
            with self._kernel.when("sampling"):
                self._kernel.do(effects)


class Reports:
    """A path that stops is reported where it stopped, so its share is added up along the way."""

    def __init__(self, kernel: Kernel, loop: ClosedLoop) -> None:
        self._loop = loop
        self._values = {f"report {name}": value for name, value in loop.problem.reports.items()}
        self.sums = {name: Buffer(f"{name} so far", value.shape, Level.PATH) for name, value in self._values.items()}
        if loop.stopping:
            kernel.do(*(put(buffer, read(buffer).map(lambda _: ZERO)) for buffer in self.sums.values()))

    def each_step(self) -> list[Effect]:
        loop, effects = self._loop, []
        for name, buffer in self.sums.items():
            if loop.stopping:
                share = loop.closed(loop.stopping.of_stopped(self._values[name]))
                effects += put(buffer, arrays.elementwise(add, read(buffer), share))
        return effects

    def at_horizon(self) -> dict[str, arrays.Array]:
        loop, found = self._loop, {}
        for name, value in self._values.items():
            if loop.stopping:
                value = arrays.elementwise(add, read(self.sums[name]), loop.stopping.of_living(value))
            found[name] = loop.at_horizon(value)
        return found


def final_outputs(kernel: Kernel, loop: ClosedLoop, reports: Reports) -> list[Effect]:
    """What estimates average, and a number that is finite if all states are."""
    sizes = (arrays.reduce("sum", read(buffer).map(lambda x: apply("abs", x))).node for buffer in loop.next)
    results = {"path cost": scalar(add(graph.load(COST), loop.terminal)), "state size": scalar(total(sizes))}
    results |= reports.at_horizon()
    return [effect for name, array in results.items() for effect in put(kernel.output(name, array.shape), array)]


def forward_kernel(
    loop: ClosedLoop, totals: Mapping[str, tuple[Node, Node]] | None = None, halving: bool = False
) -> Kernel:
    """Each of `totals` is a number of one step and one of the horizon. Their sum over a path is an output.

    With `halving`, the kernel can serve `runtime/finite/step_bias.py`.
    """
    totals = totals or {}
    problem, states = loop.problem, state_vector(loop.problem)
    kernel = Kernel("forward", "Runs paths to the horizon, and records them if `record` is 1.")
    traced = {"states": states, "costs": scalar(graph.load(COST))}
    if loop.actions:
        traced["actions"] = arrays.flatten(loop.actions.values())
    if loop.network:
        traced["raw"] = loop.network.raw
    traces = {name: kernel.output(f"recorded {name}", ("recorded", *array.shape)) for name, array in traced.items()}
    counts = {name: Buffer(f"{name} so far", (), Level.PATH) for name in totals}
    kernel.do(*(put(count, ZERO) for count in counts.values()))
    measurements = _Measurements(kernel, loop)
    reports = Reports(kernel, loop)
    pairs = PairedNoise(problem, loop.closed) if halving and can_halve(problem) and problem.step_draws else None
    if pairs:
        pairs.start(kernel)
    with time_loop(kernel, loop) as each_step:
        if pairs:
            pairs.draw(kernel)
        each_step += reports.each_step()
        each_step += measurements.totals("step")
        measurements.sample(at_end=False)
        if dated := measurements.totals("date"):
            with on_dates(kernel):
                kernel.do(dated)
        with kernel.when("record"):
            kernel.do(*(put(traces[name], array, STEP) for name, array in traced.items()))
        for name, (running, _) in totals.items():
            each_step += put(counts[name], add(graph.load(counts[name]), running))
    with kernel.when("record"):
        kernel.do(*(put(traces[name], traced[name], STEPS) for name in ("states", "costs")))
    measurements.sample(at_end=True)
    kernel.do(measurements.totals("end"))
    ends = [put(kernel.output(name), add(graph.load(counts[name]), last)) for name, (_, last) in totals.items()]
    kernel.do(final_outputs(kernel, loop, reports), *ends)
    kernel.labels = loop.labels
    return pairs.applied(kernel) if pairs else kernel


def rollout_functions(loop: ClosedLoop) -> list[Function]:
    of_policy = [*([_policy_function(loop)] if loop.actions else []), *([_radii(loop.network)] if loop.network else [])]
    return [*of_policy, *law_functions(loop.problem)]


def _radii(network: Network) -> Function:
    radii = []
    for control in network.controls:
        radius = control.domain and control.domain.radius
        fixed = radius if radius and radius.node.level <= Level.FIXED else scalar(0)
        radii.append(arrays.broadcast(fixed, control.buffer.shape))
    return Function(
        "radii", "For each output of the network, its fixed ball's radius.", {"radii": arrays.flatten(radii)}
    )


def _policy_function(loop: ClosedLoop) -> Function:
    vector = read(Buffer("all states", (state_vector(loop.problem).size,), Level.PATH))
    states = split(vector, [state.buffer for state in loop.problem.states])
    actions = arrays.substitute(arrays.flatten(loop.actions.values()), states)
    return Function("policy", "All actions at one step, from all states.", {"actions": actions}, per_path=True)


def rollout_facts(loop: ClosedLoop) -> dict[str, Any]:
    problem = loop.problem
    draws = problem.start_draws + problem.step_draws
    each_step = [*loop.next.values(), *(term for _, _, term in loop.measured("step"))]
    operations = work([loop.running, *(node for array in each_step for node in array.nodes)])
    operations[""] += 30 * sum(read(draw.buffer).size for draw in problem.step_draws) + 10
    return {
        "states": [(each.buffer.name, each.buffer.shape, each.span.located) for each in problem.states],
        "controls": [(each.buffer.name, each.buffer.shape, each.span.located) for each in problem.controls],
        "reports": [(name, array.shape, problem.report_spans[name].located) for name, array in problem.reports.items()],
        "costs": [span.located for span in problem.cost_spans],
        "sign": -1 if problem.maximise else 1,
        "random": bool(draws or problem.distances),
        "law": law_facts(problem, loop.means),
        "mirrors": any(draw.law == "normal" for draw in draws),
        "halves": can_halve(problem),
        "gated": gated_outcomes(problem),
        "jumps": bool(problem.jumps),
        "work": operations,
    }


def finite_horizon_objection(problem: Problem, algorithm: str) -> str | None:
    if problem.steps is not None:
        return None
    return problem.horizon_span.describe(f"{algorithm} needs a finite horizon", "write one such as horizon 10")
