"""A problem with no end as a Markov chain, and kernels that move many copies of it on from where they stand."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array, read, scalar
from ctlc.compiler.derivatives import Gradient
from ctlc.compiler.graph import Buffer, Level, Node, walk
from ctlc.compiler.operations import add, apply, mul
from ctlc.compiler.problem import DT, STEP, Problem
from ctlc.compiler.program import Effect, Function, Kernel, put
from ctlc.compiler.tangents import Tangent, unit_vector
from ctlc.stdlib.endless.blocks import counted, increased, kept, zeroed
from ctlc.stdlib.finite.closed_loop import STEPS, work
from ctlc.stdlib.finite.policies import project, split, state_vector

_WORK_OF_A_DRAW = 30


def stationary_objection(problem: Problem, algorithm: str, chooses: bool = False) -> str | None:
    """Why a problem is not a chain with a stationary law. With `chooses`, controls may lack a policy."""
    if problem.steps is not None:
        return problem.horizon_span.describe(f"{algorithm} needs an infinite horizon", "write horizon inf")
    for choice in problem.open_choices():
        if not (chooses and choice in problem.controls):
            other = "use solve policy_iteration, or " if choice in problem.controls else ""
            return choice.span.describe(
                f"{algorithm} has no value for {choice.buffer.name}, which is still to be chosen",
                f"{other}fix it with a policy line or a param",
            )
    if problem.entropy_span:
        return problem.entropy_span.describe(f"{algorithm} does not handle entropy", "remove this line")
    lines = [(state.span, state.next.nodes) for state in problem.states]
    for control in problem.controls:
        lines.insert(0, (control.span, project(control, control.policy or read(control.buffer)).nodes))
    lines += [(span, [problem.running]) for span in problem.cost_spans[:1]]
    lines += [(problem.report_spans[name], report.nodes) for name, report in problem.reports.items()]
    for span, nodes in lines:
        if STEP in walk(nodes):
            return span.describe(f"{algorithm} needs a problem that does not depend on the time t", "remove t")
    return None


@dataclass
class Step:
    """What happens in each step of a kernel, beside the move of the states."""

    effects: list[Effect] = field(default_factory=list)
    totals: dict[str, Array] = field(default_factory=dict)  # each chain's sum over the steps is an output


class Chain:
    """The closed loop in terms of one vector, `x`, of all states in the order declared.

    `choose(x)` gives the actions of the controls that have no policy, before they are projected on their domains.
    """

    def __init__(self, problem: Problem, choose: Callable[[Array], Mapping[Buffer, Array]] | None = None) -> None:
        self.problem, self.size = problem, state_vector(problem).size
        self.x = Buffer("all states", (self.size,), Level.PATH)
        self._direction = Buffer("pushed direction", (self.size,), Level.PATH)
        self.labels: dict[Node, str] = {}
        self._values = split(read(self.x), [state.buffer for state in problem.states])
        chosen = choose(read(self.x)) if choose else {}
        self.actions = {c.buffer: self.closed(project(c, c.policy or chosen[c.buffer])) for c in problem.controls}
        self._values |= self.actions
        self.next = arrays.flatten(self.closed(state.next) for state in problem.states)
        self.cost = self.closed(scalar(mul(graph.load(DT), problem.running))).node  # of one step, a reward as written

    def closed(self, array: Array) -> Array:
        """An expression of the problem, in `x` alone."""
        forms = arrays.substitution(array.nodes, self._values)
        named = self.problem.labels
        self.labels |= {new: named[old] for old, new in forms.items() if old in named and new.op != "const"}
        return array.map(forms.__getitem__)

    def motion(self) -> tuple[Array, Array]:
        """The drift of a diffusion, and its diffusion matrix times the step's draws."""
        motions = [state.motion for state in self.problem.states if state.motion]
        drift = arrays.flatten(self.closed(motion.drift) for motion in motions)
        return drift, arrays.flatten(self.closed(motion.shock) for motion in motions)

    def pushed(self, direction: Array | None = None, factor: Node = graph.ONE) -> Array:
        """The Jacobian of one step times a vector, by default the input "pushed direction", times a number."""
        direction = direction or read(self._direction)
        if not arrays.is_short(self.size):
            return Tangent({self.x: direction}).array(self.next).map(lambda node: mul(factor, node))
        # All directions share the Jacobian's entries, and its zeros fold away.
        columns = [along.array(self.next) for along in self._along_each_state]
        jacobian = arrays.build((self.size, self.size), lambda row, column: mul(factor, columns[column.data].at(row)))
        return arrays.matmul(jacobian, direction)

    def push_rows(self, kernel: Kernel, rows: Buffer, factor: Node = graph.ONE) -> None:
        """Replaces each row by `pushed`. Many rows take turns, so that each stays in the fastest cache."""
        count = rows.shape[0]
        pushed = kept(kernel, self.pushed(factor=factor), [self._direction])
        for n in counted(kernel, "row", graph.extent(count), arrays.is_short(count)):
            kernel.do(put(rows, arrays.substitute(pushed, {self._direction: read(rows, n)}), n))

    def cost_slopes(self) -> Array:
        """With few states they are taken as the Jacobian is, so that the two share the policy's slopes."""
        if not arrays.is_short(self.size):
            return Gradient(self.cost, [self.x]).array(self.x)
        return arrays.stack([scalar(along.of(self.cost)) for along in self._along_each_state])

    @functools.cached_property
    def _along_each_state(self) -> list[Tangent]:
        return [Tangent({self.x: unit_vector(self.size, graph.whole(n))}) for n in range(self.size)]

    @contextlib.contextmanager
    def steps(self, kernel: Kernel, carried: Iterable[Buffer] = ()) -> Iterator[Step]:
        """Moves each chain by `STEPS`. Statements made inside run in every step, before the `Step`.

        `x` and the `carried` locals come from the inputs "NAME before", and leave in the outputs "NAME after".
        """
        moving, step = [self.x, *carried], Step()
        kernel.do(*(put(each, read(Buffer(f"{each.name} before", each.shape, Level.PATH))) for each in moving))
        with kernel.loop(STEP, STEPS):
            for stream, draw in enumerate(self.problem.step_draws):
                kernel.sample(draw, stream, STEP)
            yield step
            sums = {name: Buffer(f"{name} so far", value.shape, Level.PATH) for name, value in step.totals.items()}
            added = [increased(sums[name], value) for name, value in step.totals.items()]
            kernel.do(step.effects, *added, put(self.x, self.next))
        loop = kernel.body.pop()
        kernel.do(*map(zeroed, sums.values()))
        kernel.body.append(loop)
        results = {f"{each.name} after": each for each in moving} | sums
        kernel.do(*(put(kernel.output(name, each.shape), read(each)) for name, each in results.items()))
        kernel.labels = self.labels

    def work(self, nodes: Iterable[Node] = ()) -> int:
        """Roughly the arithmetic operations of a step that also computes `nodes`."""
        draws = sum(read(draw.buffer).size for draw in self.problem.step_draws)
        return work([*self.next.nodes, *nodes])[""] + _WORK_OF_A_DRAW * draws + 10

    def facts(self) -> dict[str, Any]:
        problem = self.problem
        return {
            "states": [(each.buffer.name, each.buffer.shape, each.span.located) for each in problem.states],
            "controls": [(each.buffer.name, each.buffer.shape, each.span.located) for each in problem.controls],
            "reports": [(name, r.shape, problem.report_spans[name].located) for name, r in problem.reports.items()],
            "costs": [span.located for span in problem.cost_spans],
            "horizon": problem.horizon_span.located,
            "sign": -1 if problem.maximise else 1,
            "continuous": problem.continuous,
            "size": self.size,
            "start draws": [(draw.buffer.name, draw.buffer.shape, draw.law) for draw in problem.start_draws],
            "step draws": [(draw.buffer.name, draw.buffer.shape, draw.law) for draw in problem.step_draws],
            "work": self.work(),
        }

    def functions(self) -> list[Function]:
        """What the modules of `runtime/endless/` call."""
        start = arrays.flatten(state.initial for state in self.problem.states)
        pushed = self.pushed()
        return [
            Function("start", "All states at the start.", {"states": start}, per_path=True),
            Function("step", "All states after one step.", {"states": self.next}, per_path=True),
            Function("sensitivity", "The Jacobian of one step times a direction.", {"pushed": pushed}, per_path=True),
            Function("discount", "The discount factor of one step.", {"factor": scalar(self.problem.discount)}),
        ]


def advance_kernel(chain: Chain) -> Kernel:
    kernel = Kernel("advance", "Moves the chains on.")
    with chain.steps(kernel):
        pass
    return kernel


def scouting_kernel(chain: Chain) -> Kernel:
    """It can stand in for `advance_kernel`. The "looks" must divide the steps."""
    kernel = Kernel("advance", "Moves the chains on, adds up their cost, and looks at them at even gaps.")
    weight, look = (
        Buffer("discount so far", (), Level.PATH),
        apply("floordiv", mul(STEP, graph.integer("looks")), STEPS),
    )
    kernel.do(put(weight, graph.ONE))
    with chain.steps(kernel) as step:
        step.totals["discounted cost"] = scalar(mul(graph.load(weight), chain.cost))
        step.effects += put(weight, mul(chain.problem.discount, graph.load(weight)))
        step.effects += put(kernel.output("states seen", ("looks", chain.size)), chain.next, look)
    return kernel


def probe_kernel(chain: Chain) -> Kernel:
    """It also carries v <- decay * J v + 1, whose law shows how the sensitivity J ... J grows."""
    kernel = Kernel("probe", "Moves the chains on, with a probe of their sensitivity.")
    probe, decay = Buffer("probe", (chain.size,), Level.PATH), graph.load(Buffer("probe decay", (), Level.SHARED))
    with chain.steps(kernel, [probe]) as step:
        step.effects += put(probe, chain.pushed(read(probe), decay).map(lambda node: add(node, 1)))
    return kernel
