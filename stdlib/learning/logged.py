"""The kernel that gathers the statistics of logged episodes, which it reads where they lie.

The steps of all episodes are numbered in a row, and neighbouring paths take neighbouring steps. So memory is read in
order, and one long episode keeps as many cores busy as many short ones do.
"""

from __future__ import annotations

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array, read
from ctlc.compiler.graph import Buffer, Level, Node, integer
from ctlc.compiler.operations import add, apply, div, mul, real, sub, where
from ctlc.compiler.program import LIVE, Effect, Kernel, put
from ctlc.stdlib.finite.closed_loop import STEPS
from ctlc.stdlib.finite.policies import split
from ctlc.stdlib.learning.regression import Regression, after, products
from ctlc.stdlib.learning.system import local
from ctlc.stdlib.structure.vectors import STEP_NUMBER, at_own_step, size_of


def logged_kernel(regression: Regression) -> Kernel:
    kernel, problem = Kernel("logged", "Adds up the statistics of logged episodes."), regression.problem
    states, controls = [each.buffer for each in problem.states], [each.buffer for each in problem.controls]
    turn, count, steps = integer("logged turn"), real(integer("transitions")), real(STEPS)
    wanted = add(graph.load(local("first transition")), real(mul(turn, integer("abreast"))))
    number = apply("min", wanted, sub(count, 1))  # past the end, the last step is repeated with no weight
    episode = apply("floor", mul(add(number, 0.5), div(1, steps)))
    point = apply("index", add(number, episode))  # an episode has one more state than it has steps

    def logged(name: str, rows: str, buffers: list[Buffer], row: Node) -> dict[Buffer, Array]:
        return split(read(Buffer(f"logged {name}", (rows, size_of(buffers)), Level.SHARED), row), buffers)

    found = logged("states", "points", states, point) | logged("states", "points", [*map(after, states)], add(point, 1))
    found |= logged("actions", "transitions", controls, apply("index", number)) if controls else {}
    weight, entries = local("weight of step"), arrays.reduce("sum", arrays.flatten(map(read, found)))
    with kernel.loop(turn, integer("turns")):
        kernel.do(
            *(put(buffer, value) for buffer, value in found.items()),
            put(weight, where(apply("lt", wanted, count), graph.load(LIVE), 0)),
            put(STEP_NUMBER, sub(number, mul(episode, steps))),
        )
        # The sum of all entries is not finite if one of them is not.
        kernel.do(put(kernel.sum("all entries"), entries), _statistics(kernel, regression, graph.load(weight)))
    return kernel


def _statistics(kernel: Kernel, regression: Regression, weight: Node) -> list[Effect]:
    # With fixed noise the run always believes the prior mean, whose zeros then fold away.
    believed = regression.problem.unknowns if regression.fixed else []
    means = {each.buffer: arrays.reshape(each.mean, each.buffer.shape) for each in believed}

    def added(name: str, terms: Array) -> list[Effect]:
        return put(kernel.sum(name, terms.shape), at_own_step(arrays.substitute(terms, means)))

    weighted = [[mul(weight, node) for node in row] for row in regression.features]
    gram = added("gram", products(weighted, regression.features))
    if arrays.is_short(len(weighted[0])):  # the driver mirrors the upper triangle
        gram = [each for each in gram if each.part.indices[0].data <= each.part.indices[1].data]
    cross = added("cross", products(weighted, regression.surprises(regression.misses)))
    return gram + cross + added("squares", regression.whitened.map(lambda node: mul(mul(weight, node), node)))
