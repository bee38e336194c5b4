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

from .. import numpy_kernels
from ..device import Shape, Signature, sized
from ..inspection import require_fit
from ..model import Values
from ..numpy_ops import Tensor
from ..run import Run
from ..storage.optional_code import argument_block, can_compile

STATES, ACTIONS = "all states", "decided actions"
Arguments = tuple[Values, dict[str, int]]  # a kernel's inputs and its integers
_LINE = 8  # numbers in a cache line. A vector that straddles two is slower to load.
_CHUNK = 64  # states that array code takes at once


@dataclass(frozen=True, eq=False)
class Decision:
    """A kernel from `STATES` to `ACTIONS`, as `compiler/decision_code.py` prints it."""

    on_arrays: Callable[..., None]
    loops: str
    private: list[Shape]  # the arrays that the loops work in
    signature: Signature

    @property
    def count(self) -> int:
        """Of the actions."""
        return int(self.signature.outputs[ACTIONS][0])

    @functools.cached_property
    def compiled(self) -> Callable[..., bool] | None:
        if not can_compile():
            return None
        from ..storage.machine_code import brief_native
        from .translation import translated

        arrays = ["float64"] * 4 + ["int64"]
        return brief_native(self.on_arrays, lambda: translated(self.loops, arrays), arrays, 3, Path(__file__).parent)


class Coefficients:
    """What a decision reads at each step, or at all steps if it has one entry. Equal arrays are held once."""

    def __init__(self, run: Run, name: str, steps: Iterable[Arguments], last_step: int) -> None:
        self._run, self._name, self.arrays = run, name, dict[str, np.ndarray]()
        self.steps: list[tuple[dict[str, str], dict[str, int]]] = []  # each input's key in `arrays`, and the integers
        signature, known = self.decision.signature, dict[tuple[Any, ...], str]()
        fixed = run.fixed_inputs(name, "float64")
        shared = {key: run.device.to_numpy(fixed[key]) for key in signature.inputs if key in fixed}
        for number, (inputs, sizes) in enumerate(listed := [(shared | own, sizes) for own, sizes in steps]):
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

    @property
    def decision(self) -> Decision:
        """It is not held, since it cannot be pickled."""
        assert self._run.solver
        return self._run.solver.decision(self._run.algorithm, self._name)

    def on_arrays(self, xp: Any, arrays: Mapping[str, Any], step: int, states: Tensor) -> Tensor:
        """(p, n) from (d, n), by the operations `xp`. `arrays` stands for `self.arrays`."""
        keys, sizes = self.steps[min(step, len(self.steps) - 1)]
        inputs = {name: arrays[key] for name, key in keys.items()} | {STATES: states}
        paths = numpy_kernels.Chunk(np.zeros(states.shape[1], int), sizes["seed"], sizes["sweep"], xp.real)
        found = xp.zeros((self.decision.count, paths.count))
        self.decision.on_arrays(xp, inputs, {ACTIONS: found}, sizes | {"step": step}, paths)
        return found


class _Laid:
    """Coefficients as the loops read them: all `numbers`, and for each step a row of places."""

    def __init__(self, coefficients: Coefficients) -> None:
        decision, self.loops = coefficients.decision, coefficients.decision.compiled
        ends = list(itertools.accumulate((_whole_lines(each.size) for each in coefficients.arrays.values()), initial=0))
        self.numbers, starts = _aligned(ends[-1]), dict(zip(coefficients.arrays, ends, strict=False))
        for key, array in coefficients.arrays.items():
            self.numbers[starts[key] :][: array.size] = array.reshape(-1)
        self.rows, self.work = list[np.ndarray](), 0
        for keys, sizes in coefficients.steps:
            lengths = (_whole_lines(math.prod(sized(shape, sizes))) for shape in decision.private)
            *private, end = itertools.accumulate(lengths, initial=0)
            integers = [sizes.get(name, 0) for name in decision.signature.integers]
            inputs = [starts[keys[name]] for name in decision.signature.inputs]
            self.rows.append(np.array([*integers, *inputs, *private], np.int64))
            self.work = max(self.work, end)


def _whole_lines(count: int) -> int:
    return -(-count // _LINE) * _LINE


def _aligned(count: int) -> np.ndarray:
    spare = np.zeros(count + _LINE)
    return spare[-spare.ctypes.data // spare.itemsize % _LINE :][:count]


class _Work(threading.local):
    """One thread's arrays, and for each step the loops of each attempt with their arguments."""

    def __init__(self, attempts: list[_Laid], size: int, count: int) -> None:
        self.states, self.actions = np.zeros(size), np.zeros(count)
        self._held = attempts, (work := _aligned(max(each.work for each in attempts)))
        moves = [0, 0, 0, 0, 0, 1]  # the number of the call is the step

        def call(each: _Laid, row: np.ndarray) -> tuple[Any, bytes]:
            return each.loops, argument_block(
                [self.states, self.actions, work, each.numbers, row], [0, size, count], moves
            )

        self.calls = [[call(each, each.rows[n]) for each in attempts] for n in range(len(attempts[0].rows))]


def on_one_state(attempts: list[Coefficients], size: int) -> Callable[[int, np.ndarray], np.ndarray | None]:
    """A function of the step and the state, which gives None where the back end's kernel has to answer."""
    if attempts[0].decision.compiled is None:
        return lambda step, state: None
    own, each_step = _Work(list(map(_Laid, attempts)), size, attempts[0].decision.count), len(attempts[0].steps) > 1

    def answer(step: int, state: np.ndarray) -> np.ndarray | None:
        own.states[:] = state
        for loops, block in own.calls[step if each_step else 0]:
            if loops(block, step):
                return own.actions.copy()
        return None

    return answer


def on_many_states(attempts: list[Coefficients], size: int) -> Callable[[int, np.ndarray], np.ndarray]:
    """A function of the step and (d, n) states, which gives (p, n) actions, with NaN where all attempts fail."""
    decision, one = attempts[0].decision, on_one_state(attempts, size)

    @np.errstate(all="ignore")
    def answer(step: int, states: np.ndarray) -> np.ndarray:
        found = np.full((decision.count, states.shape[1]), np.nan)
        if decision.compiled:
            for n, state in enumerate(states.T):
                found[:, n] = one(step, state)  # numpy stores None as NaN
            return found
        for each in attempts:
            left = np.flatnonzero(np.isnan(found[0]))
            for part in (left[start : start + _CHUNK] for start in range(0, len(left), _CHUNK)):
                found[:, part] = each.on_arrays(numpy_kernels, each.arrays, step, states[:, part])
        return found

    return answer
