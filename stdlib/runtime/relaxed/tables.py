"""How much work a cloud does, and where its particles start: the same standard positions on every path."""

from __future__ import annotations

import functools
import math
import statistics
from dataclasses import dataclass

import numpy as np

from ..model import Values

_GRID_BEND = 1.5  # a grid is even within this many scales of its centre, and then spreads out


@dataclass(frozen=True)
class Effort:
    particles: int
    rounds: int = 1  # of prices
    flows: int = 0  # Langevin steps of the whole cloud, in each round
    looks: int = 1  # times that the cloud is weighed in a round, each about the mass that the last one found
    moves: int = 0  # Langevin steps of each particle
    reach: float = 1.0  # widens the window

    @property
    def wide(self) -> bool:
        """Whether the cloud starts each round from the whole window."""
        return not self.flows


@dataclass(frozen=True)
class Table:
    normals: np.ndarray  # (particles, size)
    volumes: np.ndarray  # the log of the volume that each particle stands for
    gap: float


@functools.lru_cache(maxsize=64)
def normal_table(count: int, size: int, variant: int) -> Table:
    """Mirrored pairs with exactly the mean and covariance of the standard normal law."""
    half, rng = max(count // 2, size), np.random.default_rng(variant)
    if size <= 6 and half >= 8 * size:  # an additive recurrence, which fills few dimensions evenly
        ratio = functools.reduce(lambda x, _: (1 + x) ** (1 / (size + 1)), range(40), 2.0)
        uniforms = (rng.random(size) + np.outer(np.arange(half), ratio ** -np.arange(1.0, size + 1))) % 1
        uniforms[:, 0] = 0.5 + uniforms[:, 0] / 2
    else:
        uniforms = (rng.permuted(np.tile(np.arange(half), (size, 1)), axis=1).T + rng.random((half, size))) / half
    points = np.vectorize(statistics.NormalDist().inv_cdf)(uniforms.clip(1e-9, 1 - 1e-9))
    left, _, right = np.linalg.svd(points, full_matrices=False)
    normals = np.concatenate([left @ right, -left @ right]) * half**0.5
    volumes = (np.square(normals).sum(axis=1) + size * math.log(2 * math.pi)) / 2 - math.log(2 * half)
    return Table(normals, volumes, min(0.7, 1.5 * half ** (-1 / size)))


@functools.lru_cache(maxsize=64)
def grid_table(count: int, size: int) -> Table:
    """The trapezoidal rule in one or two dimensions. On a smooth density its error falls exponentially."""
    side = max(2, round(count ** (1 / size)))
    end = math.asinh(min(8.0, 2 + side / 3) / _GRID_BEND)
    angles, step = np.linspace(-end, end, side, retstep=True)
    mesh = np.stack(np.meshgrid(*[angles] * size), axis=-1).reshape(-1, size)
    volumes = np.log(_GRID_BEND * step * np.cosh(mesh)).sum(axis=1)
    return Table(_GRID_BEND * np.sinh(mesh), volumes, 0.35 * _GRID_BEND * float(step))


@dataclass(frozen=True)
class Shape:
    """What is known of the law of the position when the problem is compiled."""

    size: int
    separable: bool
    gaussian: bool

    @property
    def together(self) -> int:
        """How many entries share a weight."""
        return 1 if self.separable else self.size

    @property
    def probes(self) -> int:
        return 2 * self.together if self.gaussian else max(16, 2 * self.together)

    @property
    def on_grid(self) -> bool:
        return self.together <= 2 and not self.gaussian

    def least_effort(self) -> Effort:
        if self.gaussian:
            return Effort(2 * self.together, flows=1)
        if self.together == 1:
            return Effort(24)
        return Effort(121 if self.on_grid else max(64, 2 * self.size), flows=3)

    def table(self, effort: Effort, variant: int) -> Table:
        if self.on_grid:
            return grid_table(effort.particles, self.together)
        return normal_table(effort.particles, self.together, variant)

    def work(self, effort: Effort) -> float:
        """Evaluations of the energy on one path in one step."""
        weighing = effort.particles * (1 + effort.looks * (1.5 + 4 * (effort.moves + bool(effort.moves))))
        return effort.rounds * (3 * effort.flows * self.probes + weighing)

    def inputs(self, effort: Effort, factor: np.ndarray, variant: int, step: float) -> tuple[Values, dict[str, int]]:
        """The buffers and the integers that give a cloud this effort, and the correlation `factor` factor'."""
        if self.together == 1:
            return _uncorrelated_inputs(self, effort, variant, step)
        return self._inputs(effort, factor, variant, step)

    def _inputs(self, effort: Effort, factor: np.ndarray, variant: int, step: float) -> tuple[Values, dict[str, int]]:
        table, probes = self.table(effort, variant), normal_table(self.probes, self.together, variant).normals
        if self.together == 1:
            offsets, probes = (np.repeat(each, self.size, axis=1) for each in (table.normals, probes))
            buffers = {"cloud offsets": offsets, "probe offsets": probes, "cloud volumes": table.volumes}
        else:
            buffers = {
                "cloud offsets": table.normals @ factor.T,
                "probe offsets": probes @ factor.T,
                "cloud volumes": table.volumes + np.log(np.diag(factor)).sum(),
                "cloud normals": table.normals,
                "cloud factor": factor,
                "cloud factor transposed": factor.T,
                "cloud correlation": factor @ factor.T,
                "cloud ease": 1 / np.square(np.linalg.inv(factor)).sum(axis=0),
                "temper ladder": np.linspace(0, 1, effort.moves + 2) ** (2.5 if effort.wide else 1),
            }
        scalars = {
            "cloud gap": table.gap,
            "longest flow": min(step, 1.0),
            "longest move": 1.7 * step * self.together ** (-1 / 6),
            "move spread": 2.5 if effort.wide else 0.7,
        }
        sizes = {"particles": len(table.normals), "probes": len(probes), "temper count": effort.moves + 2}
        sizes |= {"rounds": effort.rounds, "flows": effort.flows, "looks": effort.looks, "wide": int(effort.wide)}
        sizes |= {"moves": effort.moves + 1, "annealing": int(effort.moves > 0)}
        return buffers | {name: np.array(value) for name, value in scalars.items()}, sizes


@functools.lru_cache(maxsize=256)
def _uncorrelated_inputs(shape: Shape, effort: Effort, variant: int, step: float) -> tuple[Values, dict[str, int]]:
    return shape._inputs(effort, np.eye(1), variant, step)
