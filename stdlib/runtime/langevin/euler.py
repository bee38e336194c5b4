"""The papers' plain iteration: Euler steps of the mean-field Langevin equation, with one fixed step size."""

from __future__ import annotations

import numpy as np

from ..errors import SolveError
from .heat import Heat, knot_durations
from .network import GAIN, OFFSET
from .search import Search
from .space import Space
from .steps import within_bounds

STEP, ITERATIONS, _PATHS = 0.05, 500, 1024


def iterate(search: Search, heat: Heat | None, kind: type[Space]) -> None:
    options, space = search.run.options, kind(search)
    step, count = options.get("step", STEP), options.get("paths", _PATHS)
    mobility = step * space.flat(_mobilities(search))
    vector, low, high, speed = map(space.array, (space.start, space.low, space.high, mobility))
    heated = space.flat(heat.temperatures if heat else {})
    temperature, jitter, reflects = map(space.array, (heated, np.sqrt(2 * heated * mobility), heated > 0))
    while search.used() < 1:
        _, gradient = space.sweep(vector, search.fresh(count))
        if heat:
            heat.pull(space, vector, gradient, temperature)
            vector = vector + jitter * heat.noise(space)
        vector = within_bounds(space, vector - speed * gradient, low, high, reflects if heat else None)
    end = search.run.device.to_numpy(vector)
    if not np.isfinite(end).all() or not np.isfinite((found := search.compare(space.point(end), count)).value):
        raise SolveError(f'the plain iteration diverged with step {step:g}; use a smaller step, or scheme = "auto"')
    search.accept(space.point(end), found)
    costs = np.array([float(cost) for cost, _ in search.history])
    if len(costs) >= 20:
        earlier, later = np.array_split(costs[len(costs) // 2 :], 2)
        noise = min(later.std(), np.diff(later).std() * 3)
        search.converged = abs(earlier.mean() - later.mean()) <= noise + 10 * search.tolerance()


def _mobilities(search: Search) -> dict[str, np.ndarray]:
    """What turns the cost's gradient by each buffer into that of the flat derivative of the Hamiltonian."""
    learned, found = {name for name, _, _ in search.run.facts["learned"]}, {}
    for name in search.units:
        shape = search.point.buffers[name].shape
        if name in learned:
            found[name] = np.array(1.0)
        else:
            particles = 1 if name in (OFFSET, GAIN) else shape[1]
            found[name] = (particles / knot_durations(search.point)).reshape(-1, *[1] * (len(shape) - 1))
    return found
