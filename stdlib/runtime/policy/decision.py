"""A policy's generated code, and all that it reads."""

from __future__ import annotations

import functools
import itertools
import math
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..device import Shape, Signature, sized
from ..inspection import require_fit
from ..model import Values
from ..storage.optional_code import native_or_none

STATES, ACTIONS = "all states", "decided actions"
Arguments = tuple[Values, dict[str, int]]  # a kernel's inputs and its integers


@dataclass(frozen=True, eq=False)
class Decision:
    """A kernel from `STATES` to `ACTIONS`, as `compiler/decision_code.py` prints it."""

    on_arrays: Callable[..., None]
    loops: Callable[[], Callable[..., bool]]  # imports numba
    private: list[Shape]  # the arrays that the loops work in
    signature: Signature

    @property
    def count(self) -> int:
        """Of the actions."""
        return int(self.signature.outputs[ACTIONS][0])

    @functools.cached_property
    def compiled(self) -> Callable[..., bool] | None:
        return native_or_none(self.loops, ["float64"] * 4 + ["int64"], 3, Path(__file__).parent, brief=True)


class Coefficients:
    """What a decision reads at each step, or at all steps if it has one entry. Equal arrays are held once."""

    def __init__(self, decision: Decision, steps: Iterable[Arguments], last_step: int) -> None:
        self.arrays: Values = {}
        self.steps: list[tuple[dict[str, str], dict[str, int]]] = []  # each input's key in `arrays`, and the integers
        signature, known = decision.signature, dict[tuple[Any, ...], str]()
        for number, (inputs, sizes) in enumerate(listed := list(steps)):
            states = {STATES: np.zeros((*sized(signature.shapes.get(STATES, ()), {}), 1))}
            for step in (0, last_step) if len(listed) == 1 else (number,):
                require_fit(signature, inputs | states, sizes | {"step": step})
            keys = {}
            for name in signature.inputs:
                array = np.asarray(inputs[name], float)
                keys[name] = known.setdefault((name, array.shape, array.tobytes()), f"{name} {number or ''}".strip())
                self.arrays.setdefault(keys[name], array)
            wanted = [name for name in (*signature.integers, "seed", "sweep") if name != "step"]
            self.steps.append((keys, {name: int(sizes.get(name, 0)) for name in wanted}))

    def at(self, step: int, arrays: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, int]]:
        """`arrays` stands for `self.arrays`."""
        keys, sizes = self.steps[min(step, len(self.steps) - 1)]
        return {name: arrays[key] for name, key in keys.items()}, sizes | {"step": step}


class _Work(threading.local):
    """One thread's arrays, and the loops' arguments for each row of places."""

    def __init__(self, numbers: np.ndarray, rows: list[np.ndarray], size: int, count: int, work: int) -> None:
        self.states, self.actions, self._work = np.zeros(size), np.zeros(count), np.zeros(work)
        self._held = numbers, rows
        arrays = [id(each) for each in (self.states, self.actions, self._work, numbers)]
        moves = [0, 0, 0, 0, 0, 1, 0, 0]  # the number of the call is the step
        self.blocks = [np.array([*arrays, id(row), 0, size, count, *moves], np.uint64).tobytes() for row in rows]


def on_one_state(
    decision: Decision, coefficients: Coefficients, size: int
) -> Callable[[int, np.ndarray], np.ndarray | None]:
    """A function of the step and the state, which gives None where the back end's kernel has to answer."""
    if (loops := decision.compiled) is None:
        return lambda step, state: None
    signature, arrays = decision.signature, coefficients.arrays
    numbers = np.concatenate([np.zeros(0), *(array.reshape(-1) for array in arrays.values())])
    starts = dict(zip(arrays, itertools.accumulate((each.size for each in arrays.values()), initial=0), strict=False))
    rows, most = [], 0
    for keys, sizes in coefficients.steps:
        *private, end = itertools.accumulate((math.prod(sized(shape, sizes)) for shape in decision.private), initial=0)
        integers = [sizes.get(name, 0) for name in signature.integers]
        rows.append(np.array([*integers, *(starts[keys[name]] for name in signature.inputs), *private], np.int64))
        most = max(most, end)
    own, each_step = _Work(numbers, rows, size, decision.count, most), len(rows) > 1

    def answer(step: int, state: np.ndarray) -> np.ndarray | None:
        own.states[:] = state
        return own.actions.copy() if loops(own.blocks[step if each_step else 0], step) else None

    return answer
