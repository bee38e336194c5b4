"""Samples states on growing shells around the bottom of V, and hunts on each for the largest H(V) and the least V."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ctlc.drift.candidate import Candidate

RADII = 2.0 ** np.arange(-4, 13)  # in units over which V rises by 1
_DIRECTIONS, _ROUNDS, _TRIALS = 48, 40, 12
_LINE = 2.0 ** np.arange(-40, 41)


@dataclass(frozen=True)
class Samples:
    states: np.ndarray  # (states, points)
    values: np.ndarray  # V
    generated: np.ndarray  # H(V)
    shells: np.ndarray  # the index of each point's radius, or -1 where a bound has pulled it off its shell


def sample(candidate: Candidate) -> Samples:
    centre, units = _bottom(candidate)
    size, random = candidate.size, np.random.default_rng(0)

    def place(directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The states for directions of shape (states, shells, n), and which of them lie on their shells."""
        offsets = directions / np.linalg.norm(directions, axis=0) * RADII[:, None]
        states = candidate.bounded(centre + units * offsets.reshape(size, -1))
        return states, np.linalg.norm((states - centre) / units, axis=0).reshape(len(RADII), -1) > RADII[:, None] / 2

    def hunt(height: Callable[[np.ndarray], np.ndarray], trials: np.ndarray) -> np.ndarray:
        """The best direction on each shell. The places that fail can be thin, such as a line with no damping."""
        rounds = _ROUNDS if size > 1 else 0
        for n in range(rounds + 1):
            states, on_shell = place(trials)
            heights = np.where(on_shell, np.nan_to_num(height(states), nan=np.inf).reshape(len(RADII), -1), -np.inf)
            best = trials[:, range(len(RADII)), heights.argmax(axis=1), None]
            best = best / np.linalg.norm(best, axis=0)
            steps = random.standard_normal((size, len(RADII), _TRIALS)) * np.geomspace(3, 0.1, _TRIALS) * 0.78**n
            trials = np.concatenate([best, np.roll(best, 1, axis=1), np.roll(best, -1, axis=1), best + steps], axis=2)
        return best

    spread = np.hstack([np.eye(size), -np.eye(size), random.standard_normal((size, _DIRECTIONS * (size > 1)))])
    first = np.repeat(spread[:, None], len(RADII), axis=1)
    worst = [hunt(candidate.generator, first), hunt(lambda states: -candidate.value(states), first)]
    states, on_shell = place(np.concatenate([first, *worst], axis=2))
    shells = np.where(on_shell, np.arange(len(RADII))[:, None], -1).ravel()
    states = np.hstack([centre, states])
    return Samples(states, candidate.value(states), candidate.generator(states), np.append(-1, shells))


def _bottom(candidate: Candidate) -> tuple[np.ndarray, np.ndarray]:
    """Near where V is least, and along each state the distance over which it rises by 1 from there."""
    centre, units = candidate.start.copy(), np.ones((candidate.size, 1))

    def along(row: int) -> tuple[np.ndarray, np.ndarray]:
        line = np.repeat(centre, 2 * len(_LINE) + 1, axis=1)
        line[row] += np.concatenate([[0], _LINE, -_LINE])
        line = candidate.bounded(line)
        return line, np.nan_to_num(candidate.value(line), nan=np.inf)

    for row in [*range(candidate.size)] * 16:
        line, values = along(row)
        if abs(line[row, values.argmin()] - centre[row, 0]) < _LINE[-2]:  # else V falls without end
            centre = line[:, [values.argmin()]]
    for row in range(candidate.size):
        line, values = along(row)
        risen = (values >= values[0] + 1) & (line[row] != centre[row])
        units[row] = np.abs(line[row, risen] - centre[row]).min() if risen.any() else 1
    return centre, units
