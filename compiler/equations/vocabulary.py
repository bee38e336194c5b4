"""The parts of a derivation, and the names that it gives to things."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array
from ctlc.compiler.graph import Axis, Buffer, Level, Node
from ctlc.compiler.problem import DT, PARTICLE, Problem


@dataclass
class Section:
    """`note` is prose, with names between backticks. A formula is the value of a buffer."""

    title: str
    note: str = ""
    formulas: dict[Buffer, Array] = field(default_factory=dict)


@dataclass(frozen=True)
class Claim:
    """That `derivative` is the derivative of `functions` by `variables` while `fixed` stand still.

    With several functions or variables it is their Jacobian, plus the identity if the functions are `increments`.
    With no variable it is the flat derivative, by the law of the particles.
    """

    derivative: Buffer
    functions: tuple[Buffer, ...]
    variables: tuple[Buffer, ...]
    fixed: tuple[Buffer, ...] = ()
    jacobian: bool = False
    increments: bool = False


def is_particle(axis: Axis) -> bool:
    return axis.name == PARTICLE.name


def is_weight(buffer: Buffer) -> bool:
    return buffer.shape[:1] == (PARTICLE.size,)


def whole(buffer: Buffer) -> Array:
    """A buffer as an array; of a weight, that of one particle."""
    return arrays.read(buffer, *([graph.position(PARTICLE)] if is_weight(buffer) else []))


def call(function: str, *operands: Node) -> Node:
    """A node that is only printed, such as E(...). It is neither rewritten nor differentiated."""
    return graph.intern("call", operands, function, level=Level.PATH)


class Vocabulary:
    """A declared name stays as it is. Any other gets a prime for as long as it is taken."""

    def __init__(self, problem: Problem) -> None:
        groups = (problem.params, problem.states, problem.controls, problem.learned, problem.weights)
        declared = [each.buffer for group in groups for each in group] + [each.buffer for each in problem.unknowns]
        self._names = {DT: "dt"} | {buffer: buffer.name for buffer in declared if " " not in buffer.name}
        self._taken = {"t", *self._names.values()}
        self._lets = set(problem.labels.values())

    def fresh(self, name: str, is_let: bool = False) -> str:
        while not self.is_free(name, is_let):
            name += "′"
        self._taken.add(name)
        return name

    def is_free(self, name: str, is_let: bool = False) -> bool:
        return name not in self._taken and (is_let or name not in self._lets)

    def new(self, name: str, shape: Iterable[int | str] = (), is_let: bool = False) -> Buffer:
        name = self.fresh(name, is_let)
        buffer = Buffer(f"shown {name}", tuple(shape), Level.PATH)
        self._names[buffer] = name
        return buffer

    def rename(self, buffer: Buffer, name: str) -> None:
        if buffer not in self._names:
            self._names[buffer] = self.fresh(name)

    def __getitem__(self, buffer: Buffer) -> str:
        self.rename(buffer, re.sub(r"\W+", "_", buffer.name).strip("_"))
        return self._names[buffer]

    def listed(self, buffers: Iterable[Buffer]) -> str:
        return ", ".join(f"`{self[buffer]}`" for buffer in buffers)
