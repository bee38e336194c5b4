"""The adjoint sweep: the exact gradient of each path's cost by everything that is trained.

With the Hamiltonian of one step, H(x, y) = y . next(x) + running(x), the adjoint starts at the gradient of the
terminal cost and moves back by y <- dH/dx. The gradient by a particle is dH/d(avg f) times the gradient of f,
over the number of particles: the gradient of the flat derivative dH/dm. The policy is inside H.
"""

from __future__ import annotations

from collections.abc import Iterable

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import read
from ctlc.compiler.derivatives import Gradient
from ctlc.compiler.graph import REDUCTIONS, Buffer, Level, Node, Part, position, walk
from ctlc.compiler.indexing import rewrite
from ctlc.compiler.operations import add, mul, real, sub, total
from ctlc.compiler.problem import STEP
from ctlc.compiler.program import LIVE, Effect, Kernel, Loop, put
from ctlc.stdlib.finite.closed_loop import MIRROR, STEPS, ClosedLoop, downstream, is_costly
from ctlc.stdlib.finite.rollout import COST, on_dates, time_loop

_SIDE = graph.integer("side")


def _sources(loop: ClosedLoop) -> list[Buffer]:
    """What the cost is differentiated by."""
    return [*loop.trained, *(mean.table for mean in loop.means)]


def steered_states(loop: ClosedLoop) -> list[Buffer]:
    """The states that something trained can move. The others need no adjoint."""
    rules = {state: after.nodes + loop.initial[state].nodes for state, after in loop.next.items()}
    reached = downstream(rules, _sources(loop))
    return [state for state in loop.next if state in reached]


def sweep_kernel(loop: ClosedLoop, stores_activations: bool) -> Kernel:
    """If the run-time integer "sides" is 2 and not 1, each path is followed by its mirror image, into the same sums."""
    kernel = Kernel("sweep", "Runs paths forward, then their adjoints back, and sums the cost's gradient.")
    steered = steered_states(loop)
    adjoints = {state: Buffer(f"{state.name} adjoint", state.shape, Level.PATH) for state in steered}
    sums = {buffer: kernel.sum(f"{buffer.name} gradient", buffer.shape) for buffer in _sources(loop)}

    def backward(objective: Node, states: Iterable[Buffer]) -> list[Effect]:
        gradient = Gradient(objective, [*steered, *sums])
        effects = [effect for state in states for effect in put(adjoints[state], gradient.array(state))]
        return effects + [Effect(into, part) for buffer, into in sums.items() for part in gradient.parts(buffer)]

    def paired(values: dict[Buffer, arrays.Array]) -> Node:
        return total(arrays.inner(read(adjoints[state]), values[state]) for state in steered)

    def charged(cost: Node, when: str) -> Node:
        return mul(graph.load(LIVE), add(cost, loop.charges(when)))

    step_back = backward(add(paired(loop.next), charged(loop.running, "step")), steered)
    unmoved = {state: read(state) for state in steered}
    date_back = backward(add(paired(unmoved), charged(loop.dated, "date")), steered) if loop.problem.timed_costs else []
    recording, on_tape = _taped(step_back + date_back, loop, stores_activations)
    with time_loop(kernel, loop) as each_step:
        each_step += recording
    cost = put(kernel.output("path cost", ("sides",)), add(graph.load(COST), loop.terminal), _SIDE)
    kernel.do(cost, backward(charged(loop.terminal, "end"), steered))
    with kernel.loop(STEP, STEPS, backwards=True):
        kernel.do(on_tape[: len(step_back)])
        if date_back:
            with on_dates(kernel):
                kernel.do(on_tape[len(step_back) :])
    kernel.do(backward(paired(loop.initial), ()))
    kernel.labels, kernel.body = loop.labels, [Loop(_SIDE, graph.integer("sides"), kernel.body)]
    sign = {MIRROR: mul(MIRROR, sub(1, mul(2, real(_SIDE))))}
    return kernel.rewritten(rewrite(kernel.roots(), lambda old, _: sign.get(old)))


def _taped(effects: list[Effect], loop: ClosedLoop, stores_activations: bool) -> tuple[list[Effect], list[Effect]]:
    """The effects that record what a backward step needs of the forward one, and that step reading the record."""
    forward = set(walk([loop.running, *(node for array in loop.next.values() for node in array.nodes)]))
    changing = {*loop.next, *(draw.buffer for draw in loop.problem.step_draws)}

    def worth_saving(node: Node) -> bool:
        if node not in forward or node.level != Level.PATH or len(node.axes) > 1:
            return False
        return node.op in REDUCTIONS or (is_costly(node) and (stores_activations or not node.axes))

    roots = [node for effect in effects for node in effect.nodes]
    needed = walk(roots, worth_saving)
    recording: list[Effect] = []
    saved: dict[Node, Node] = {}
    for node in filter(worth_saving, needed):
        name = f"{loop.labels.get(node, node.op)} tape {len(saved)}"
        tape = Buffer(name, ("steps", *(axis.size for axis in node.axes)), Level.PATH)
        index = (STEP, *map(position, node.axes))
        recording.append(Effect(tape, Part(index, node, node.axes)))
        saved[node] = graph.load(tape, index)
    tapes: dict[Buffer, Buffer] = {}
    for node in needed:
        if node.op == "load" and node.data in changing and node.data not in tapes:
            tapes[node.data] = Buffer(f"{node.data.name} tape", ("steps", *node.data.shape), Level.PATH)
            recording += put(tapes[node.data], read(node.data), STEP)

    def from_tape(old: Node, new: Node) -> Node | None:
        if old.op == "load" and old.data in tapes:
            return graph.load(tapes[old.data], (STEP, *new.args))
        return saved.get(old)

    forms = rewrite(roots, from_tape)
    return recording, [effect.rewritten(forms.__getitem__) for effect in effects]
