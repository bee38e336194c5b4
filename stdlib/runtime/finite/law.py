"""Forward runs of a problem that reads the law of its state. `stdlib/finite/law.py` has the method."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..device import Paths
from ..earlier import nearest_knots
from ..model import Values
from ..result import Estimate, Trajectories, sample_mean
from ..run import Run
from .distances import with_anchors
from .rollouts import ESTIMATES, Rollouts, mirrored
from .tallies import Target, shortfalls, widened

EXACT = 1e-9  # of the first change in the tables
_CLOSE = 1e-3
_ROUNDING = {"float32": 1e-6, "float64": 1e-14}
_FEW = 64  # paths that replace a blind guess at the tables
_GROUPS, _GROUPS_COMPARED = 16, 8
_FIRST_GROUP, _LARGEST_GROUP = 512, 1 << 17
_EXTRA_BUDGET = 4  # for the passes that the tables take, and for the variance that they add


def rollouts_of(run: Run, buffers: Values | None = None, sizes: Mapping[str, int] | None = None) -> Rollouts:
    return (LawRollouts if run.facts["law"] else Rollouts)(run, buffers or {}, sizes or {})


def repeat_until_fixed(
    update: Callable[[Values], Values], tables: Values, run: Run, precision: str, tolerance: float
) -> Values:
    """Each update makes one more row exact, since a row depends only on earlier ones. Most need far fewer."""
    law, first = run.facts["law"], None
    for _ in range(law["depth"] * (run.steps + 1 if law["feeds back"] else 1)):
        found = update(tables)
        changes = np.array([np.abs(found[name] - tables[name]).max() for name in tables])
        rounding = np.array([np.abs(table).max() for table in found.values()]) * _ROUNDING[precision]
        if first is not None and (changes <= tolerance * first + rounding).all():
            break
        if np.isfinite(changes).all():
            first = changes if first is None else np.maximum(first, changes)
        tables = {name: _filled(table) for name, table in found.items()}
    return found


def _filled(table: np.ndarray) -> np.ndarray:
    """A guess in place of rows that a poor guess at earlier ones has spoilt."""
    finite = np.isfinite(table).reshape(len(table), -1).all(axis=1)
    return np.nan_to_num(table[np.maximum.accumulate(np.arange(len(table)) * finite)], nan=1, posinf=1, neginf=1)


@dataclass(frozen=True)
class LawRollouts(Rollouts):
    """The tables among its buffers are a first guess. Each run settles them on its own paths."""

    def tables(self, kind: str = "means") -> Values:
        tables = {}
        for name, shape in self.run.facts["law"]["means"]:
            shape, known = (self.run.steps + 1, *shape), self.buffers.get(f"{name} {kind}", np.empty(0))
            tables[f"{name} {kind}"] = (
                _filled(known) if known.shape == shape else np.full(shape, float(kind == "means"))
            )
        return tables

    def held(self, tables: Values | None = None) -> Rollouts:
        """Independent paths that read some tables as they are."""
        return Rollouts(self.run, self.buffers | (tables or {}), self.sizes)

    def settled(self, paths: Paths, precision: str = "float64", tolerance: float = EXACT) -> LawRollouts:
        return self._settled(mirrored(self.run, paths), precision, tolerance)[0]

    def _settled(
        self, launches: list[tuple[Paths, int]], precision: str, tolerance: float
    ) -> tuple[LawRollouts, list[Values]]:
        """Also returns the outputs of the last pass, which read the tables before their last update."""
        point, outputs, count = (
            self._with_fitting_multipliers(),
            list[Values](),
            sum(each.count for each, _ in launches),
        )

        def update(tables: Values) -> Values:
            nonlocal point, outputs
            point = with_anchors(replace(point, buffers=point.buffers | tables), launches[0][0], count, precision)
            outputs = [point.held().outputs(paths, precision, mirror=mirror) for paths, mirror in launches]
            return {name: np.sum([each[f"{name} total"] for each in outputs], axis=0) / count for name in tables}

        tables = self.tables()
        blind = any(len(self.buffers.get(name, ())) != len(table) for name, table in tables.items())
        # A blind guess may be off by any multiple of the states' spread, so no share of its error is small enough.
        if blind and self.run.facts["law"]["feeds back"]:
            if count > _FEW:
                tables = self.settled(replace(launches[0][0], count=_FEW), precision).tables()
            else:
                tolerance = 0
        tables = repeat_until_fixed(update, tables, self.run, precision, tolerance)
        return replace(point, buffers=point.buffers | tables), outputs

    def _with_fitting_multipliers(self) -> LawRollouts:
        """A constraint has a multiplier for each step and one for the horizon, perhaps from another grid."""
        fitted = {}
        for name in (f"{each['name']} multipliers" for each in self.run.facts.get("constraints", ())):
            table = self.buffers[name]
            fitted[name] = table[[*nearest_knots(self.run.steps, len(table) - 1), -1]]
        return replace(self, buffers=self.buffers | fitted)

    def _among(self, paths: Paths, precision: str, mirror: int | None = None) -> Rollouts:
        return self._settled([(paths, mirror or self.sizes.get("mirror", 1))], precision, EXACT)[0].held()

    def outputs(self, paths: Paths, precision: str = "float64", **changed: int) -> Values:
        return self._among(paths, precision, changed.get("mirror")).outputs(paths, precision, **changed)

    def require_finite(self, outputs: Values, paths: Paths, precision: str = "float64") -> None:
        self._among(paths, precision).require_finite(outputs, paths, precision)

    def cost_samples(self, paths: Paths) -> np.ndarray:
        if not self.run.facts["random"]:
            return super().cost_samples(paths)
        group = replace(paths, count=max(32, paths.count // _GROUPS_COMPARED // 4 * 4))
        return self._samples(group, _GROUPS_COMPARED, "float64")["path cost"]

    def estimates(
        self, paths: int | None, precision: str, budget: float, target: Target
    ) -> tuple[Estimate, dict[str, Estimate], int]:
        facts = self.run.facts
        if not facts["random"]:
            return super().estimates(paths, precision, budget, target)
        passes = 1 if facts["law"]["separable"] else 8
        most = int(np.clip(_EXTRA_BUDGET * budget / (passes * _GROUPS * self.work()), 64, _LARGEST_GROUP))
        count = max(4, paths // _GROUPS // 4 * 4) if paths else min(_FIRST_GROUP, most // 4 * 4)
        for last in (bool(paths), True):
            began = time.monotonic()
            samples = self._samples(Paths(count, self.run.seed, ESTIMATES), _GROUPS, precision, refuse=True)
            samples["path cost"] *= facts["sign"]
            found = {name: widened(sample_mean(values), _GROUPS) for name, values in samples.items()}
            shortfall = shortfalls(found, target, facts).max()
            if last or shortfall <= 1 or count > most / 2:
                break
            wanted, watch = int(min(most, 1.2 * count * shortfall)), self.run.watch
            if not (affordable := watch.affordable(count, began, wanted) or watch.affordable(count, began, 2 * count)):
                break
            count = int(min(wanted, affordable)) // 4 * 4
        return found["path cost"], {name: found[f"report {name}"] for name, _, _ in facts["reports"]}, count * _GROUPS

    def _samples(self, first: Paths, groups: int, precision: str, refuse: bool = False) -> Values:
        """One sample of each outcome for each group of paths, rid by the jackknife of the bias of a finite crowd."""
        every = [replace(first, first=first.first + n * first.count) for n in range(groups)]
        start = self.settled(replace(first, count=min(first.count, 256)), precision, _CLOSE)
        if self.run.facts["law"]["separable"]:
            rows = start._leaving_each_out(every, precision, refuse)
        else:
            rows = [start._against_halves(paths, precision, refuse) for paths in every]
        return {name: np.stack([row[name] for row in rows], axis=-1) for name in rows[0]}

    def _leaving_each_out(self, groups: list[Paths], precision: str, refuse: bool) -> list[Values]:
        """The tables add the same to every path, so one path shows what other tables would have added."""
        measured = []
        for paths in groups:
            point, outputs = self._settled(mirrored(self.run, paths), precision, _CLOSE)
            measured.append(self._outcomes(point.held(self.tables()), paths, outputs, refuse) | point.tables_as_found())
        one, count = replace(groups[0], count=1), len(groups)
        before = self.held(self.tables()).outputs(one, precision)

        def pooled(kept: list[Values]) -> Values:
            means = _mean(kept)
            held = self.held({name: means.pop(name) for name in self.tables()})
            after = held.outputs(one, precision)
            if refuse:
                held.require_finite(after, one, precision)
            return {name: mean + (after[name] - before[name])[..., 0] for name, mean in means.items()}

        whole, parts = pooled(measured), [pooled(measured[:n] + measured[n + 1 :]) for n in range(count)]
        return [{name: count * whole[name] - (count - 1) * part[name] for name in whole} for part in parts]

    def tables_as_found(self) -> Values:
        return {name: self.buffers[name] for name in self.tables()}

    def _against_halves(self, paths: Paths, precision: str, refuse: bool) -> Values:
        def crowd(some: Paths) -> Values:
            held = self.settled(some, precision, _CLOSE).held()
            outputs = [held.outputs(half, precision, mirror=mirror) for half, mirror in mirrored(self.run, some)]
            return self._outcomes(held, some, outputs, refuse)

        half = replace(paths, count=paths.count // 2)
        following = replace(half, first=half.first + mirrored(self.run, half)[0][0].count)
        whole, halves = crowd(paths), _mean([crowd(half), crowd(following)])
        return {name: 2 * whole[name] - halves[name] for name in whole}

    def _outcomes(self, held: Rollouts, paths: Paths, outputs: list[Values], refuse: bool) -> Values:
        for (half, mirror), each in zip(mirrored(self.run, paths), outputs, strict=True) if refuse else ():
            replace(held, sizes={**held.sizes, "mirror": mirror}).require_finite(each, half)
        names = ["path cost", *(f"report {name}" for name, _, _ in self.run.facts["reports"])]
        return _mean({name: each[name].mean(axis=-1) for name in names} for each in outputs)

    def in_large_crowd(self) -> Rollouts:
        work = 3e9 / (16 if self.run.watch.hurried else 1)
        count = int(np.clip(work / self.work(), 1024, 1 << 15)) // 2 * 2 if self.run.facts["random"] else 1
        return self.settled(Paths(count, self.run.seed, ESTIMATES), tolerance=_CLOSE).held()

    def simulate(
        self, paths: int = 1000, params: Mapping[str, Any] | None = None, seed: int | None = None
    ) -> Trajectories:
        """Fresh members of a large crowd under this policy, perhaps in a world with other params."""
        with np.errstate(all="ignore"):
            return replace(self, run=self.run.with_params(params)).in_large_crowd().simulate(paths, None, seed)


def _mean(rows: Iterable[Values]) -> Values:
    listed = list(rows)
    return {name: np.mean([row[name] for row in listed], axis=0) for name in listed[0]}
