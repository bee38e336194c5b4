"""Tests eigenfunctions by simulation: the mean of a true one decays at its eigenvalue, whatever the basis."""

from __future__ import annotations

import numpy as np

from ..endless.chains import Chains
from ..endless.time_step import euler_change
from ..result import sample_mean
from .galerkin import GROUPS, Modes, Projection

_FOLDS = 0.7  # of decay, where an error in the rate shows best
_BUDGET = 1e10  # arithmetic operations


def misfits(chains: Chains, projection: Projection, modes: Modes, visited: np.ndarray, memory: int) -> np.ndarray:
    """For each mode, the relative error in its rate that neither chance nor the time step explains.

    `visited` holds states in blocks of a column for each of `chains`.
    """
    run, values = chains.run, modes.values
    per_step = values * run.dt if run.facts["diffusion"] else np.log(1 + values.astype(complex) * run.dt + 1e-300)
    lags = np.clip(np.round(_FOLDS / np.abs(per_step.real)), 1, 2 * memory).astype(int)
    blocks = max(1, int(_BUDGET / (run.facts["work"] * lags.max() * chains.count)))
    probes = chains.at(visited[:, -blocks * chains.count :])
    before = projection.functions(modes.vectors, probes.states)
    allowed = np.zeros(len(values))
    if run.facts["diffusion"]:
        allowed = (euler_change(chains, visited) + run.dt * np.abs(values) ** 2 / np.abs(values.real)) / 2
    found = np.zeros(len(values))
    for n in np.argsort(lags):
        probes.advance(int(lags[n]) - probes.age)
        predicted = np.exp(per_step[n] * lags[n])
        after = projection.functions(modes.vectors[:, [n]], probes.states)[0]
        # Any function of the start will do as a test, and a bounded one keeps far states from adding noise.
        test = before[n].conj() / np.maximum(np.abs(before[n]), 1)
        terms = test * (after - predicted * before[n]) / (test * before[n]).real.mean()
        groups = terms.reshape(-1, GROUPS, chains.count // GROUPS).mean(axis=(0, 2))
        chance = 3 * np.hypot(sample_mean(groups.real).stderr, sample_mean(groups.imag).stderr)
        chance += 2 * abs(predicted) * modes.stderr[n] * run.dt * lags[n]
        slope = max(abs(predicted), np.exp(-_FOLDS)) * min(abs(per_step[n]) * lags[n], _FOLDS)
        found[n] = (abs(groups.mean()) - chance) / slope - allowed[n]
    return found.clip(0)
