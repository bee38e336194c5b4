"""Sums the equations along stationary chains for as long as needed, and solves them with honest standard errors."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..endless.chains import Chains
from ..endless.mixing import NotSettled, tail_index
from ..errors import SolveError, located
from ..numerics.tall import mean_products
from ..result import sample_mean
from ..run import Run
from .equations import Equations, Window

_RELATIVE_ERROR = 4e-4  # of the fitted function, in the norm of the equations
_BUDGET = 1.5e10  # arithmetic operations: about a second
_MOST_CHAINS, _FEWEST_CHAINS = 8192, 256
# In units of the chain's memory: for its law to settle, then for the trace, and the shortest run after that.
_SETTLING, _WARMING, _SHORTEST = 2, 5, 16
_MOST_RETRIES = 2


@dataclass(frozen=True)
class Fit:
    unknowns: np.ndarray
    errors: np.ndarray  # (unknowns, k), whose product with its transpose is the mean squared error
    chains: int
    steps: int

    def relative_error(self, rank: int) -> float:
        return float(np.linalg.norm(self.errors[:rank]) / (np.linalg.norm(self.unknowns[:rank]) + 1e-300))


def checked_inverse(run: Run, matrix: np.ndarray) -> np.ndarray:
    try:
        inverse = np.linalg.inv(matrix)
    except np.linalg.LinAlgError:
        inverse = np.full_like(matrix, np.nan)
    if not np.abs(inverse).max() * np.abs(matrix).max() < 1e13:
        message = "the basis is degenerate on the states that these chains visited"
        raise SolveError(located(run.facts["basis"], message, "use fewer features, or more paths and steps"))
    return inverse


def root(covariance: np.ndarray) -> np.ndarray:
    """A matrix whose product with its transpose is the covariance."""
    values, vectors = np.linalg.eigh(covariance)
    return vectors * np.sqrt(np.maximum(values, 0))


def _solved(run: Run, windows: Sequence[Window]) -> tuple[np.ndarray, np.ndarray]:
    """The solution, and the inverse of the matrix of one chain."""
    guess, matrix = windows[-1].guess, sum(each.steps * each.matrix for each in windows)
    right = sum(each.mean + each.steps * each.matrix @ (each.guess - guess) for each in windows)
    inverse = checked_inverse(run, np.asarray(matrix))
    return guess + inverse @ right, inverse


def _centred_residuals(windows: Sequence[Window]) -> np.ndarray:
    residuals = functools.reduce(np.add, (each.residuals for each in windows))
    return residuals - np.sum([each.mean for each in windows], axis=0)[:, None]


def solution(run: Run, windows: Sequence[Window], thinned: bool = False) -> Fit:
    unknowns, inverse = _solved(run, windows)
    residuals = _centred_residuals(windows)
    count = residuals.shape[1]
    errors = inverse @ root(mean_products(residuals, residuals) / max(count - 1, 1)) * (1 if count > 1 else np.nan)
    # The error of a window's matrix, which its difference from another's shows, scales the step from its guess.
    for each, other in zip(windows, [*windows[1:], windows[0]], strict=True) if thinned else ():
        miss = each.steps * (each.matrix - other.matrix) @ (unknowns - each.guess) / np.sqrt(2)
        errors = np.column_stack([errors, inverse @ miss])
    return Fit(unknowns, errors, count, sum(each.steps for each in windows))


def _drifts(windows: Sequence[Window], unknowns: np.ndarray, thinned: bool) -> bool:
    """Whether the first window and the last disagree by more than chance."""
    first, last = windows[0], windows[-1]
    change = sample_mean(last.residuals - first.residuals * (last.steps / first.steps))
    guessed = last.matrix @ (last.guess - unknowns) - first.matrix @ (first.guess - unknowns)
    limits = 5.5 * change.stderr / last.steps + 1e-5 * np.abs(last.matrix @ unknowns).max()
    if thinned:  # the matrices' own errors are no drift
        limits += 2 * np.abs((last.matrix - first.matrix) @ (first.guess - unknowns)).max()
    return first.residuals.shape[1] >= 64 and bool((np.abs(change.mean / last.steps + guessed) > limits).any())


def fit(equations: Equations, pilot: Chains) -> Fit:
    """`pilot` is stationary. It gives the first guess, and fresh chains give the answer."""
    run, memory, guess = equations.run, equations.memory, np.zeros(equations.unknowns)
    equations.begin(pilot)
    guess = _solved(equations.run, [equations.window(pilot, 4 * memory, guess)])[0]
    affordable = _BUDGET / (equations.work() * memory * (_SETTLING + _WARMING + _SHORTEST))
    count = run.options.get("paths", int(np.clip(2 ** math.floor(math.log2(affordable)), _FEWEST_CHAINS, _MOST_CHAINS)))
    chains, needed = pilot.started(count), (_SETTLING + _WARMING) * memory
    burn_in = run.options.get("burn_in", needed)
    chains.advance(plain := max(0, burn_in - _WARMING * memory))
    equations.begin(chains)
    if burn_in > plain:
        warming = equations.window(chains, burn_in - plain, guess)
        guess = _solved(equations.run, [warming])[0] if count >= _FEWEST_CHAINS else guess
    if "length" in run.options:
        return _of_given_length(equations, chains, guess, burn_in, needed)
    early = [equations.window(chains, needed - burn_in, guess)] if burn_in < needed else []
    for _ in range(_MOST_RETRIES + 1):
        windows = _until_precise(equations, chains, guess)
        found = solution(equations.run, windows, equations.thinned)
        if not _drifts(windows, found.unknowns, equations.thinned):
            return _finished(equations, early, windows)
        early, guess, equations.memory = [], found.unknowns, 4 * equations.memory
    raise _still_drifting(chains)


def _until_precise(equations: Equations, chains: Chains, guess: np.ndarray) -> list[Window]:
    windows: list[Window] = []
    steps, most = _SHORTEST * equations.memory // 2, _BUDGET / (equations.work() * chains.count)
    while True:
        with chains.run.watch.abandoned_when(lambda: len(windows) > 1 and chains.run.watch.stopping()):
            windows.append(equations.window(chains, steps, guess))
        found = solution(equations.run, windows, equations.thinned)
        wanted = min(most, 1.2 * found.steps * (found.relative_error(equations.whitening.rank) / _RELATIVE_ERROR) ** 2)
        if len(windows) > 1 and (not wanted > 1.25 * found.steps or chains.run.watch.stopping()):
            return windows
        chains.run.tell("fitting", min(1.0, found.steps / max(wanted, 1)))
        guess, steps = found.unknowns, int(np.clip(wanted - found.steps, windows[0].steps, 3 * found.steps))


def _of_given_length(equations: Equations, chains: Chains, guess: np.ndarray, burn_in: int, needed: int) -> Fit:
    length = chains.run.options["length"]
    unsettled = min(max(0, needed - burn_in), length // 2)
    if burn_in + unsettled < _SETTLING * equations.memory:
        message = f"these chains are too short: this one takes about {needed:,} steps to forget its start"
        raise SolveError(located(chains.run.facts["horizon"], message, "raise burn_in or length, or leave them out"))
    early = [equations.window(chains, unsettled, guess)] if unsettled else []
    windows: list[Window] = []
    for steps in filter(None, ((length - unsettled) // 2, (length - unsettled + 1) // 2)):
        windows.append(equations.window(chains, steps, guess))
        guess = _solved(equations.run, windows)[0] if chains.count * steps > 4096 * equations.memory else guess
        chains.run.tell("fitting", len(windows) / 2)
    if unsettled + burn_in >= needed and _drifts(windows, guess, equations.thinned):
        raise _still_drifting(chains)
    return _finished(equations, early, windows)


def _finished(equations: Equations, early: list[Window], windows: list[Window]) -> Fit:
    """The `early` steps, which too short a burn-in leaves in, add their bias to the error."""
    found = solution(equations.run, windows, equations.thinned)
    if early:
        unknowns = _solved(equations.run, early + windows)[0]
        if np.linalg.norm(bias := unknowns - found.unknowns) > np.linalg.norm(found.errors):
            equations.warnings.append("burn_in is too short: its bias is most of the standard error of theta")
        found = Fit(unknowns, np.column_stack([found.errors, bias]), found.chains, found.steps + early[0].steps)
    if found.chains >= 256 and tail_index(np.abs(_centred_residuals(windows)).max(axis=0)) < 1.7:
        equations.warnings.append(
            "a few rare states dominate the fit, so the standard error of theta is rough; "
            "use features that grow more slowly"
        )
    return found


def _still_drifting(chains: Chains) -> NotSettled:
    message = f"the chain is not ergodic, or mixes too slowly: after {chains.age:,} steps, the fit still drifts"
    return NotSettled(located(chains.run.facts["horizon"], message, "set a much longer burn_in"))
