"""Kernel programs: what one path does, said once for every back end."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array, Shape
from ctlc.compiler.graph import Buffer, Level, Node, Part, walk
from ctlc.compiler.problem import Draw
from ctlc.compiler.reach import Access, Loops, reaches
from ctlc.stdlib.runtime.device import Signature

# Back ends pad the paths to whole tiles or warps. This is 0 on the padding, so every sum needs it as a factor.
LIVE = Buffer("live path", (), Level.PATH)
_FEWEST_PADDED_WORDS = 16


@dataclass(frozen=True)
class Effect:
    """Writes `part` into a local or an output, or adds its sum over paths into a sum."""

    buffer: Buffer
    part: Part

    @property
    def nodes(self) -> tuple[Node, ...]:
        return (self.part.value, *self.part.indices)

    def rewritten(self, form: Callable[[Node], Node]) -> Effect:
        return Effect(self.buffer, Part(tuple(map(form, self.part.indices)), form(self.part.value), self.part.over))


@dataclass(frozen=True)
class Block:
    """Effects that happen at once: each sees the values from before the block."""

    effects: tuple[Effect, ...]


@dataclass(frozen=True)
class Loop:
    counter: Node  # an `integer`
    count: Node
    body: list[Statement]
    backwards: bool = False


@dataclass(frozen=True)
class Sample:
    """Fills a buffer with random numbers: once, or at each `step` of a loop that counts up from 0.

    Element j at a step is word step * stride + j of the path's stream, four words to a Philox block.
    """

    draw: Draw
    stream: int
    step: Node | None

    @property
    def stride(self) -> int:
        size = math.prod(map(int, self.draw.buffer.shape))
        return size if size < _FEWEST_PADDED_WORDS else -(-size // 4) * 4

    def steps_at_once(self, words: int) -> int:
        """How many steps make whole blocks and at least this many words."""
        if self.step is None:
            return 1
        whole_blocks = 4 // math.gcd(self.stride, 4)
        return whole_blocks * -(-words // (whole_blocks * self.stride))


Statement = Block | Loop | Sample


class _Result(Buffer):
    """An output or a sum. It is not equal to an input of the same name and shape."""


@dataclass
class Kernel:
    """A kernel and its builder.

    A PATH buffer that the kernel writes is a local of each path, unless it is an output. One that it only
    reads is an input with a value for each path. All other buffers are inputs that paths share, or sums.
    """

    name: str
    summary: str
    labels: dict[Node, str] = field(default_factory=dict)
    body: list[Statement] = field(default_factory=list)
    outputs: list[Buffer] = field(default_factory=list)
    sums: list[Buffer] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not (self.name.isascii() and self.name.isidentifier()):
            raise ValueError(f"a kernel's name goes into those of functions and files, so it cannot be {self.name!r}")

    def output(self, name: str, shape: Shape = ()) -> Buffer:
        self.outputs.append(_Result(name, shape, Level.PATH))
        return self.outputs[-1]

    def sum(self, name: str, shape: Shape = ()) -> Buffer:
        self.sums.append(_Result(name, shape, Level.SHARED))
        return self.sums[-1]

    def do(self, *groups: Iterable[Effect]) -> None:
        effects = tuple(effect for group in groups for effect in group)
        if effects:
            self.body.append(Block(effects))

    def sample(self, draw: Draw, stream: int, step: Node | None = None) -> None:
        self.body.append(Sample(draw, stream, step))

    @contextlib.contextmanager
    def loop(self, counter: Node, count: Node, backwards: bool = False) -> Iterator[None]:
        outer, self.body = self.body, []
        yield
        outer.append(Loop(counter, count, self.body, backwards))
        self.body = outer

    def when(self, flag: str) -> contextlib.AbstractContextManager[None]:
        """Statements that run if the run-time integer `flag` is 1, and not if it is 0."""
        return self.loop(graph.integer(f"{flag} once"), graph.integer(flag))

    def statements(self) -> Iterator[Statement]:
        stack = self.body[::-1]
        while stack:
            yield (statement := stack.pop())
            if isinstance(statement, Loop):
                stack.extend(reversed(statement.body))

    def effects(self) -> list[Effect]:
        return [effect for each in self.statements() if isinstance(each, Block) for effect in each.effects]

    def roots(self) -> list[Node]:
        counts = [each.count for each in self.statements() if isinstance(each, Loop)]
        return counts + [node for effect in self.effects() for node in effect.nodes]

    def locals(self) -> list[Buffer]:
        drawn = [each.draw.buffer for each in self.statements() if isinstance(each, Sample)]
        written = dict.fromkeys(drawn + [effect.buffer for effect in self.effects()])
        return [buffer for buffer in written if buffer not in self.outputs and buffer not in self.sums]

    def inputs(self) -> list[Buffer]:
        own = {*self.locals(), LIVE}
        return [buffer for buffer in graph.buffers_read(self.roots()) if buffer not in own]

    def integers(self) -> list[str]:
        """The run-time integers that a launch supplies."""
        nodes = walk(self.roots())
        buffers = [*self.inputs(), *self.locals(), *self.outputs, *self.sums]
        sizes = [size for buffer in buffers for size in buffer.shape] + [a.size for node in nodes for a in node.axes]
        counters = {each.counter.data for each in self.statements() if isinstance(each, Loop)}
        named = {node.data for node in nodes if node.op == "integer"} | {s for s in sizes if isinstance(s, str)}
        return sorted(named - counters)

    def signature(self) -> Signature:
        inputs = self.inputs()
        sized = [buffer for buffer in self.locals() if any(isinstance(size, str) for size in buffer.shape)]
        return Signature(
            inputs=tuple(buffer.name for buffer in inputs if buffer.level != Level.PATH),
            path_inputs=tuple(buffer.name for buffer in inputs if buffer.level == Level.PATH),
            integers=tuple(self.integers()),
            outputs={buffer.name: buffer.shape for buffer in self.outputs},
            sums={buffer.name: buffer.shape for buffer in self.sums},
            shapes={buffer.name: buffer.shape for buffer in (*sized, *inputs)},
            reaches=reaches(_accesses(self.body, ()), inputs),
        )

    def rewritten(self, forms: Mapping[Node, Node]) -> Kernel:
        """This kernel with its nodes replaced, as by `indexing.rewrite`."""
        labels = {forms[node]: label for node, label in self.labels.items() if node in forms}
        return replace(self, body=_rewritten(self.body, forms.__getitem__), labels=labels)


def _accesses(body: list[Statement], loops: Loops) -> Iterator[Access]:
    for each in body:
        if isinstance(each, Loop):
            yield from _accesses(each.body, (*loops, (each.counter, each.count)))
        elif isinstance(each, Block):
            nodes = walk(node for effect in each.effects for node in effect.nodes)
            yield from ((loops, node.data, node.args) for node in nodes if node.op == "load")
            yield from ((loops, effect.buffer, effect.part.indices) for effect in each.effects)


def _rewritten(body: list[Statement], form: Callable[[Node], Node]) -> list[Statement]:
    def statement(old: Statement) -> Statement:
        if isinstance(old, Block):
            return Block(tuple(effect.rewritten(form) for effect in old.effects))
        return replace(old, body=_rewritten(old.body, form)) if isinstance(old, Loop) else old

    return list(map(statement, body))


def put(buffer: Buffer, value: Array | Node, *leading: Node) -> list[Effect]:
    """The effects that write (or, for a sum, add) a whole array into `buffer[*leading]`."""
    array = value if isinstance(value, Array) else arrays.scalar(value)
    over = tuple(arrays.own_axes(array.shape).values())
    return [Effect(buffer, Part((*leading, *index), node, over)) for index, node in array.cells.items()]


@dataclass(frozen=True)
class Function:
    """Array code outside the kernels: named results from a dictionary of buffers and integers."""

    name: str
    summary: str
    results: Mapping[str, Array]
    per_path: bool = False


@dataclass(frozen=True)
class Plan:
    """All that an algorithm's driver needs for one problem. `facts` holds only Python literals."""

    kernels: list[Kernel]
    functions: list[Function]
    facts: dict[str, Any]
