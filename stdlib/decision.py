"""Each policy of a plan as a kernel from all states to all actions, to answer one state and to be exported."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array, elementwise, read
from ctlc.compiler.graph import Buffer, Level, Node
from ctlc.compiler.indexing import rewrite
from ctlc.compiler.operations import mul, sub
from ctlc.compiler.problem import Problem
from ctlc.compiler.program import Block, Kernel, Loop, Plan, Statement, put
from ctlc.stdlib.finite.policies import split, state_vector
from ctlc.stdlib.runtime.policy.decision import ACTIONS, STATES

_ACTING = {"act": "all actions", "step": "mean action"}  # kernels that find actions, with the output that has them


@dataclass(frozen=True)
class DecidingPlan(Plan):
    """It also has kernels from `STATES` to `ACTIONS` of its own, which no back end launches."""

    decisions: list[Kernel]


def decisions(problem: Problem, plan: Plan) -> list[Kernel]:
    """They are made from what a plan has anyway, so no method is written twice."""
    results = {function.name: function.results for function in plan.functions}
    found = [_giving("decide", results["policy"]["actions"])] if "policy" in results else []
    for kernel in () if found else plan.kernels:
        found += [_cut(problem, kernel, each) for each in kernel.outputs if each.name == _ACTING.get(kernel.name)]
    if "raw policy" in results and problem.dt is None:
        found.append(_extrapolation(results["raw policy"]["actions"], results["projected"]["actions"]))
    return found + (plan.decisions if isinstance(plan, DecidingPlan) else [])


def _giving(name: str, actions: Array) -> Kernel:
    kernel = Kernel(name, "All actions from all states.")
    kernel.do(put(kernel.output(ACTIONS, actions.shape), actions))
    return kernel


def _extrapolation(raw: Array, projected: Array) -> Kernel:
    """The limit of the raw actions for a time step, whose inputs are called "coarse ...", and for half of it."""
    shared = [buffer for buffer in graph.buffers_read(raw.nodes) if buffer.level < Level.PATH]
    renamed = {buffer: read(Buffer(f"coarse {buffer.name}", buffer.shape, Level.SHARED)) for buffer in shared}
    limit = elementwise(lambda fine, coarse: sub(mul(2, fine), coarse), raw, arrays.substitute(raw, renamed))
    return _giving("extrapolate", arrays.substitute(projected, {Buffer("raw actions", raw.shape, Level.PATH): limit}))


def _cut(problem: Problem, kernel: Kernel, output: Buffer) -> Kernel:
    """Just what leads to one output. Paths share all its inputs but the states."""
    vector = read(Buffer(STATES, (state_vector(problem).size,), Level.PATH))
    last = max(n for n, statement in enumerate(kernel.body) if _writing([statement], {output}))
    needed, cut = set[Buffer](), replace(kernel, name="decide", summary="All actions from all states.", sums=[])
    wanted = {output}
    while wanted != needed:
        needed, cut.body = wanted, _writing(kernel.body[: last + 1], wanted)
        wanted = needed | set(graph.buffers_read(cut.roots()))
    states = split(vector, [state.buffer for state in problem.states])
    states[Buffer("arrival point", vector.shape, Level.PATH)] = vector
    given = {buffer for buffer in cut.inputs() if buffer.level == Level.PATH}

    def source(_: Node, node: Node) -> Node | None:
        if node.op != "load" or node.data not in given:
            return None
        shared = replace(node.data, level=Level.SHARED)
        return states[node.data].at(*node.args) if node.data in states else graph.load(shared, node.args)

    cut = cut.rewritten(rewrite(cut.roots(), source))
    cut.outputs = []
    cut.do(put(cut.output(ACTIONS, output.shape), read(output)))
    return cut


def _writing(body: Sequence[Statement], buffers: Collection[Buffer]) -> list[Statement]:
    """The statements, without all that writes to other buffers."""
    kept: list[Statement] = []
    for each in body:
        if isinstance(each, Loop):
            kept += [replace(each, body=inner)] if (inner := _writing(each.body, buffers)) else []
        elif isinstance(each, Block):
            effects = tuple(effect for effect in each.effects if effect.buffer in buffers)
            kept += [Block(effects)] if effects else []
        elif each.draw.buffer in buffers:
            kept.append(each)
    return kept
