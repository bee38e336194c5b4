"""The states on which the cost to go is fitted.

Every other path is kicked as it goes, so that a fit also holds beside the paths, and at the start, where all coincide.
Kicked paths still follow the dynamics, so each step's samples cover where the last step's lead. Samples that were
merely scattered about the paths would not, and the regression's errors would grow from step to step.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import numpy as np

from ..run import Run

CALM = slice(0, None, 2)  # the paths that are not kicked
_FEW = 256


@dataclass(frozen=True)
class Samples:
    """For each step (steps, d, paths): where the drift took each path, and two mirrored shocks from there."""

    landings: np.ndarray
    shocks: np.ndarray
    mirrored: np.ndarray

    def mixed(self, other: Samples) -> Samples:
        count = min(self.landings.shape[-1], other.landings.shape[-1])
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Samples(*(np.where(np.arange(count) % 4 < 2, a[..., :count], b[..., :count]) for a, b in pairs))


class Scatter:
    """How far the states of some samples typically move, and random moves of that size."""

    def __init__(self, run: Run, samples: Samples) -> None:
        self._run, self._samples, self._rng = run, samples, np.random.default_rng(run.seed)
        few = samples.landings[..., CALM][..., :_FEW].astype(float)
        self._last_sound = int(np.flatnonzero(np.isfinite(few).all(axis=1).mean(axis=-1) > 0.1).max(initial=0))
        few = few[: self._last_sound + 1]
        self.knees = _knees(run, few, samples.shocks[: len(few), :, CALM][..., :_FEW])
        self._warped = bool(self.knees.any())
        ordered = np.sort(np.where(np.isfinite(few), self._scaled(few), np.nan), axis=-1)
        counts = np.isfinite(ordered).sum(axis=-1, keepdims=True)
        ranks = (np.array([0, 0.16, 0.5, 0.84, 1]) * (counts - 1)).astype(int)
        least, low, self._middles, high, most = np.moveaxis(np.take_along_axis(ordered, ranks, -1), -1, 0)[..., None]
        self._spreads = (high - low) / 2
        first, last = np.quantile(self._middles, [0.1, 0.9], axis=0)
        typical = np.maximum(np.median(self._spreads, axis=0), (last - first) / 4)
        level = np.abs(np.median(self._middles, axis=0))
        self._typical = np.where(typical > 1e-9 * level, typical, np.where(level > 0, 0.1 * level, 1))
        # A state that keeps its sign may have no meaning beyond zero.
        least, most, plain = least.min(axis=0), most.max(axis=0), self.knees[:, None] == 0
        self._floor = np.where((least > 0) & plain, least / 2, -np.inf)
        self._ceiling = np.where((most < 0) & plain, most / 2, np.inf)
        self._pool = np.zeros(0)
        self._bounded = run.facts["bounded states"] or np.isfinite([self._floor, self._ceiling]).any()
        # In the samples' own precision, so that arrays over all paths stay in it.
        self._units = np.maximum(self._spreads, self._typical).astype(samples.landings.dtype)
        self._middles, self._typical = (each.astype(self._units.dtype) for each in (self._middles, self._typical))

    def _fresh(self, shape: tuple[int, ...]) -> np.ndarray:
        """Normal numbers from a random place in a pool, which costs far less than drawing them."""
        size = math.prod(shape)
        if len(self._pool) < 2 * size:
            self._pool = self._rng.standard_normal(2 * size + 4096).astype(self._units.dtype)
        start = self._rng.integers(len(self._pool) - size)
        return self._pool[start : start + size].reshape(shape)

    def _scaled(self, points: np.ndarray) -> np.ndarray:
        return np.where(self.knees[:, None] > 0, np.log(points), points) if self._warped else points

    def _moved(self, time: int, points: np.ndarray, moves: np.ndarray) -> np.ndarray:
        moved = (
            np.where(self.knees[:, None] > 0, points * np.exp(moves), points + moves)
            if self._warped
            else points + moves
        )
        if not self._bounded:
            return moved
        bounds = self._run.call("state bounds", {}, {"step": time, "paths": 1})
        low, high = np.maximum(bounds["low"], self._floor), np.minimum(bounds["high"], self._ceiling)
        if np.isfinite(low).any() or np.isfinite(high).any():
            moved = np.where((moved < low) | (moved > high), points - (moved - points) / 2, moved)
            moved = np.where((moved < low) | (moved > high), points, moved)
        return moved

    def kicked(self, time: int, arrivals: np.ndarray) -> np.ndarray:
        """Most kicks are small, because the fit matters most close to the paths."""
        kicked, odd = arrivals.copy(), arrivals[:, 1::2]
        lengths = _lengths(odd.shape[1], self._run.steps if time else 1, self._units.dtype)
        kicked[:, 1::2] = self._moved(time, odd, self._typical * lengths * self._fresh(odd.shape))
        return kicked

    def at(self, time: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Points, and the two shocks at each. Paths that have blown up or strayed far are left out."""
        row = min(time, self._last_sound)
        landings, shocks, mirrored = (each[row] for each in vars(self._samples).values())
        unit = self._units[row]
        points = self._moved(
            time + 1, landings, 0.03 * unit * self._fresh(landings.shape)
        )  # so that none are collinear
        kept = (np.abs(self._scaled(landings) - self._middles[row]) <= 30 * unit).all(axis=0)
        return (points, shocks, mirrored) if kept.all() else (points[:, kept], shocks[:, kept], mirrored[:, kept])


@functools.lru_cache(maxsize=4)
def _lengths(count: int, steps: int, precision: np.dtype) -> np.ndarray:
    return (1.5 * np.exp(-2 * (np.arange(count) * 0.618034 % 1)) / steps**0.5).astype(precision)


def _knees(run: Run, landings: np.ndarray, shocks: np.ndarray) -> np.ndarray:
    """For each state that moves by factors, as wealth does, a level far below all its values; 0 for the others."""
    if not run.facts["warps"] or not (sound := np.isfinite(landings).all(axis=(0, 1))).any():
        return np.zeros(landings.shape[1])
    landings = landings[..., sound]
    least, most, ends = landings.min(axis=(0, 2)), landings.max(axis=(0, 2)), np.abs(landings[-1]) + 1e-300
    skewed = (_skew(ends) > 0.15) & (np.abs(_skew(np.log(ends))) < 0.7 * _skew(ends))
    suited = run.facts["proportional"] | ~shocks[..., sound].any(axis=(0, 2))
    return np.where(suited & (least > 0) & (skewed | (most > 3 * least)), least / 1000, 0)


def _skew(rows: np.ndarray) -> np.ndarray:
    gaps = rows - rows.mean(axis=1, keepdims=True)
    return (gaps * gaps * gaps).mean(axis=1) / gaps.std(axis=1) ** 3
