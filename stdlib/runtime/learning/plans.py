"""A policy for each replica, and the paths that follow from them."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

import numpy as np

from ..finite.rollouts import Rollouts
from ..model import Values
from ..run import Run


@dataclass(frozen=True)
class Plans:
    """The last dimension of every array is the replica."""

    estimates: np.ndarray  # of the unknowns, which each policy is the best for
    tables: Values  # what the kernels read
    sizes: dict[str, int] = field(default_factory=dict)
    shared: Values = field(default_factory=dict)  # more for the kernels, with no dimension for replicas
    costs: np.ndarray | None = None  # exact, in the run's own system: of a greedy episode and of a dithered one

    @property
    def replicas(self) -> int:
        return self.estimates.shape[-1]

    def finite(self) -> np.ndarray:
        tables = [table for name, table in self.tables.items() if name != "policy dither"]
        return np.all([np.isfinite(np.einsum("ir->r", table.reshape(-1, self.replicas))) for table in tables], axis=0)

    def mended(self, good: np.ndarray, others: Plans) -> Plans:
        """These plans where they are good, and the others elsewhere."""
        return replace(
            self,
            estimates=np.where(good, self.estimates, others.estimates),
            tables={name: np.where(good, table, others.tables[name]) for name, table in self.tables.items()},
            costs=None if self.costs is None or others.costs is None else np.where(good, self.costs, others.costs),
        )

    def only(self, replica: int) -> Plans:
        tables = {name: table[..., replica : replica + 1] for name, table in self.tables.items()}
        return replace(self, estimates=self.estimates[:, replica : replica + 1], tables=tables, costs=None)

    def rollouts(self, run: Run, paths: int = 1, explores: bool = False, believes: bool = False) -> Rollouts:
        """Path n follows the policy of replica n % replicas, in the run's system or in the one that it believes."""
        replica = np.arange(paths) % self.replicas
        own = {"replica number": replica, "estimated unknowns": self.estimates[:, replica if believes else [0]]}
        flags = {"replicas": self.replicas, "explores": int(explores), "believes": int(believes)}
        if run.facts.get("poles") and "logarithmic states" not in self.shared:  # as in an older file
            own["logarithmic states"] = np.zeros(self.tables["policy centre"].shape[1])
        return Rollouts(run, self.tables | self.shared | own, self.sizes | flags)


def dither_budget(run: Run, noise_cost: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """What each entry's dither may add to an episode's cost. In all, that is about what the noise itself adds.

    A cost that is linear in the noise has only its `spread` to go by.
    """
    scale = np.where(np.abs(noise_cost) > 1e-9 * spread, np.abs(noise_cost), np.where(spread > 0, spread, 1))
    scale = np.where(scale < math.inf, scale, 1)
    return run.options.get("dither", 1) ** 2 * scale / run.facts["free actions"]
