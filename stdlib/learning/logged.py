"""The kernel that gathers the statistics of logged episodes. A path reads one episode where it lies."""

from __future__ import annotations

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array, elementwise, read, scalar
from ctlc.compiler.graph import Buffer, Level, Node, whole
from ctlc.compiler.operations import add, apply, mul
from ctlc.compiler.problem import STEP
from ctlc.compiler.program import LIVE, Kernel, put
from ctlc.stdlib.finite.closed_loop import STEPS
from ctlc.stdlib.finite.policies import split
from ctlc.stdlib.learning.regression import Regression, after, products
from ctlc.stdlib.learning.system import local, scaled, upper
from ctlc.stdlib.structure.vectors import size_of


def logged_kernel(regression: Regression) -> Kernel:
    kernel, problem = Kernel("logged", "Adds up the statistics of logged episodes."), regression.problem
    states, controls = [each.buffer for each in problem.states], [each.buffer for each in problem.controls]
    episode = apply("index", graph.load(local("episode number")))

    def logged(name: str, rows: str, buffers: list[Buffer], step: Node) -> dict[Buffer, Array]:
        table = Buffer(f"logged {name}", ("episodes", rows, size_of(buffers)), Level.SHARED)
        return split(read(table, episode, step), buffers)

    def assign(values: dict[Buffer, Array]) -> None:
        kernel.do(*(put(buffer, value) for buffer, value in values.items()))

    features, seen = regression.features, arrays.flatten(map(read, [*states, *map(after, states), *controls]))
    terms = {
        "gram": upper(products(features, features)),
        "cross": products(features, regression.surprises(regression.misses)),
        "squares": regression.whitened.map(lambda node: mul(node, node)),
        "all entries": arrays.reduce("sum", seen),  # which is not finite if one of them is not
    }
    own = {name: local(f"{name} so far", *each.shape) for name, each in terms.items()}
    held = {name: read(each) for name, each in own.items()} | {"gram": upper(read(own["gram"]))}
    assign({each: arrays.broadcast(scalar(0), each.shape) for each in own.values()})
    assign(logged("states", "points", states, whole(0)))
    with kernel.loop(STEP, STEPS):
        assign(logged("states", "points", list(map(after, states)), add(STEP, 1)))
        assign(logged("actions", "steps", controls, STEP) if controls else {})
        assign({own[name]: elementwise(add, held[name], each) for name, each in terms.items()})
        assign({state: read(after(state)) for state in states})
    kernel.do(*(put(kernel.sum(name, each.shape), scaled(graph.load(LIVE), each)) for name, each in held.items()))
    return kernel
