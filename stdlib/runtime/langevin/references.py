"""The reference laws of the weights: draws from them, their potential, and the particles' divergence from them."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from ..model import Values, host_draws
from ..numerics.gibbs import draw_gibbs, log_normaliser
from ..numpy_ops import Tensor
from ..result import Estimate
from ..run import Run
from .entropy import cloud_entropies

_FEWEST_CHAINS, _MOST_CHAINS = 1024, 4096


class References:
    def __init__(self, run: Run, rng: np.random.Generator) -> None:
        self._run, self._rng = run, rng
        self._laws: list[dict[str, Any]] = run.facts["references"]
        self._shapes = {name: tuple(shape) for name, shape, _ in run.facts["weights"]}
        self._gibbs_draws: dict[int, np.ndarray] = {}

    def draw(self, knots: int, particles: int, independent: bool) -> Values:
        """Particles for each knot: the same at all of them, unless they are to be `independent`."""
        count, drawn = particles * (knots if independent else 1), Values()
        for number, law in enumerate(self._laws):
            if law["sampled"]:
                draws = host_draws(law["draws"], count, self._rng)
                found = self._run.call(f"reference {number}", draws, {"paths": count})
                drawn |= {name: np.moveaxis(values, -1, 0) for name, values in found.items()}
            else:
                size = sum(math.prod(self._shapes[name]) for name in law["weights"])
                shape = (max(int(np.clip(count, _FEWEST_CHAINS, _MOST_CHAINS)), 4 * size), size)
                potential, slope = functools.partial(self._potential, number), functools.partial(self._slope, number)
                self._gibbs_draws[number] = points = draw_gibbs(potential, slope, shape, self._rng, law["place"])
                drawn |= self._split(number, np.resize(points, (count, size)))
        return {
            name: np.array(np.broadcast_to(drawn[name].reshape(-1, particles, *shape), (knots, particles, *shape)))
            for name, shape in self._shapes.items()
        }

    def gradient(self, particles: dict[str, Tensor], precision: str) -> dict[str, Tensor]:
        """The gradient of U at particles on the device."""
        joined = {name: particles[name].reshape(-1, *shape) for name, shape in self._shapes.items()}
        found: dict[str, Tensor] = {}
        for number, law in enumerate(self._laws):
            sizes = {"particles": len(joined[law["weights"][0]])}
            found |= self._run.call_on_device(f"potential {number} gradient", precision, joined, sizes)
        return {name: values.reshape(particles[name].shape) for name, values in found.items()}

    def divergence(self, particles: Values, durations: np.ndarray) -> Estimate:
        """The relative entropy of the law behind each knot's particles, summed with the knots' durations."""
        knots, count = particles[next(iter(self._shapes))].shape[:2]
        energy, normalising_error, clouds = np.zeros(knots), 0.0, []
        for number, law in enumerate(self._laws):
            clouds.append(
                np.concatenate([particles[name].reshape(knots, count, -1) for name in law["weights"]], axis=2)
            )
            energy += self._potential(number, clouds[-1].reshape(knots * count, -1)).reshape(knots, count).mean(axis=1)
            if not law["sampled"]:
                constant, error = self._log_normalisers[number]
                energy, normalising_error = energy + constant, math.hypot(normalising_error, error)
        entropies, errors = cloud_entropies(np.concatenate(clouds, axis=2))
        error = math.hypot(*(durations * errors), durations.sum() * normalising_error)
        return Estimate(float((durations * (energy - entropies)).sum()), error)

    @functools.cached_property
    def _log_normalisers(self) -> dict[int, tuple[float, float]]:
        return {
            number: log_normaliser(functools.partial(self._potential, number), draws, self._rng)
            for number, draws in self._gibbs_draws.items()
        }

    def _split(self, number: int, points: np.ndarray) -> Values:
        names = self._laws[number]["weights"]
        ends = np.cumsum([math.prod(self._shapes[name]) for name in names])
        pieces = np.split(points, ends[:-1], axis=1)
        return {name: piece.reshape(-1, *self._shapes[name]) for name, piece in zip(names, pieces, strict=True)}

    def _potential(self, number: int, points: np.ndarray) -> np.ndarray:
        found = self._run.call(f"potential {number}", self._split(number, points), {"particles": len(points)})
        return np.array(found["values"])

    def _slope(self, number: int, points: np.ndarray) -> np.ndarray:
        found = self._run.call(f"potential {number} gradient", self._split(number, points), {"particles": len(points)})
        return np.concatenate([found[name].reshape(len(points), -1) for name in self._laws[number]["weights"]], axis=1)
