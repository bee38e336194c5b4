"""The recursion once more, for a cost that is far less at its best than at the start, as under a stiff penalty.

About one centre, such a value is a small difference of huge terms. Here each step is centred on the mean path, and
its value is that of the closed loop, a sum with no difference in it.
"""

from __future__ import annotations

import contextlib
import math
from dataclasses import replace

import numpy as np

from ..errors import SolveError, located
from .matrices import Matrices
from .recursions import Feedback, Unbounded, closed, hamiltonian, improve

_MOST_PASSES = 4
_NUDGE = 1e-12  # of the terminal cost, so that each pass rounds in another way
_AGREEMENT, _NEXT_TO_NOTHING = 1e-6, 1e-26  # shares of the value, and of its largest term


def refined(matrices: Matrices, feedback: Feedback, largest: float) -> tuple[np.ndarray, np.ndarray]:
    """Mends `feedback`, and returns its value with entropy and without. `largest` is the size of the huge terms."""
    before = math.nan
    with contextlib.suppress(Unbounded):
        for done in range(_MOST_PASSES):
            best, plain = _recursion(matrices, feedback, 1 + done * _NUDGE)
            value = float(np.vdot(best, matrices.initial_moments))
            if abs(value - before) <= _AGREEMENT * abs(value) + _NEXT_TO_NOTHING * largest:
                return best, plain
            before = value
    message = "the weights of the costs are so far apart that rounding hides the smaller ones"
    raise SolveError(located(matrices.run.facts["costs"][-1], message, "lower the largest weight"))


def _recursion(matrices: Matrices, feedback: Feedback, weight: float) -> tuple[np.ndarray, np.ndarray]:
    run, path = matrices.run, _mean_path(matrices, feedback)
    best = plain = weight * matrices.about(path[-1]).terminal()
    for step in reversed(range(run.steps)):
        stage = matrices.about(path[step]).stage(step)
        move = stage.move.copy()
        move[1:, 0] += path[step] - path[step + 1]
        law = improve(stage := replace(stage, move=move), best)[1]
        best = hamiltonian(closed(stage.priced, Feedback(law.gain, 0 * law.covariance)), best)[0]
        if stage.heat:
            best[0, 0] -= stage.heat / 2 * np.linalg.slogdet(2 * np.pi * law.covariance)[1]
        plain = hamiltonian(closed(stage, law), plain)[0] if stage.heat else best
        feedback.gain[step], feedback.covariance[step] = law.gain, law.covariance
        feedback.gain[step, :, 0] += law.gain[:, 1:] @ (matrices.centre - path[step])
        run.watch.check()
    return best, plain


def _mean_path(matrices: Matrices, feedback: Feedback) -> np.ndarray:
    points = [matrices.initial_moments[0]]
    for steps in matrices.blocks():
        for move in closed(matrices.stages(steps), feedback[steps.start : steps.stop]).move:
            points.append(move @ points[-1])
    return matrices.centre + np.array(points)[:, 1:]
