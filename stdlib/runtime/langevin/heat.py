"""What entropy adds to the flow: the pull of the reference law, and each particle's own Brownian motion."""

from __future__ import annotations

import math

import numpy as np

from ..device import Paths
from ..finite.rollouts import Rollouts
from ..numpy_ops import Tensor
from ..result import Estimate
from .references import References
from .space import Space

_NOISE_SWEEPS = 1 << 31  # the particles' draws count from here, apart from the paths'


def knot_durations(point: Rollouts) -> np.ndarray:
    """The discounted time that each knot's law is in force."""
    run, steps = point.run, np.arange(point.run.steps)
    weights = run.dt * float(run.call("settings")["discount"]) ** steps
    return np.maximum(np.bincount(steps * point.sizes["knots"] // run.steps, weights), 1e-300)


class Heat:
    def __init__(self, point: Rollouts, references: References) -> None:
        self.names = [name for name, _, _ in point.run.facts["weights"]]
        self._references, self._drawn = references, 0
        self._tau, self._durations = float(point.run.call("settings")["entropy"]), knot_durations(point)
        # Particles follow the gradient of the flat derivative, which is that of the cost times particles / duration.
        each = self._tau * self._durations / point.sizes["particles"]
        self.temperatures = {name: each.reshape(-1, *[1] * (point.buffers[name].ndim - 1)) for name in self.names}

    def charge(self, point: Rollouts) -> Estimate:
        """The entropy term of the objective."""
        found = self._references.divergence(point.buffers, self._durations)
        return Estimate(self._tau * found.mean, self._tau * found.stderr)

    def pull(self, space: Space, vector: Tensor, gradient: Tensor, temperature: Tensor) -> None:
        """Adds the gradient of the reference's potential to that of the cost."""
        gradients, temperatures = space.split(gradient), space.split(temperature)
        for name, slope in self._references.gradient(space.split(vector), space.precision).items():
            gradients[name] += temperatures[name] * slope

    def noise(self, space: Space) -> Tensor:
        """Standard normal draws, one for each entry of the space."""
        run, size = space.search.run, space.start.size
        self._drawn += 1
        paths = Paths(math.ceil(size / 4), run.seed, _NOISE_SWEEPS + self._drawn)
        return run.launch("noise", space.precision, paths, {}, {})["normal draws"].reshape(-1)[:size]
