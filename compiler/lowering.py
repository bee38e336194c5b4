"""Kernel program to loop tree."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from ctlc.compiler import graph, scheduling
from ctlc.compiler.arrays import flat_index, is_short
from ctlc.compiler.graph import (
    REDUCTIONS,
    Axis,
    Buffer,
    Level,
    Node,
    Part,
    const,
    extent,
    intern,
    position,
    walk,
    whole,
)
from ctlc.compiler.loops import Assign, Fill, For, Instruction, LoopTree, MatVec, OuterSum, Store, Strided
from ctlc.compiler.naming import Names
from ctlc.compiler.operations import LOGIC, add, apply, mul, sub
from ctlc.compiler.program import Block, Effect, Kernel, Loop, Sample, Statement
from ctlc.compiler.scheduling import Task, copy

_COMBINE = {"sum": ("add", 0.0), "greatest": ("max", -math.inf), "least": ("min", math.inf)}
_DEEPEST_EXPRESSION = 5


def lower(kernel: Kernel, reserved: Iterable[str], dense: bool, words_ahead: int) -> LoopTree:
    """`dense` allows `MatVec` and `OuterSum`. Random numbers are drawn at least `words_ahead` at a time."""
    lowering = _Lowering(kernel, Names(reserved), dense, words_ahead)
    body = lowering.statements(kernel.body)
    declarations: list[Instruction] = [Assign(variable, const(0)) for variable in lowering.variables.values()]
    return LoopTree(kernel, declarations + body, lowering.private, lowering.names)


@dataclass
class _Scope:
    """The body of a loop nest: its counters, and the expressions known inside it."""

    counters: dict[Axis, Node]
    body: list[Instruction] = field(default_factory=list)
    known: dict[Node, Node] = field(default_factory=dict)


class _Lowering:
    def __init__(self, kernel: Kernel, names: Names, dense: bool, words_ahead: int) -> None:
        self.names, self._kernel, self._words_ahead = names, kernel, words_ahead
        drawn = {each.draw.buffer for each in kernel.statements() if isinstance(each, Sample)}
        own = [buffer for buffer in kernel.locals() if buffer not in drawn]
        self._short = {buffer for buffer in own if all(map(is_short, buffer.shape))}
        self.private = [buffer for buffer in own if buffer not in self._short]
        self._dense = scheduling.Dense(kernel.sums, set(self.private)) if dense else None
        self.variables: dict[Node, Node] = {}
        self._drawn: dict[Buffer, tuple[Buffer, Node]] = {}
        self._depths: dict[Node, int] = {}
        # These three belong to the block at hand.
        self._top = _Scope({})
        self._memory: dict[Node, Buffer] = {}
        self._schedule = scheduling.Schedule([], set(), set())

    def statements(self, body: Sequence[Statement]) -> list[Instruction]:
        lowered: list[Instruction] = []
        for each in body:
            if isinstance(each, Loop):
                lowered.append(For(each.counter, each.count, self.statements(each.body), each.backwards))
            elif isinstance(each, Sample):
                lowered.append(self._sample(each))
            else:
                lowered += self._block(each)
        return lowered

    def _sample(self, sample: Sample) -> Fill:
        steps, step = sample.steps_at_once(self._words_ahead), sample.step or whole(0)
        blocks = -(-steps * sample.stride // 4)
        words = Buffer(sample.draw.buffer.name, (4 * blocks,), Level.PATH)
        within = apply("mod", step, steps) if steps > 1 else whole(0)
        self.private.append(words)
        self._drawn[sample.draw.buffer] = words, mul(within, sample.stride)
        first_block = mul(apply("floordiv", step, steps), blocks)
        return Fill(words, sample.draw.law, sample.stream, first_block, blocks, within)

    def _block(self, block: Block) -> list[Instruction]:
        read = set(graph.buffers_read(node for effect in block.effects for node in effect.nodes))
        last = [
            Effect(
                effect.buffer, Part(effect.part.indices, copy(effect.part.value, effect.part.over), effect.part.over)
            )
            for effect in block.effects
            if effect.buffer in read
        ]
        early = [effect for effect in block.effects if effect.buffer not in read]
        self._schedule = scheduling.schedule(early, last, self._dense)
        self._top, self._memory = _Scope({}), {}
        for stage in self._schedule.stages:
            nests: dict[tuple[Axis, ...] | None, list[Task]] = {(): []}
            for task in stage:
                nests.setdefault(task.nest, []).append(task)
            if stage is self._schedule.stages[-1]:  # its loops still read the variables that it overwrites
                nests[()] = nests.pop(())
            for nest, tasks in nests.items():
                if nest is None:
                    for task in tasks:
                        self._standalone(task.work)
                else:
                    self._nest(nest, tasks)
        return self._top.body

    def _nest(self, axes: tuple[Axis, ...], tasks: Sequence[Task]) -> None:
        scope = self._scope(axes) if axes else self._top
        before: list[Instruction] = []
        after: list[Instruction] = []
        for work in (task.work for task in tasks):
            if isinstance(work, Effect):
                self._effect(work, scope)
            elif work.op in REDUCTIONS:
                self._reduction(work, scope, before, after)
            else:
                value = self._expression(work, scope)
                if work in self._schedule.stored:
                    scope.body.append(Store(*self._place(work, scope), value))
        if axes:
            inner = _looped(axes[-1:], scope, scope.body)
            self._top.body += _looped(axes[:-1], scope, [*before, *inner, *after])

    def _effect(self, effect: Effect, scope: _Scope) -> None:
        value = self._expression(effect.part.value, scope)
        if effect.buffer in self._short:
            scope.body.append(Assign(self._variable(graph.load(effect.buffer, effect.part.indices)), value, False))
        else:
            index = flat_index([self._expression(each, scope) for each in effect.part.indices], effect.buffer.shape)
            scope.body.append(Store(effect.buffer, index, value))

    def _reduction(self, node: Node, scope: _Scope, before: list[Instruction], after: list[Instruction]) -> None:
        op, neutral = _COMBINE[node.op]
        term = self._expression(node.args[0], scope)
        if node.data != node.args[0].axes[-1]:
            self._clear(node, neutral)
            self._combine(op, *self._place(node, scope), term, scope)
            return
        running = self._local(self._kernel.labels.get(node, "total"), node)
        before.append(Assign(running, const(neutral)))
        scope.body.append(Assign(running, intern(op, (running, term)), False))
        if node.axes:
            after.append(Store(*self._place(node, scope), running))
        else:
            self._top.known[node] = running

    def _standalone(self, work: scheduling.Work) -> None:
        if isinstance(work, Effect):
            factors = scheduling.outer_factors(work.part)
            assert factors
            left, right = factors
            result = self._strided(work.buffer, work.part.indices, [*left.axes, *right.axes])
            sizes = [extent(factor.axes[0].size) for factor in (left, right)]
            self._top.body.append(OuterSum(result, self._vector(left), self._vector(right), *sizes))
        elif work.op == "scatter":
            self._scatter(work)
        else:
            factors = scheduling.matrix_and_vector(work)
            assert factors
            matrix, vector = factors
            axes = [*work.axes, work.data]
            result = Strided(self._temporary(work), whole(0), (whole(1),))
            sizes = [extent(axis.size) for axis in axes]
            self._top.body.append(
                MatVec(result, self._strided(matrix.data, matrix.args, axes), self._vector(vector), *sizes)
            )

    def _vector(self, node: Node) -> Strided:
        assert self._dense
        held = self._dense.factor(node)
        if held.op == "load":
            return self._strided(held.data, held.args, held.axes)
        return Strided(self._memory[held], whole(0), (whole(1),))

    def _strided(self, buffer: Buffer, indices: Sequence[Node], axes: Sequence[Axis]) -> Strided:
        def offset(unit: Axis | None) -> Node:
            scope = _Scope({axis: whole(axis == unit) for axis in axes}, self._top.body)
            return flat_index([self._expression(index, scope) for index in indices], buffer.shape)

        def stride(index: Node, axis: Axis) -> Node:
            ends = [self._expression(index, _Scope({a: whole(n * (a == axis)) for a in axes})) for n in (1, 0)]
            return sub(*ends) if axis in index.axes else whole(0)

        strides = tuple(flat_index([stride(index, axis) for index in indices], buffer.shape) for axis in axes)
        return Strided(buffer, offset(None), strides)

    def _scatter(self, node: Node) -> None:
        targets = node.data[0]
        rest = [axis for axis in node.axes if axis not in targets]
        self._clear(node, 0)
        for part in graph.parts(node):
            axes = graph.ordered([*part.over, *rest])
            scope = self._scope(axes)
            value = self._expression(part.value, scope)
            self._combine("add", *self._place(node, scope, dict(zip(targets, part.indices, strict=True))), value, scope)
            self._top.body += _looped(axes, scope, scope.body)

    def _clear(self, node: Node, value: float) -> None:
        scope = self._scope(node.axes)
        self._top.body += _looped(node.axes, scope, [Store(*self._place(node, scope), const(value))])

    def _combine(self, op: str, buffer: Buffer, index: Node, value: Node, scope: _Scope) -> None:
        scope.body.append(Store(buffer, index, intern(op, (graph.load(buffer, [index]), value))))

    def _scope(self, axes: Sequence[Axis]) -> _Scope:
        return _Scope({axis: graph.integer(f"{axis.name} {depth or ''}") for depth, axis in enumerate(axes)})

    def _temporary(self, node: Node) -> Buffer:
        if node not in self._memory:
            label = self._kernel.labels.get(node, "stored")
            shape = tuple(axis.size for axis in node.axes)
            self._memory[node] = Buffer(f"{label} {len(self.private)}", shape, Level.PATH)
            self.private.append(self._memory[node])
        return self._memory[node]

    def _place(self, node: Node, scope: _Scope, moved: dict[Axis, Node] | None = None) -> tuple[Buffer, Node]:
        """Where a node's element is stored: at the scope's counters, but for the axes in `moved`."""
        buffer = self._temporary(node)
        indices = [self._expression((moved or {}).get(axis, position(axis)), scope) for axis in node.axes]
        return buffer, flat_index(indices, buffer.shape)

    def _local(self, wish: str, like: Node) -> Node:
        return intern("local", (), self.names.fresh(wish), kind=like.kind, level=_lowered_level(like))

    def _variable(self, element: Node) -> Node:
        if element not in self.variables:
            wish = " ".join([element.data.name, *(str(index.data) for index in element.args)])
            self.variables[element] = self._local(wish, element)
        return self.variables[element]

    def _expression(self, node: Node, scope: _Scope) -> Node:
        if node.op in ("const", "integer"):
            return node
        if node.op == "axis":
            return scope.counters[node.data]
        known = scope.known.get(node) or self._top.known.get(node)
        if known is not None:
            return known
        if node.op in LOGIC:  # tests are worked out where they are used, so a long chain of them would recurse
            for part in walk(node.args, lambda each: each.op not in LOGIC or each in scope.known or not each.axes):
                self._expression(part, scope)
        value = self._compute(node, scope, lambda arg: self._expression(arg, scope))
        self._depths[value] = 1 + max((self._depths.get(arg, 0) for arg in value.args), default=0)
        label = self._kernel.labels.get(node)
        wanted = label or node in self._schedule.named or self._depths[value] > _DEEPEST_EXPRESSION
        kept = node.op == "copy" and node not in self._schedule.stored
        if kept or (wanted and value.op != "local" and (node.kind != "int" or not node.axes)):
            variable = self._local(label or ("new" if node.op == "copy" else "v"), node)
            scope.body.append(Assign(variable, value))
            value = variable
        scope.known[node] = value
        return value

    def _compute(self, node: Node, scope: _Scope, lowered: Callable[[Node], Node]) -> Node:
        if node in self._memory:
            buffer, index = self._place(node, scope)
            return graph.load(buffer, [index])
        if node.op == "gather":
            buffer, index = self._place(node.args[0], scope, dict(zip(node.data, node.args[1:], strict=True)))
            return graph.load(buffer, [index])
        if node.op == "load" and node.data in self._short:
            return self._variable(node)
        args = tuple(map(lowered, node.args))
        if node.op == "load":
            buffer, start = self._drawn.get(node.data, (node.data, whole(0)))
            return graph.load(buffer, [add(start, flat_index(args, node.data.shape))])
        if node.op == "copy":
            return args[0]
        if node.kind == "int" and node.op != "index":
            return apply(node.op, *args)
        return intern(node.op, args, kind=node.kind, level=_lowered_level(node))


def _lowered_level(node: Node) -> Level:
    """In the loop tree a level only tells whether paths may differ in an index."""
    return max(node.level, Level.SHARED)


def _looped(axes: Sequence[Axis], scope: _Scope, body: list[Instruction]) -> list[Instruction]:
    for axis in reversed(axes):
        body = [For(scope.counters[axis], extent(axis.size), body)]
    return body
