"""The states on which the cost to go is fitted.

Every other path is kicked as it goes, so that a fit also holds beside the paths, and at the start, where all coincide.
Kicked paths still follow the dynamics, so each step's samples cover where the last step's lead. Samples that were
merely scattered about the paths would not, and the regression's errors would grow from step to step.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..model import Values
from ..run import Run

CALM = slice(0, None, 2)  # the paths that are not kicked
DESIGN_SAMPLES = 512  # the first few, which stand for all
_JITTER, _STRAY = 0.03, 30  # in spreads: the move that keeps samples from being collinear, and where they are left out


class Frame(NamedTuple):
    """Where one step's samples lie."""

    buffers: Values  # the knees, the centre and the inverse scale of a fit
    limits: np.ndarray  # (3, d): the least and the greatest state that counts, and the scale
    middle: int  # a path near the centre


class Samples:
    """`moves` is (steps, 3, d, paths): where the drift took each path, and where two mirrored shocks then did."""

    def __init__(self, run: Run, moves: np.ndarray, reach: np.ndarray) -> None:
        """`reach` is how far actions can move each state, which is the only scale of one that stays put."""
        self._run, self.moves, self._reach = run, moves, reach
        few = moves[:, 0, :, :DESIGN_SAMPLES].astype(float)
        sound = np.isfinite(few[..., CALM]).all(axis=1).mean(axis=-1) > 0.1
        # Once nearly all paths have blown up, the last sound step stands in.
        self._rows = np.minimum(np.arange(len(moves)), np.flatnonzero(sound).max(initial=0))
        self._few, calm = few[self._rows], few[: self._rows[-1] + 1, :, CALM]
        self.knees = _knees(run, calm, moves[: len(calm), 1, :, :DESIGN_SAMPLES][..., CALM])
        self._logs = self.knees[:, None] > 0 if self.knees.any() else None
        least, middles, spreads, most = _summary(self._where_logs(np.log, calm))
        first, level, last = np.sort(middles, axis=0)[np.round(np.array([0.1, 0.5, 0.9]) * (len(calm) - 1)).astype(int)]
        typical, level = np.maximum(np.sort(spreads, axis=0)[len(calm) // 2], (last - first) / 4), np.abs(level)
        moving = (typical > 1e-9 * level) & ((typical > 1e-6 * reach) | (self.knees[:, None] > 0))
        guess = np.where(reach > 1e-9 * level, 0.3 * reach, np.where(level > 0, 0.1 * level, 1))
        self._typical = np.where(moving, typical, guess)
        units, middles = np.maximum(spreads, self._typical)[self._rows], middles[self._rows]
        self._jitters = (_JITTER * units).astype(moves.dtype)
        # Kicks to one state may spread another far beyond its usual range.
        units = np.fmax(units, _summary(self._where_logs(np.log, self._few))[2] / 2)
        self._low, self._high = (self._where_logs(np.exp, middles + side * _STRAY * units) for side in (-1, 1))
        # A state that keeps its sign may have no meaning beyond zero.
        least, most, plain = least.min(axis=0), most.max(axis=0), self.knees[:, None] == 0
        self._floor = np.where((least > 0) & plain, least / 2, -np.inf).astype(moves.dtype)
        self._ceiling = np.where((most < 0) & plain, most / 2, np.inf).astype(moves.dtype)
        self._bounded = run.facts["bounded states"] or np.isfinite([self._floor, self._ceiling]).any()
        self._shaken = (moves[:, 1, :, 0] != moves[:, 0, :, 0]).any(axis=1).tolist()  # as the first path shows
        self._frames: dict[bool, list[Frame]] = {}

    def mixed(self, other: Samples, period: int = 4) -> Samples:
        """Half the paths of each. Samples that were mixed with a shorter period keep both their kinds."""
        count = min(self.moves.shape[-1], other.moves.shape[-1])
        moves = np.where(np.arange(count) % period < period // 2, self.moves[..., :count], other.moves[..., :count])
        return Samples(self._run, moves, self._reach)

    def _where_logs(self, function: Callable[[np.ndarray], np.ndarray], points: np.ndarray) -> np.ndarray:
        return points if self._logs is None else np.where(self._logs, function(points), points)

    def warped(self, points: np.ndarray) -> np.ndarray:
        return self._where_logs(lambda each: np.arcsinh(each / self.knees[:, None]), points)

    def near(self, time: int | slice, points: np.ndarray) -> np.ndarray:
        """Which points have neither blown up nor strayed far."""
        return np.logical_and.reduce((self._low[time] <= points) & (points <= self._high[time]), axis=-2)

    def frames(self, warped: bool) -> list[Frame]:
        """For each step. With `warped`, states that have a knee are on a logarithmic scale."""
        if warped not in self._frames:
            near = self.near(slice(None), self._few)[:, None]
            few, counts = np.where(near, self.warped(self._few) if warped else self._few, 0), near.sum(axis=-1)
            centres = few.sum(axis=-1) / counts
            squares = np.square(few - centres[..., None]) * near
            jitters = self._jitters[..., 0] * np.where((self.knees > 0) & (not warped), centres, 1)
            scales = np.sqrt(squares.sum(axis=-1) / counts + jitters * jitters)
            middles = np.where(near[:, 0], (squares / np.square(scales[..., None])).sum(axis=1), np.inf).argmin(axis=1)
            limits = np.stack([self._low[..., 0], self._high[..., 0], scales], axis=1)
            knees = {"value knee": self.knees * warped}
            self._frames[warped] = [
                Frame({"value centre": centre, "value inverse scale": inverse} | knees, own, middle)
                for centre, inverse, own, middle in zip(centres, 1 / scales, limits, middles.tolist(), strict=True)
            ]
        return self._frames[warped]

    def _normals(self, use: int, like: np.ndarray) -> np.ndarray:
        pool, starts = _pool(self._run.seed, like.size, 2 * len(self.moves), like.dtype)
        return pool[starts[use] : starts[use] + like.size].reshape(like.shape)

    def _moved(self, time: int, points: np.ndarray, moves: np.ndarray) -> np.ndarray:
        moved = points + moves if self._logs is None else np.where(self._logs, points * np.exp(moves), points + moves)
        if not self._bounded:
            return moved
        low, high = self._floor, self._ceiling
        if self._run.facts["bounded states"]:
            bounds = self._run.call("state bounds", {}, {"step": time, "paths": 1})
            low, high = np.maximum(bounds["low"], low), np.minimum(bounds["high"], high)
        if (outside := (moved < low) | (moved > high)).any():
            moved = np.where(outside, points - (moved - points) / 2, moved)
            moved = np.where((moved < low) | (moved > high), points, moved)
        return moved

    def kicks(self, count: int) -> Callable[[int, np.ndarray], np.ndarray]:
        """What kicks so many paths at each step. Most kicks are small, since the fit matters most near the paths."""
        first = (self._typical * _lengths(count)).astype(self.moves.dtype)
        later = first / len(self.moves) ** 0.5

        def kicked(time: int, arrivals: np.ndarray) -> np.ndarray:
            return self._moved(time, arrivals, (later if time else first) * self._normals(2 * time, first))

        return kicked

    def _jittered(self, time: int, landings: np.ndarray) -> np.ndarray:
        return self._moved(time + 1, landings, self._jitters[time] * self._normals(2 * time + 1, landings))

    def pilots(self, time: int) -> np.ndarray:
        """A few states that paths meet at the start of a step."""
        time = max(time - 1, 0)
        few = self._few[time]
        return self._jittered(time, few)[:, self.near(time, few)]

    def at(self, time: int) -> tuple[np.ndarray, np.ndarray]:
        """Points (d, paths), and where their shocks lead, (d, sides, paths). Without noise there is one side."""
        moves = self.moves[row := self._rows[time]]
        points = self._jittered(time, moves[0])
        if not self._shaken[row] and (moves[1] == moves[0]).all():
            return points, points[:, None]
        return points, np.add(moves[1:].swapaxes(0, 1), (points - moves[0])[:, None], order="C")


def _summary(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The least, the median, the spread and the greatest of the finite numbers in each row."""
    finite = np.isfinite(points)
    ranks = (np.array([0, 0.16, 0.5, 0.84, 1]) * (finite.sum(axis=-1, keepdims=True) - 1)).astype(int)
    found = np.take_along_axis(np.sort(np.where(finite, points, np.nan)), ranks, -1)
    least, low, middle, high, most = np.moveaxis(found, -1, 0)[..., None]
    return least, middle, (high - low) / 2, most


@functools.lru_cache(maxsize=4)
def _pool(seed: int, size: int, uses: int, precision: np.dtype) -> tuple[np.ndarray, list[int]]:
    """Normal numbers, and a random place among them for each use of `size`, which costs far less than fresh ones."""
    rng = np.random.default_rng(seed)
    return rng.standard_normal(2 * size + 4096).astype(precision), rng.integers(size + 4096, size=uses).tolist()


@functools.lru_cache(maxsize=2)
def _lengths(count: int) -> np.ndarray:
    lengths = 1.5 * np.exp(-2 * (np.arange(count) // 2 * 0.618034 % 1))
    lengths[CALM] = 0
    return lengths


def _knees(run: Run, landings: np.ndarray, arrivals: np.ndarray) -> np.ndarray:
    """For each state that moves by factors, as wealth does, a level far below all its values; 0 for the others."""
    if not run.facts["warps"] or not (sound := np.isfinite(landings).all(axis=(0, 1))).any():
        return np.zeros(landings.shape[1])
    landings = landings[..., sound]
    least, most, ends = landings.min(axis=(0, 2)), landings.max(axis=(0, 2)), np.abs(landings[-1]) + 1e-300
    skewed = (_skew(ends) > 0.15) & (np.abs(_skew(np.log(ends))) < 0.7 * _skew(ends))
    suited = run.facts["proportional"] | (arrivals[..., sound] == landings).all(axis=(0, 2))
    return np.where(suited & run.facts["may warp"] & (least > 0) & (skewed | (most > 3 * least)), least / 1000, 0)


def _skew(rows: np.ndarray) -> np.ndarray:
    gaps = rows - rows.mean(axis=1, keepdims=True)
    return (gaps * gaps * gaps).mean(axis=1) / gaps.std(axis=1) ** 3
