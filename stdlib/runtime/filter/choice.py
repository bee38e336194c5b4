"""Chooses the filter whose answer can be trusted.

Feedback is exact for a linear Gaussian model. Elsewhere its gain is approximate, so a weighted filter checks it.
Errors here are in standard deviations of the posterior.
"""

from __future__ import annotations

import numpy as np

from ..errors import SolveError, located
from .feedback import ConstantFeedback, Feedback, GalerkinFeedback, Lost
from .gain import GRIDS, galerkin_work
from .tracks import Track
from .weighted import weighted_filter
from .world import World

REPLICAS = 8
_SMALLEST_REPLICA = 256
_GROWTH, _FIRST_CHECK = 4, 1 << 14
_BUDGET, _MOST_NUMBERS = 3e8, 1 << 22  # of a weighted filter: numbers over all steps, and at once
_LAST_RESORT = 5  # times the budget, where the weights are healthy but the answer is too noisy
_GALERKIN_BUDGET = 4e8  # in `galerkin_work`, over all substeps
_AIM, _SOUND, _USABLE = 0.04, 0.12, 0.24
_FEWEST_EFFECTIVE = 30
_MOST_NONLINEARITY = 0.15
# Feedback can carry a particle to where the model is undefined. The weighted filter reports the model's own faults.
_FAILURES = (Lost, SolveError, np.linalg.LinAlgError)


class Choice:
    def __init__(self, world: World, particles: int) -> None:
        self._world, self._particles = world, particles
        self._replicas = int(np.clip(particles // max(_SMALLEST_REPLICA, 8 * world.size), 2, REPLICAS))
        self.constant = world.run.facts["linear"] or world.size not in GRIDS  # whether the best gain is constant
        self.warnings: list[str] = []
        self.check: Track | None = None  # of a weighted filter that was sound at all times

    def track(self, method: str) -> tuple[str, Track]:
        """The method that was used, and its track."""
        world = self._world
        if method == "weighted":
            track = weighted_filter(world, self._replicas, -(-self._particles // self._replicas))
            if (fewest := track.effective.min()) < _FEWEST_EFFECTIVE:
                self.warnings.append(f"the weights collapsed: one replica had {fewest:.0f} effective particles")
            return method, track
        if method == "auto" and not world.run.facts["linear"]:
            return self._checked()
        if not world.run.facts["linear"]:
            self.warnings.append("the gain is approximate and was not checked; the standard errors leave out its error")
        try:
            return "feedback", self._feedback(self.constant).track()
        except (Lost, np.linalg.LinAlgError):
            hint = 'leave the option method at "auto"'
            raise SolveError(located(world.place, "no smooth gain follows this posterior", hint)) from None

    def _feedback(self, constant: bool) -> Feedback:
        kind = ConstantFeedback if constant else GalerkinFeedback
        return kind(self._world, self._replicas, -(-self._particles // self._replicas))

    def _checked(self) -> tuple[str, Track]:
        check = self._weighted()
        noise, collapsed = check.noise(), check.effective < _FEWEST_EFFECTIVE
        sound = (noise <= _SOUND) & ~collapsed
        if sound.all():
            # Feedback must be as close as independent draws from the posterior would be.
            allowed = 4 / np.sqrt(self._particles) + noise
            self.check, track = check, self._within(self._feedback(self.constant), check, allowed)
            return ("feedback", track) if track else ("weighted", check)
        if noise.max() <= _USABLE and collapsed.mean() <= 0.02:
            return "weighted", check
        for constant in dict.fromkeys([self.constant, True]):
            feedback = self._feedback(constant)
            track = self._within(feedback, check, np.where(sound, _USABLE + 2 * noise, np.inf))
            if track and track.noise().max() <= _USABLE and feedback.nonlinearity <= _MOST_NONLINEARITY:
                self.warnings.append(
                    f"weights collapse on this problem at {1 - sound[1:].mean():.0%} of the times; there nothing "
                    "checks the approximate gain, and the standard errors leave out its error"
                )
                return "feedback", track
        time = sound.argmin() * self._world.run.dt
        message = f"the filter lost the posterior at t = {time:g}: weights collapse, and no smooth gain follows it"
        hint = check.misfit() or "use more particles, or start from a narrower law"
        raise SolveError(located(self._world.place, message, hint))

    def _weighted(self) -> Track:
        world, particles = self._world, _GROWTH * self._particles
        numbers = world.size + world.increments.shape[1] + 1
        most = max(self._particles, min(_BUDGET / world.steps, _MOST_NUMBERS) / numbers)
        last_resort = int(min(_LAST_RESORT * most, _MOST_NUMBERS / numbers))
        particles = int(np.clip(particles, _FIRST_CHECK, max(most, _FIRST_CHECK)))
        while True:
            check = weighted_filter(world, REPLICAS, particles // REPLICAS)
            noise, fewest = check.noise().max(), check.effective.min()
            shortfall = max((noise / _AIM) ** 2, _FEWEST_EFFECTIVE / fewest)
            if shortfall > 1 and 2 * particles <= most:
                particles = int(min(most, particles * max(_GROWTH, 2 * shortfall)))
            elif noise > _USABLE and fewest >= _FEWEST_EFFECTIVE and 2 * particles <= last_resort:
                particles = last_resort
            else:
                return check

    def _within(self, feedback: Feedback, check: Track, allowed: np.ndarray) -> Track | None:
        """The feedback filter's track if it stays near the check. Its errors are at least its distances from it."""
        most = np.inf
        if isinstance(feedback, GalerkinFeedback):
            most = _GALERKIN_BUDGET / galerkin_work(self._world.size, self._particles)
        if most < self._world.steps:
            return None
        try:
            track = feedback.track(lambda so_far, rows: not (check.distance(so_far, rows) > allowed[rows]).any(), most)
        except _FAILURES:
            return None
        compared = np.isfinite(allowed)
        for errors, gaps in (
            (track.mean_stderr, track.mean - check.mean),
            (track.covariance_stderr, track.covariance - check.covariance),
        ):
            errors[compared] = np.maximum(errors, np.abs(gaps))[compared]
        return track
