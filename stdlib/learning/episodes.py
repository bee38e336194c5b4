"""The kernels that run a planner's policies: episodes that gather statistics, recorded paths, and single actions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array, elementwise, read, scalar
from ctlc.compiler.graph import ZERO, Buffer, Node, integer
from ctlc.compiler.operations import add, apply, mul, real, sub, total, where
from ctlc.compiler.problem import STEP, Draw
from ctlc.compiler.program import Effect, Function, Kernel, put
from ctlc.stdlib.finite.closed_loop import STEPS
from ctlc.stdlib.finite.policies import split
from ctlc.stdlib.finite.rollout import COST
from ctlc.stdlib.learning.exploration import exploring
from ctlc.stdlib.learning.regression import Regression, products
from ctlc.stdlib.learning.system import System, local, table, upper

_DITHER_STREAM = 2**30
_EXPLORES = integer("explores")


class Planner(Protocol):
    name: str

    def prepare(self, kernel: Kernel) -> None:
        """What a path does once before it runs several episodes."""

    def act(self, kernel: Kernel, prepared: bool) -> None:
        """Fills `System.action` with the greedy action of the path's replica."""

    def kernels(self) -> list[Kernel]: ...

    def functions(self) -> list[Function]: ...


def _dither(system: System) -> Draw:
    return Draw(local("dither draws", system.p), "normal")


def _explore(kernel: Kernel, system: System, test: Node, step: Node | None, any_path: Node = _EXPLORES) -> None:
    """Replaces the greedy action where `test` holds. It is skipped if the integer `any_path` is 0 and not 1."""
    with kernel.loop(integer("exploring once"), any_path):
        if step is not None:
            kernel.sample(_dither(system), _DITHER_STREAM, step)
        action = exploring(system, table("policy dither", (system.p,)), read(_dither(system).buffer))
        kernel.do(put(system.action, elementwise(lambda a, b: where(test, a, b), action, read(system.action))))


def _start(kernel: Kernel, system: System, episode: Node | None) -> None:
    for stream, draw in enumerate(system.problem.start_draws):
        kernel.sample(draw, stream, episode)
    kernel.do(put(COST, ZERO), *(put(buffer, value) for buffer, value in system.loop.initial.items()))


def _draw(kernel: Kernel, system: System, step: Node) -> None:
    for stream, draw in enumerate(system.problem.step_draws, len(system.problem.start_draws)):
        kernel.sample(draw, stream, step)


def _moves(system: System, form: Callable[[Array], Array] = lambda array: array) -> list[Effect]:
    moves = [effect for buffer, value in system.loop.next.items() for effect in put(buffer, form(value))]
    return put(COST, add(graph.load(COST), system.loop.running)) + moves


def episodes_kernel(system: System, planner: Planner, regression: Regression) -> Kernel:
    """A path runs "repeats" episodes of one replica. Its input "episodes used" says how many of them count.

    In the first "calm repeats" no path explores, so no dither is drawn.
    """
    kernel, repeat = (
        Kernel("episodes", "Runs episodes in the true system, and adds up their statistics."),
        integer("repeat"),
    )
    features, surprises = regression.features, regression.surprises(regression.noise())
    terms = {"gram": upper(products(features, features)), "cross": products(features, surprises)}
    terms = {name: system.loop.closed(each) for name, each in terms.items()}
    own = {name: local(f"episode {name}", *each.shape) for name, each in terms.items()}
    sums = {name: local(f"{name} so far", *each.shape) for name, each in terms.items()}
    costs = kernel.output("episode costs", ("repeats",))

    def clear(buffers: dict[str, Buffer]) -> None:
        kernel.do(*(put(each, arrays.broadcast(scalar(0), each.shape)) for each in buffers.values()))

    def held(name: str) -> Array:
        return upper(read(own[name])) if name == "gram" else read(own[name])

    clear(sums)
    planner.prepare(kernel)
    with kernel.loop(repeat, integer("repeats")):
        _start(kernel, system, repeat)
        clear(own)
        with kernel.loop(STEP, STEPS):
            step = add(mul(repeat, STEPS), STEP)
            _draw(kernel, system, step)
            planner.act(kernel, prepared=True)
            since, own_turn = (
                sub(repeat, integer("calm repeats")),
                graph.load(local("is exploring", "repeats"), [repeat]),
            )
            any_path = apply("floordiv", add(since, integer("repeats")), integer("repeats"))
            _explore(kernel, system, apply("lt", 0, own_turn), add(mul(since, STEPS), STEP), any_path)
            kernel.do(_moves(system), *(put(own[n], elementwise(add, held(n), terms[n])) for n in terms))
        counts = apply("lt", real(repeat), graph.load(local("episodes used")))
        kernel.do(
            put(costs, add(graph.load(COST), system.loop.terminal), repeat),
            *(put(sums[n], elementwise(lambda a, b: where(counts, add(a, b), a), read(sums[n]), held(n))) for n in own),
        )
    kernel.do(*(put(kernel.output(f"{name} sum", each.shape), read(each)) for name, each in sums.items()))
    kernel.labels = system.loop.labels
    return kernel


def forward_kernel(system: System, planner: Planner) -> Kernel:
    """As `rollout.forward_kernel`. With "believes", each path moves by its own estimate of the unknowns."""
    kernel, loop = Kernel("forward", "Runs paths to the horizon, and records them if `record` is 1."), system.loop
    traced = {"states": system.x, "costs": scalar(graph.load(COST)), "actions": arrays.flatten(loop.actions.values())}
    traces = {name: kernel.output(f"recorded {name}", ("recorded", *array.shape)) for name, array in traced.items()}
    believes, world = apply("lt", 0, real(integer("believes"))), local("world unknowns", *system.estimate.shape)
    truth = arrays.flatten(map(read, system.unknowns))
    kernel.do(put(world, elementwise(lambda a, b: where(believes, a, b), read(system.estimate), truth)))
    _start(kernel, system, None)
    with kernel.loop(STEP, STEPS):
        _draw(kernel, system, STEP)
        planner.act(kernel, prepared=False)
        _explore(kernel, system, graph.truth(True), STEP)
        with kernel.when("record"):
            kernel.do(*(put(traces[name], array, STEP) for name, array in traced.items()))
        kernel.do(_moves(system, lambda array: arrays.substitute(array, split(read(world), system.unknowns))))
    with kernel.when("record"):
        kernel.do(*(put(traces[name], traced[name], STEPS) for name in ("states", "costs")))
    sizes = (arrays.reduce("sum", read(buffer).map(lambda x: apply("abs", x))).node for buffer in system.states)
    results = {
        "path cost": scalar(add(graph.load(COST), loop.terminal)),
        "state size": scalar(total(sizes)),
        **{f"report {name}": loop.at_horizon(report) for name, report in system.problem.reports.items()},
    }
    kernel.do(*(put(kernel.output(name, array.shape), array) for name, array in results.items()))
    kernel.labels = loop.labels
    return kernel


def act_kernel(system: System, planner: Planner) -> Kernel:
    """The states, and the draws that exploration reads, are inputs."""
    kernel = Kernel("act", "All actions at one step.")
    planner.act(kernel, prepared=False)
    _explore(kernel, system, graph.truth(True), None)
    actions = arrays.flatten(system.loop.actions.values())
    kernel.do(put(kernel.output("all actions", actions.shape), actions))
    return kernel
