"""A gradient that needs no slope of the dynamics or the cost: shake the policy's output, and see what the cost does.

Each path runs twice on the same noise, with the output moved by plus and minus a normal draw at every step. Half the
difference of the two costs, times a step's draw, estimates the expected cost's slope by that step's output.
"""

from __future__ import annotations

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import read
from ctlc.compiler.derivatives import Gradient
from ctlc.compiler.graph import Buffer, Level
from ctlc.compiler.indexing import rewrite
from ctlc.compiler.operations import add, div, mul, real
from ctlc.compiler.problem import STEP, Draw
from ctlc.compiler.program import LIVE, Effect, Kernel, put
from ctlc.stdlib.finite.closed_loop import KNOT, ClosedLoop
from ctlc.stdlib.finite.law import law_facts
from ctlc.stdlib.finite.rollout import COST, time_loop

_STREAM = 2**31 + 1


def can_shake(loop: ClosedLoop) -> bool:
    """Only the default policy may be trained, and the prices of any means must need no slope along a path."""
    problem, law = loop.problem, law_facts(loop.problem, loop.means)
    if law and (not law["separable"] or problem.distances or loop.measured("date")):
        return False
    return bool(
        loop.network and not (problem.learned or problem.weights) and (problem.start_draws or problem.step_draws)
    )


def shaking_kernels(loop: ClosedLoop) -> list[Kernel]:
    assert loop.network
    raw = loop.network.raw
    draw = Draw(Buffer("shake draw", raw.shape, Level.PATH), "normal")
    sizes = read(Buffer("shake sizes", ("knots", *raw.shape), Level.SHARED), KNOT)

    shaken = Kernel("shaken", "The cost of paths whose policy is shaken in the direction `shake`, 1 or -1.")
    charged = Buffer("charges so far", (), Level.PATH)
    shaken.do(put(charged, graph.ZERO))
    with time_loop(shaken, loop) as each_step:
        shaken.sample(draw, _STREAM, STEP)
        each_step += put(charged, add(graph.load(charged), loop.charges("step")))
    shaken.do(
        put(shaken.output("path cost"), add(graph.load(COST), loop.terminal)),
        put(shaken.output("charges"), add(graph.load(charged), loop.charges("end"))),
    )
    direction, offsets = real(graph.integer("shake")), loop.network.trained[0]

    def moved(old: graph.Node, _: graph.Node) -> graph.Node | None:
        if old.op != "load" or old.data != offsets:
            return None
        return add(old, mul(direction, mul(sizes.at(old.args[1]), read(draw.buffer).at(old.args[1]))))

    score = Kernel("score", "Sums the gradient that each path's `cost gap` between the two shakes implies.")
    with time_loop(score, loop) as each_step:
        score.sample(draw, _STREAM, STEP)
        gap = mul(graph.load(LIVE), graph.load(Buffer("cost gap", (), Level.PATH)))
        slopes = arrays.elementwise(div, read(draw.buffer), sizes)
        gradient = Gradient(mul(gap, arrays.inner(slopes, loop.closed(raw))), loop.trained)
        for buffer in loop.trained:
            into = score.sum(f"{buffer.name} gradient", buffer.shape)
            each_step += [Effect(into, part) for part in gradient.parts(buffer)]
    shaken.labels = score.labels = loop.labels
    return [shaken.rewritten(rewrite(shaken.roots(), moved)), score]
