"""Each module here lists `WORKLOADS`: work for ctlc, beside the same work written by hand in JAX."""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from timing import SPECS, best_time

import ctlc

Solve = Callable[..., ctlc.Result]  # `Solver.solve` with the workload's options, the precision and the device bound


@dataclass(frozen=True)
class Workload:
    name: str
    algorithm: str
    spec: str  # the stem of a file in benchmarks/specs
    states: int
    work: str  # what both sides do
    rival: Callable[[], float]  # seconds of the fastest JAX variant, in the precision that JAX is set to
    options: dict[str, Any] = field(default_factory=dict)
    consts: dict[str, int] = field(default_factory=dict)
    timed: Callable[[Solve], float] = best_time  # seconds that ctlc takes for the work
    flops: float | None = None  # in the work, where dense products make up nearly all of them

    @property
    def file(self) -> Path:
        return SPECS / f"{self.spec}.ctl"


def every_workload() -> list[Workload]:
    modules = [importlib.import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__)]
    return [workload for module in modules for workload in module.WORKLOADS]
