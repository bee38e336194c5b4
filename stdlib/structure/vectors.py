"""Many buffers as one vector, and many steps in one call, for the functions that drivers evaluate on the host."""

from __future__ import annotations

import math
from collections.abc import Iterable

from ctlc.compiler import graph
from ctlc.compiler.arrays import Array
from ctlc.compiler.graph import Buffer, Level
from ctlc.compiler.indexing import rewrite
from ctlc.compiler.operations import apply
from ctlc.compiler.problem import STEP, Draw

STEP_NUMBER = Buffer("step number", (), Level.PATH)


def size_of(buffers: Iterable[Buffer]) -> int:
    return sum(math.prod(map(int, buffer.shape)) for buffer in buffers)


def laws(draws: Iterable[Draw]) -> list[tuple[str, int]]:
    return [(draw.law, size_of([draw.buffer])) for draw in draws]


def at_own_step(array: Array) -> Array:
    """Each path reads its step from `STEP_NUMBER`, so that one call serves all steps."""
    step = apply("index", graph.load(STEP_NUMBER))
    return array.map(rewrite(array.nodes, lambda old, _: step if old is STEP else None).__getitem__)
