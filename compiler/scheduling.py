"""Orders the nodes of one block into stages, so that loops over the same axes fuse.

A stage is scalar code followed by loop nests that do not depend on each other. Every node is computed once,
in the nest of its own axes, and is stored only if another nest needs it and cannot redo it for less.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from ctlc.compiler.graph import REDUCTIONS, Axis, Buffer, Level, Node, Part, intern, walk
from ctlc.compiler.indexing import is_computed
from ctlc.compiler.program import Effect

Work = Node | Effect
_CHEAP = ("add", "sub", "mul", "neg")


@dataclass(eq=False)
class Task:
    work: Work
    nest: tuple[Axis, ...] | None  # None for work that brings its own loops
    needs: list[tuple[Task, int]] = field(default_factory=list)  # with the least number of stages between
    stage: int = 0

    @property
    def is_elementwise(self) -> bool:
        return isinstance(self.work, Node) and self.nest == self.work.axes


@dataclass
class Schedule:
    stages: list[list[Task]]
    stored: set[Node]  # elementwise nodes that are read from memory
    named: set[Node]  # nodes that need a variable


def copy(node: Node, axes: Iterable[Axis]) -> Node:
    """A value that is computed, and kept, before anything is overwritten."""
    return intern("copy", (node,), tuple(axes), axes=axes, level=Level.PATH)


def is_recomputed(node: Node) -> bool:
    """Whether a node is worked out wherever it is used: indices, tests and reads cost less than a store."""
    return node.op in ("const", "integer") or (
        bool(node.axes) and (node.kind != "real" or node.op in ("load", "gather", "real"))
    )


def linear_in(index: Node, axes: Collection[Axis]) -> bool:
    if not set(index.axes) & set(axes):
        return not is_computed(index)
    if index.op == "mul" and all(set(arg.axes) & set(axes) for arg in index.args):
        return False
    return index.op == "axis" or (index.op in ("add", "sub", "mul") and all(linear_in(a, axes) for a in index.args))


def matrix_and_vector(node: Node) -> tuple[Node, Node] | None:
    """The factors of a product of a shared matrix and a vector of each path's own."""
    if node.op != "sum" or len(node.axes) != 1 or node.args[0].op != "mul":
        return None
    matrix, vector = sorted(node.args[0].args, key=lambda factor: -len(factor.axes))
    shared = matrix.op == "load" and matrix.level < Level.PATH and len(matrix.axes) == 2
    if shared and vector.axes == (node.data,) and all(linear_in(index, matrix.axes) for index in matrix.args):
        return matrix, vector
    return None


def outer_factors(part: Part) -> tuple[Node, Node] | None:
    """The two vectors of an outer product that lands on the last two dimensions of a buffer."""
    if part.value.op != "mul" or len(part.over) != 2 or any(index.op != "axis" for index in part.indices[-2:]):
        return None
    factors = {factor.axes: factor for factor in part.value.args}
    left, right = (factors.get(index.axes) for index in part.indices[-2:]) if len(part.indices) > 1 else (None, None)
    if left and right and left is not right and not any(index.axes for index in part.indices[:-2]):
        return left, right
    return None


@dataclass(frozen=True)
class Dense:
    """Makes products of a matrix and a vector, and sums of outer products, tasks of their own."""

    sums: Collection[Buffer]
    private: Collection[Buffer]  # a row of one of these can be a factor where it lies

    def factor(self, vector: Node) -> Node:
        """The load of a row, or else the copy that holds the vector."""
        is_row = vector.op == "load" and vector.data in self.private and vector.args[-1].op == "axis"
        if is_row and not any(index.axes or is_computed(index) for index in vector.args[:-1]):
            return vector
        return copy(vector, vector.axes)


def schedule(effects: Iterable[Effect], last: Iterable[Effect], dense: Dense | None) -> Schedule:
    """Tasks for `effects` and what they read. The effects in `last` come after everything else."""
    planner = _Planner(dense)
    for effect in effects:
        planner.add(effect)
    final = [planner.add(effect) for effect in last]
    return planner.finish(final)


def _reads_in_place(task: Task, overwritten: Mapping[Buffer, list[Part]]) -> bool:
    """Whether a task may join the loops that overwrite: it reads their elements only in the turn that writes them."""
    assert isinstance(task.work, Node)
    reads = walk(task.work.args, lambda node: not is_recomputed(node))
    return all(
        part.over == task.nest
        and all(a is b or not a.axes + b.axes for a, b in zip(node.args, part.indices, strict=True))
        for node in reads
        if node.op == "load" and node.axes
        for part in overwritten.get(node.data, ())
    )


class _Planner:
    def __init__(self, dense: Dense | None) -> None:
        self._dense = dense
        self._tasks: dict[Work, Task] = {}
        self._uses: Counter[Node] = Counter()

    def add(self, root: Effect) -> Task:
        stack: list[Work] = [root]
        while stack:
            work = stack[-1]
            if work in self._tasks:
                stack.pop()
                continue
            nest, operands = self._operands(work)
            sources = list(self._sources(work, operands))
            missing = [source for source, _ in sources if source not in self._tasks]
            if missing:
                stack.extend(reversed(missing))
                continue
            task = self._tasks[work] = Task(work, nest)
            self._uses.update(operands)
            for source, gathered in sources:
                needed = self._tasks[source]
                at_hand = needed.is_elementwise and not gathered and needed.nest in ((), nest)
                task.needs.append((needed, 0 if at_hand else 1))
            task.stage = max((needed.stage + lag for needed, lag in task.needs), default=0)
        return self._tasks[root]

    def _operands(self, work: Work) -> tuple[tuple[Axis, ...] | None, list[Node]]:
        if isinstance(work, Effect):
            if self._dense and work.buffer in self._dense.sums and (factors := outer_factors(work.part)):
                return None, [*map(self._dense.factor, factors), *work.part.indices]
            return work.part.over, list(work.nodes)
        if self._dense and (factors := matrix_and_vector(work)):
            return None, [self._dense.factor(factors[1]), *factors[0].args]
        if work.op in REDUCTIONS:
            return work.args[0].axes, list(work.args)
        return (None if work.op == "scatter" else work.axes), list(work.args)

    def _sources(self, work: Work, operands: list[Node]) -> Iterator[tuple[Node, bool]]:
        """The computed nodes that a task reads, and whether it reads them at other positions than its own."""
        if isinstance(work, Node) and work.op == "gather":
            yield operands[0], True
            operands = operands[1:]
        stack, seen = operands[::-1], set()
        while stack:
            node = stack.pop()
            if not is_recomputed(node):
                yield node, False
            elif node not in seen:
                seen.add(node)
                if node.op == "gather":
                    yield node.args[0], True
                stack.extend(node.args[node.op == "gather" :])

    def _is_repeatable(self, task: Task, readers: list[tuple[Task, int]]) -> bool:
        """Whether each reader may redo it for less than a store: it is one sum or product, of one array in memory."""
        assert isinstance(task.work, Node)
        arrays = {arg for arg in task.work.args if arg.axes}
        if task.work.op not in _CHEAP or len(arrays) > 1 or any(lag for _, lag in readers):
            return False
        (array,) = arrays
        return array.op in REDUCTIONS or (array.op == "load" and not any(map(is_computed, array.args)))

    def finish(self, final: list[Task]) -> Schedule:
        tasks = list(self._tasks.values())
        end = max(task.stage for task in tasks) + 1
        for task in final:
            task.stage = end
        readers: dict[Task, list[tuple[Task, int]]] = defaultdict(list)
        overwritten: dict[Buffer, list[Part]] = defaultdict(list)
        for effect in (task.work for task in final if isinstance(task.work, Effect)):
            overwritten[effect.buffer].append(effect.part)
        for task in reversed(tasks):
            if task.is_elementwise and task.nest:  # as late as possible, to land in the loop that uses it
                task.stage = min(reader.stage - lag for reader, lag in readers[task])
                if task.stage == end and not _reads_in_place(task, overwritten):
                    task.stage -= 1
            for needed, lag in task.needs:
                readers[needed].append((task, lag))
        values = {task.work: task for task in tasks if isinstance(task.work, Node) and task.is_elementwise}
        stored = {
            node
            for node, task in values.items()
            if task.nest and any(r.stage != task.stage for r, _ in readers[task])
            if not (self._is_repeatable(task, readers[task]) and _reads_in_place(task, overwritten))
        }
        for node in walk(list(self._uses), lambda node: not is_recomputed(node)):
            self._uses.update(node.args if is_recomputed(node) else ())
        named = {node for node, count in self._uses.items() if count > 1 and node.op not in ("const", "integer")}
        named |= {node for node, task in values.items() if any(r.nest != task.nest for r, _ in readers[task])}
        stages: list[list[Task]] = [[] for _ in range(end + 1)]
        for task in sorted(tasks, key=set(final).__contains__):  # a loop reads an element before it overwrites it
            stages[task.stage].append(task)
        return Schedule(stages, stored, named)
