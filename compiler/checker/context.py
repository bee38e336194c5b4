"""What checking collects beside the values themselves: params, requirements, origins, and the work done."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from ctlc.compiler import arrays, indexing
from ctlc.compiler.array_code import evaluate
from ctlc.compiler.arrays import Array, Shape
from ctlc.compiler.checker import shapes
from ctlc.compiler.checker.clock import Clock
from ctlc.compiler.checker.limits import Budget
from ctlc.compiler.graph import Axis, Buffer, Level, Node, buffers_read, const, ordered, walk
from ctlc.compiler.problem import PARTICLE, STEP, Average, Distance, Draw, Param, Requirement
from ctlc.dsl.errors import Span

Source = Callable[[Literal["normal", "uniform"], Shape], Array]  # gives fresh standard draws
Polynomial = tuple[int, Array, int]  # its place in a vector, its variables and its degree


@dataclass(frozen=True)
class Guard:
    """The test that an index is in range, where the compiler could not prove it."""

    valid: Node
    message: str
    span: Span


def outer_axes(array: Array) -> tuple[Axis, ...]:
    """The axes that an array has from any comprehension or `avg` around it."""
    return ordered({axis for node in array.nodes for axis in node.axes} - set(arrays.own_axes(array.shape).values()))


def is_closed(array: Array) -> bool:
    return not outer_axes(array)


def is_per_particle(array: Array) -> bool:
    return any(axis.name == PARTICLE.name for node in array.nodes for axis in node.axes)


def is_fixed(array: Array) -> bool:
    """Whether an array follows from the params alone."""
    return all(node.level <= Level.FIXED for node in array.nodes) and is_closed(array)


def _loaded(nodes: Iterable[Node]) -> list[Buffer]:
    return list(dict.fromkeys(node.data for node in nodes if node.op == "load"))


class Context:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.owner = "spec"  # the statement being checked, after which hidden buffers are named
        self.clock, self.budget = Clock(), Budget()
        self.files: list[Path] = []
        self.tables: dict[str, np.ndarray] = {}  # what each call of csv or npy gave
        self.is_stored = False  # with a result: those calls find their tables already there
        self.headed_files: set[Path] = set()  # CSV files from which a column is read by its heading
        self.doubtful_headings: dict[Path, tuple[Span, Shape, str]] = {}  # the call, what it gave, and the doubt
        self.requirements: dict[Node, Requirement] = {}  # by what must hold
        self.labels: dict[Node, str] = {}
        self.origins: dict[Node, Span] = {}
        self.guards: dict[Node, Guard] = {}  # by the node that is NaN where the index is out of range
        self.roles: dict[Buffer, tuple[str, str]] = {}  # the kind and name of the declaration behind a buffer
        self.expectations: list[Average] = []
        self.action_averages: list[Average] = []
        self.distances: list[Distance] = []
        self.stands_for: dict[Buffer, list[Node]] = {}  # what the buffer of each of those three is computed from
        self.polynomials: dict[Array, list[Polynomial]] = {}  # within a vector
        self._params: list[Param] = []
        self._used: list[Node] = []
        self._counted: set[Node] = set()
        self._data: dict[Buffer, np.ndarray] = {}
        self._remembered: dict[Hashable, Array] = {}
        self._hidden_names: Counter[str] = Counter()

    def hidden(self, kind: str, shape: Shape, level: Level) -> Buffer:
        """A buffer of the compiler's own. Its name survives edits to other statements."""
        stem = f"{self.owner} {kind}"
        self._hidden_names[stem] += 1
        count = self._hidden_names[stem]
        return Buffer(stem if count == 1 else f"{stem} {count}", shape, level)

    def source(self, role: tuple[str, str], draws: list[Draw]) -> Source:
        """Fresh standard draws, which are added to `draws`."""

        def draw(law: Literal["normal", "uniform"], shape: Shape) -> Array:
            buffer = self.hidden(law, shape, Level.PATH)
            self.roles[buffer] = role
            draws.append(Draw(buffer, law))
            return arrays.read(buffer)

        return draw

    def polynomials_within(self, parts: Iterable[Array]) -> list[Polynomial]:
        """The polynomial families in the vector that joins some arrays."""
        found, offset = [], 0
        for part in parts:
            found += [(offset + start, x, degree) for start, x, degree in self.polynomials.get(part, ())]
            offset += part.size
        return found

    def reach(self, roots: Iterable[Node]) -> list[Node]:
        """Every node under `roots`, and under the averages and distances that they read."""
        found: dict[Node, None] = {}
        pending = list(roots)
        while pending:
            fresh = [node for node in walk(pending, found.__contains__) if node not in found]
            found |= dict.fromkeys(fresh)
            pending = [inner for buffer in _loaded(fresh) for inner in self.stands_for.get(buffer, ())]
        return list(found)

    def dependencies(self, value: Array) -> list[tuple[str, str]]:
        """The kind and name of everything that can change a value."""
        found = [
            ("time", "t") if node is STEP else self.roles[node.data]
            for node in self.reach(value.nodes)
            if node is STEP or (node.op == "load" and node.data in self.roles)
        ]
        return list(dict.fromkeys(found))

    def add_param(self, param: Param) -> Array:
        value = arrays.read(param.buffer)
        self.budget.keep(value.size, param.span)
        self._params.append(param)
        return value

    def once(self, key: Hashable, make: Callable[[], Array]) -> Array:
        if key not in self._remembered:
            self._remembered[key] = make()
        return self._remembered[key]

    def data(self, values: np.ndarray, span: Span) -> Array:
        """Numbers that the compiler knows but keeps out of the graph."""
        buffer = self.hidden("data", values.shape, Level.FIXED)
        self._data[buffer] = values
        return self.add_param(Param(buffer, values, span))

    def numbers(self, values: np.ndarray, span: Span) -> Array:
        """Known numbers: in the graph if they are few or all zero, and as data if not."""
        if not arrays.own_axes(values.shape):
            return arrays.build(values.shape, lambda *index: const(values[tuple(each.data for each in index)]))
        if not values.any():
            return arrays.broadcast(arrays.scalar(0), values.shape)
        return self.once((span, values.shape, values.tobytes()), lambda: self.data(values, span))

    def is_known(self, array: Array) -> bool:
        """Whether an array follows from consts, data and the variables of loops."""
        is_fixed = all(node.level <= Level.FIXED for node in array.nodes)
        return is_fixed and all(buffer in self._data for buffer in buffers_read(array.nodes))

    def constant(self, array: Array) -> np.ndarray | None:
        """The value of an array, if the compiler knows it."""
        if not (self.is_known(array) and is_closed(array)):
            return None
        nodes = walk(array.nodes)
        self.budget.evaluate(nodes)
        return evaluate(array, {buffer: self._data[buffer] for buffer in _loaded(nodes)})

    def require(self, holds: Array, message: str, span: Span, hint: str = "change the value") -> None:
        """Demands that every element be 1: now if it is known, and before each run if params and time decide it."""
        for node in dict.fromkeys(holds.nodes):
            if any(buffer.level > Level.FIXED for buffer in buffers_read([node])):
                continue
            for axis in node.axes:
                node = indexing.reduce("least", node, axis)
            known = self.constant(arrays.scalar(node))
            if known is not None and not known:
                raise span.error(message, hint)
            if known is None:
                self.require_of_runs(Requirement(node, message, span))

    def require_of_runs(self, requirement: Requirement) -> None:
        self.requirements.setdefault(requirement.holds, requirement)
        self.use([requirement.holds, *requirement.figures])

    def require_that(self, test: Callable[..., Node], values: Iterable[Array], message: str, span: Span) -> None:
        """Demands that an elementwise test of some arrays hold."""
        self.require(shapes.combine(span, lambda *nodes: shapes.as_number(test(*nodes)), *values), message, span)

    def use(self, nodes: Iterable[Node]) -> None:
        """Keeps the hidden params, averages and distances that these nodes read."""
        self._used += nodes

    def used_buffers(self) -> set[Buffer]:
        return set(_loaded(self.reach(self._used)))

    def needed_params(self) -> list[Param]:
        """The declared params and the hidden ones in use, each after those that it reads."""
        needed = self.used_buffers() | {param.buffer for param in self._params if param.settable}
        kept = []
        for param in reversed(self._params):
            if param.buffer in needed:
                kept.append(param)
                needed.update(buffers_read(param.value.nodes) if isinstance(param.value, Array) else ())
        return kept[::-1]

    def note_origin(self, array: Array, span: Span) -> None:
        """Notes where the nodes of an array were made, and counts those that are new against the budget."""
        fresh = [node for node in walk(array.nodes, self._counted.__contains__) if node not in self._counted]
        self._counted.update(fresh)
        self.budget.add(fresh, span)
        for node in fresh:
            if node.args and (node.op != "load" or any(arg.args for arg in node.args)):
                self.origins.setdefault(node, span)

    def substitute(self, array: Array, values: Mapping[Buffer, Array]) -> Array:
        """`array` with buffers replaced."""
        return self.rewritten(array, arrays.substitution(array.nodes, values))

    def rewritten(self, array: Array, forms: Mapping[Node, Node]) -> Array:
        """`array` in the new forms of its nodes, which inherit the origins and labels of the old."""
        for old, new in forms.items():
            if new.args and old in self.origins:
                self.origins.setdefault(new, self.origins[old])
            if new.args and old in self.labels:
                self.labels.setdefault(new, self.labels[old])
        return array.map(forms.__getitem__)
