"""The loop tree: a kernel as scalar statements in nested loops, which a back end only has to print.

Expressions are nodes without axes: operations, `const`, `integer` (a loop counter or a size), `local`
(a variable, named by `data`) and `load` with one row-major index.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ctlc.compiler.graph import Buffer, Node
from ctlc.compiler.naming import Names
from ctlc.compiler.program import Kernel


@dataclass(frozen=True)
class Assign:
    variable: Node  # a `local`
    value: Node
    declares: bool = True


@dataclass(frozen=True)
class Store:
    """Writes an element of private memory or of an output, or adds the sum over paths into a sum."""

    buffer: Buffer
    index: Node
    value: Node


@dataclass(frozen=True)
class For:
    counter: Node  # an `integer`
    count: Node
    body: list[Instruction]
    backwards: bool = False


@dataclass(frozen=True)
class Fill:
    """Puts the 4 * `blocks` random numbers from `first_block` on into a private buffer, if `unless` is 0."""

    buffer: Buffer
    law: str
    stream: int
    first_block: Node
    blocks: int
    unless: Node


@dataclass(frozen=True)
class Strided:
    """The elements of a buffer at start + i * strides[0] + j * strides[1] + ..."""

    buffer: Buffer
    start: Node
    strides: tuple[Node, ...]


@dataclass(frozen=True)
class MatVec:
    """result[i] = sum over j of matrix[i, j] * vector[j], for a shared matrix and contiguous private vectors."""

    result: Strided
    matrix: Strided
    vector: Strided
    rows: Node
    columns: Node


@dataclass(frozen=True)
class OuterSum:
    """result[i, j] += sum over paths of left[i] * right[j]. All three are contiguous along their last index."""

    result: Strided
    left: Strided
    right: Strided
    rows: Node
    columns: Node


Instruction = Assign | Store | For | Fill | MatVec | OuterSum


@dataclass(frozen=True)
class LoopTree:
    kernel: Kernel
    body: list[Instruction]
    private: list[Buffer]  # memory of one path; short locals are variables instead
    names: Names  # holds every variable's name; buffers and integers get theirs by `names.of`

    def instructions(self) -> Iterator[Instruction]:
        stack = self.body[::-1]
        while stack:
            yield (instruction := stack.pop())
            if isinstance(instruction, For):
                stack.extend(reversed(instruction.body))
