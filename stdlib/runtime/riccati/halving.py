"""The exact value when each feedback serves two steps of half the length."""

from __future__ import annotations

import contextvars
import functools
import os
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from ..finite.step_bias import halved
from ..run import Run
from . import sweeps
from .matrices import Matrices
from .recursions import Feedback

_WORK_OF_A_PIECE = 1.5e7  # steps times states cubed: about a millisecond, which is worth handing to a thread


def _piece_length(run: Run) -> int:
    return 1 + int(_WORK_OF_A_PIECE / (1 + run.facts["state count"]) ** 3)


def is_helped(run: Run) -> bool:
    """Whether a second thread does this work, so that BLAS had better leave it a core."""
    facts = run.facts
    heavy = facts["finite"] and facts["halves"] and run.steps > 2 * _piece_length(run)
    compiled = 1 + facts["state count"] + facts["action count"] <= sweeps.WIDEST_COMPILED
    return heavy and compiled and os.environ.get("NUMBA_NUM_THREADS") != "1"


class Halving:
    """It takes longer than finding the feedback, so for many states another thread follows a piece behind that."""

    def __init__(self, matrices: Matrices, feedback: Feedback, terminal: np.ndarray) -> None:
        self._fine, self._feedback, self._form = matrices.retimed(halved(matrices.run)), feedback, terminal
        self._pending: Future[np.ndarray] | None = None
        self._helper = ThreadPoolExecutor(1) if is_helped(matrices.run) else None

    def __enter__(self) -> Halving:
        return self

    def __exit__(self, *_: object) -> None:
        if self._helper:
            self._helper.shutdown()

    def pieces(self, steps: range) -> list[range]:
        """In which to find the feedback of a block. Steps that differ come in short blocks as it is."""
        length = len(steps) if self._fine.run.facts["varies"] else _piece_length(self._fine.run)
        return [steps[first : first + length] for first in range(0, len(steps), length)]

    def follow(self, steps: range) -> None:
        """Goes back over the steps whose feedback has just been found."""
        halves = range(2 * steps.start, 2 * steps.stop)
        evaluate = functools.partial(sweeps.evaluate, self._fine.stages(halves), self._feedback, self.form(), halves, 2)
        if self._helper:  # numpy keeps its handling of overflow in the context
            self._pending = self._helper.submit(contextvars.copy_context().run, evaluate)
        else:
            self._form = evaluate()

    def form(self) -> np.ndarray:
        return self._pending.result() if self._pending else self._form
