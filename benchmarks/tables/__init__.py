"""Each module here is one table: `rows(settings)` gives its rows, as dictionaries by heading."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from workloads import Solve, Workload

import ctlc

Row = dict[str, Any]


@dataclass(frozen=True)
class Settings:
    workloads: list[Workload]
    precisions: list[str]
    backend: str
    device: str | None

    def solve(self, spec: Path, **consts: int) -> Solve:
        return partial(ctlc.compile(spec, backend=self.backend, consts=consts).solve, device=self.device)

    def solve_workload(self, workload: Workload) -> Solve:
        return partial(self.solve(workload.file, **workload.consts), workload.algorithm, **workload.options)

    def one_of_each_algorithm(self) -> list[Workload]:
        first: dict[str, Workload] = {}
        for workload in self.workloads:
            first.setdefault(workload.algorithm, workload)
        return list(first.values())


def print_table(rows: Iterable[Row]) -> None:
    for number, row in enumerate(rows):
        if not number:
            print(f"| {' | '.join(row)} |\n{'|---' * len(row)}|")
        print(f"| {' | '.join(map(str, row.values()))} |", flush=True)
