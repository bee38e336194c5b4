"""Draws from a law that is given only by its potential, exp(-U), and the constant that normalises it."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ..errors import Place, SolveError, located

Potential = Callable[[np.ndarray], np.ndarray]  # from points (n, size) to U (n,), or to its gradient (n, size)

_ROUNDS, _MOVES = 40, 10
_ACCEPTANCE = 0.57  # the best rate for Metropolis-adjusted Langevin moves
_FREEDOM = 5  # of the Student law that importance sampling proposes from


def draw_gibbs(
    potential: Potential, gradient: Potential, shape: tuple[int, int], rng: np.random.Generator, place: Place
) -> np.ndarray:
    """`shape[0]` points, each the end of a chain of Metropolis-adjusted Langevin moves."""
    points = _finite_start(potential, shape, rng, place)
    energy, slope = potential(points), gradient(points)
    steps, spreads, levels = np.full((len(points), 1), 0.5), list[np.ndarray](), []
    for _ in range(_ROUNDS):
        spread = points.std(axis=0)
        for _ in range(_MOVES):
            step, noise = steps * spread, rng.standard_normal(shape)
            moved = points + step * (noise - step * slope / 2)
            new_energy, new_slope = potential(moved), gradient(moved)
            back = noise - step * (slope + new_slope) / 2
            ratio = energy - new_energy + (np.square(noise) - np.square(back)).sum(axis=1) / 2
            taken = np.log(rng.random(len(points))) < ratio
            points[taken], energy[taken], slope[taken] = moved[taken], new_energy[taken], new_slope[taken]
            # Each chain finds its own step at first, however far it starts from the mass. A shared one keeps the law.
            rate = taken[:, None] if len(spreads) < _ROUNDS // 2 else taken.mean()
            steps = steps * np.exp(rate - _ACCEPTANCE)
        spreads.append(spread)
        levels.append(np.median(energy))
        if len(spreads) == _ROUNDS // 2:
            steps = np.full_like(steps, np.median(steps))
    late = -_ROUNDS // 4
    if not ((spreads[-1] < 3 * spreads[late]).all() and abs(levels[-1] - levels[late]) < 3 + shape[1]):
        raise SolveError(located(place, "exp(-U) cannot be normalised", "U must grow in every direction"))
    return points


def _finite_start(potential: Potential, shape: tuple[int, int], rng: np.random.Generator, place: Place) -> np.ndarray:
    for scale in (1, 1e-3, 1e3, 1e-6, 1e6):
        normal = scale * rng.standard_normal(shape)
        for points in (normal, np.abs(normal)):
            finite = np.flatnonzero(np.isfinite(potential(points)))
            if len(finite) > 8:
                return points[np.resize(finite, len(points))]
    raise SolveError(located(place, "U is not finite at any point tried", "check for a log or root of a negative"))


def log_normaliser(potential: Potential, draws: np.ndarray, rng: np.random.Generator) -> tuple[float, float]:
    """The log of the integral of exp(-U), with its standard error, by importance sampling around some draws."""
    size = draws.shape[1]
    count, freedom = max(1 << 12, (1 << 18) // size), _FREEDOM + size
    factor = np.linalg.cholesky(np.atleast_2d(np.cov(draws.T)))
    student = rng.standard_normal((count, size)) / np.sqrt(rng.chisquare(freedom, (count, 1)) / freedom)
    log_density = (
        math.lgamma((freedom + size) / 2)
        - math.lgamma(freedom / 2)
        - size / 2 * math.log(freedom * math.pi)
        - np.log(np.diag(factor)).sum()
        - (freedom + size) / 2 * np.log1p(np.square(student).sum(axis=1) / freedom)
    )
    logs = -potential(draws.mean(axis=0) + np.einsum("ij,nj->ni", factor, student)) - log_density
    logs = np.where(np.isnan(logs), -np.inf, logs)
    weights = np.exp(logs - logs.max())
    return float(logs.max() + np.log(weights.mean())), float(weights.std() / weights.mean() / math.sqrt(count))
