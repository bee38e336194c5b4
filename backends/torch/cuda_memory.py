"""Chooses a kernel's schedule on a GPU, and where each of its arrays lives."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

from ctlc.compiler.graph import Buffer
from ctlc.compiler.loops import LoopTree, MatVec, OuterSum
from ctlc.compiler.lowering import lower
from ctlc.compiler.program import Kernel

_LARGEST_SMALL_MATRIX = 256  # entries: up to here a thread is better off on its own than waiting for its block
_MOST_LOCAL, _MOST_OWN_SUMS = 128, 128  # numbers a thread, which has 255 registers


@dataclass(frozen=True)
class Placement:
    tree: LoopTree
    local: list[Buffer]  # arrays of a thread: registers, where their loops unroll
    scratch: list[Buffer]  # in device memory, with paths along the last dimension
    own_sums: list[Buffer]  # each thread adds up its own terms, and the block adds the threads' at the end


def place(kernel: Kernel) -> Placement:
    tree = lower(kernel, (), dense=True, words_ahead=1)
    dense = [each for each in tree.instructions() if isinstance(each, MatVec | OuterSum)]
    if dense and all(map(_is_small, dense)):
        tree, dense = lower(kernel, (), dense=False, words_ahead=1), []
    of_the_block = {each.result.buffer for each in dense}
    for each in dense:
        of_the_block |= {each.vector.buffer} if isinstance(each, MatVec) else {each.left.buffer, each.right.buffer}
    local = _smallest((buffer for buffer in tree.private if buffer not in of_the_block), _MOST_LOCAL)
    # Fixed sizes go first: the compiler can then see that those arrays do not overlap.
    scratch = sorted((buffer for buffer in tree.private if buffer not in local), key=lambda b: size(b) == math.inf)
    own_sums = _smallest((buffer for buffer in kernel.sums if buffer not in of_the_block), _MOST_OWN_SUMS)
    return Placement(tree, local, scratch, own_sums)


def size(buffer: Buffer) -> float:
    """The number of elements, or infinity if only the run knows it."""
    fixed = [each for each in buffer.shape if isinstance(each, int)]
    return math.prod(fixed) if len(fixed) == len(buffer.shape) else math.inf


def _is_small(product: MatVec | OuterSum) -> bool:
    rows, columns = product.rows, product.columns
    return rows.op == columns.op == "const" and rows.data * columns.data <= _LARGEST_SMALL_MATRIX


def _smallest(buffers: Iterable[Buffer], room: float) -> list[Buffer]:
    chosen = []
    for buffer in sorted(buffers, key=size):
        if 0 < size(buffer) <= room:
            chosen.append(buffer)
            room -= size(buffer)
    return chosen
