"""The feedback particle filter: particles keep equal weights, and each observation moves them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .gain import Galerkin, Whitening, constant_update, covariance
from .tracks import Track
from .world import FEEDBACK, World

_LONGEST_MOVE = 0.2  # of any particle in one substep beside the move of all, in standard deviations
_LONGEST_SHIFT = 0.5  # of all particles together
_MOST_INFORMATION = 0.5  # that a substep of the constant gain takes on, as a share of what is known already
_SUBSTEPS_TO_SPARE, _SUBSTEPS_A_STEP = 500, 8


class Lost(Exception):
    """The gain does not carry the particles to the posterior."""


class Feedback:
    """An observation acts in substeps. Each takes on a share of its log-likelihood, and finds the gain afresh."""

    def __init__(self, world: World, replicas: int, count: int, constant: bool) -> None:
        self._world, self._shape, self.constant = world, (replicas, count), constant
        self._information, self._unexplained = 0.0, 0.0

    @property
    def nonlinearity(self) -> float:
        """The share of the observations' signal that the constant gain has missed, as not linear in the states."""
        return self._unexplained / self._information if self._information else 0.0

    def track(self, still_right: Callable[[Track, int], bool] = lambda *_: True, most: float = np.inf) -> Track:
        """Raises `Lost` after `most` substeps, or at the first time at which the track is not `still_right`."""
        world, used = self._world, 0
        track, cloud = Track(world.steps, world.size), world.start(*self._shape, FEEDBACK)
        substep = self._constant_substep if self.constant else self._galerkin_substep
        track.record(0, cloud)
        for step in range(world.steps):
            left = 1.0
            while left:
                sensed = world.require_sensed(world.sensor(cloud, step), step)
                if left == 1:
                    track.note_innovation(step, sensed, world.readings[step])
                cloud, share = substep(cloud, sensed, step, left)
                cloud, left, used = world.call("bounded", cloud, step)["states"], left - share, used + 1
                if used > min(most, _SUBSTEPS_TO_SPARE + _SUBSTEPS_A_STEP * step) or not share > 0:
                    raise Lost
            cloud = world.advance(cloud, step, FEEDBACK)
            track.record(step + 1, cloud)
            if not still_right(track, step + 1):
                raise Lost
            world.run.tell("filtering", (step + 1) / world.steps)
            world.run.watch.require_time("filtering")
        track.cloud = cloud
        return track

    def _constant_substep(
        self, cloud: np.ndarray, sensed: np.ndarray, step: int, left: float
    ) -> tuple[np.ndarray, float]:
        share = left
        if not self._world.run.facts["linear"]:
            spread = covariance(sensed, sensed)
            share = min(left, _MOST_INFORMATION / np.linalg.eigvalsh(spread).max().clip(1e-300))
            information = np.trace(spread, axis1=1, axis2=2).sum()
            self._information += share * information
            self._unexplained += share * (information - np.square(covariance(Whitening(cloud)(cloud), sensed)).sum())
        return constant_update(cloud, share**0.5 * sensed, share**0.5 * self._world.readings[step][:, None]), share

    def _galerkin_substep(
        self, cloud: np.ndarray, sensed: np.ndarray, step: int, left: float
    ) -> tuple[np.ndarray, float]:
        """The midpoint rule, because the feedback is a Stratonovich integral."""
        world, first = self._world, Galerkin(cloud)
        velocity = first.gradient(world.log_likelihood(sensed, step))
        shift = velocity.mean(axis=-1, keepdims=True)
        speed = np.maximum(np.abs(velocity - shift).max() / _LONGEST_MOVE, np.abs(shift).max() / _LONGEST_SHIFT)
        if not np.isfinite(speed):
            raise Lost
        share = min(left, 1 / max(float(speed), 1))
        middle = world.call("bounded", cloud + share / 2 * first.whitening.inverse @ velocity, step)["states"]
        second = Galerkin(middle)
        velocity = second.gradient(world.log_likelihood(world.sensor(middle, step), step))
        return cloud + share * second.whitening.inverse @ velocity, share
