"""The method of multipliers: solve with a penalty, then raise each multiplier by what its constraint still lacks."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from ..device import Paths
from ..earlier import nearest_knots
from ..errors import SolveError, located
from ..finite.law import LawRollouts
from ..finite.rollouts import Rollouts
from ..model import Values
from ..run import Run
from .search import Search, changed
from .units import random_line, refresh, step_to_change
from .warm_start import kicked

_STIFFNESS = 20  # times the cost's own curvature
_FAR = 10  # moderate changes in the cost
_MOST_SCOUTINGS = 8
_ROUNDING = 1e-9
_GROUPS, _WORK = 8, 4e9
_TOLERANCE, _TOLERANCE_WITHOUT_NOISE = 5e-4, 1e-6  # of the change that a moderate move makes in a constraint


def idle_penalties(run: Run) -> Values:
    buffers = {}
    for each in run.facts["constraints"]:
        buffers[f"{each['name']} multipliers"] = np.zeros((run.steps + 1, *each["shape"]))
        buffers[f"{each['name']} stiffness"] = np.zeros(each["shape"])
    return buffers


def excesses(point: Rollouts, paths: Paths) -> Values:
    """By how much each constraint fails at each of its times."""
    if not (constraints := point.run.facts["constraints"]):
        return {}
    assert isinstance(point, LawRollouts)
    tables = point.settled(paths).buffers
    return {each["name"]: tables[f"{each['name']} means"][_rows(each)] for each in constraints}


def carry_multipliers(search: Search, earlier: Run, multipliers: np.ndarray) -> None:
    """Starts from those that an earlier search concluded with, if its constraints were of the same kinds."""
    here, there = (run.facts["constraints"] for run in (search.run, earlier))
    if [(each["shape"], _rows(each)) for each in here] != [(each["shape"], _rows(each)) for each in there]:
        return
    for each in here:
        name, count = f"{each['name']} multipliers", len(range(earlier.steps + 1)[_rows(each)])
        own, multipliers = np.split(multipliers, [count * math.prod(each["shape"])])
        table = search.point.buffers[name].copy()
        table[_rows(each)] = own.reshape(count, *each["shape"])[nearest_knots(len(table[_rows(each)]), count)]
        search.point = changed(search.point, {name: table})


class Constraints:
    def __init__(self, search: Search) -> None:
        self._search, self._all = search, search.run.facts["constraints"]
        self._scales: Values = {}
        self._worst, self._culprit = math.inf, self._all[0]
        self._stalls = 0  # rounds in a row in which a large miss did not shrink
        _widen_units(search)
        self._stiffen()

    def scout(self, descend: Callable[[Search], None]) -> None:
        """A start may cost far less than the optimum gains, and penalties scaled to it would be walls.

        For as long as a short descent raises the stakes, the search starts again with penalties scaled to those.
        """
        search = self._search
        for _ in range(_MOST_SCOUTINGS):
            start = search.saved()
            descend(search)
            unpenalised = search.saved()
            unpenalised.point, unpenalised.gain = changed(search.point, idle_penalties(search.run)), 0.0
            unpenalised.measure()
            if not _FAR * self._change < (stakes := unpenalised.moderate_change()) < math.inf:
                return
            search.restore(start)
            search.point = changed(search.point, idle_penalties(search.run))
            search.least_change, search.first_units = stakes, {}
            refresh(search)
            self._stiffen()

    def _stiffen(self) -> None:
        """Scales each penalty by what a moderate move does to its constraint."""
        search = self._search
        run, here, self._change = search.run, self._excesses(search.point, 1)[0], search.moderate_change()
        nearby = [self._excesses(changed(search.point, kicked(search, 1.0)), 1)[0] for _ in range(4)]
        for each in self._all:
            name = each["name"]
            moves = np.nan_to_num([np.abs(other[name] - here[name]).max(axis=0) for other in nearby], posinf=0)
            scale = np.maximum(np.median(moves, axis=0), here[name].max(axis=0) / 10)
            self._scales[name] = scale = np.where(
                scale > 0, scale, np.abs(here[name]).max(axis=0) + (not here[name].any())
            )
            duration = run.dt * max(1, run.steps / 4) if each["running"] else 1
            stiffness = _STIFFNESS * self._change / (np.where(scale > 0, scale, 1) ** 2 * duration)
            search.point = changed(search.point, {f"{name} stiffness": stiffness})

    def enforce(self, descend: Callable[[Search], None], rounds: int, share: float, slack: float = 1) -> None:
        """Alternates descents with updates, on a `share` of what is left to spend, until the constraints hold."""
        search = self._search
        with search.portion(share):
            for left in range(rounds, 0, -1):
                search.measure()
                gain = search.gain
                with search.portion(min(1, 2 / left)):
                    descend(search)
                if search.run.watch.stopped:  # what an unfinished descent misses says nothing of the multipliers
                    self._worst = math.inf
                    break
                if slack > 1 and search.gain == gain:  # nor does a rough one that found no better point
                    break
                self._update()
                self._refuse_if(self._stalls >= 3)
                if (self._worst <= slack and not (search.planned and share == 1)) or search.used() >= 1:
                    break

    def conclude(self) -> np.ndarray:
        """The multipliers, in the order written. The point keeps them, and so prices the Lagrangian."""
        search = self._search
        self._refuse_if(self._worst > 30)
        search.converged &= self._worst <= 5
        search.point = changed(search.point, {f"{e['name']} stiffness": np.zeros(e["shape"]) for e in self._all})
        found = [search.point.buffers[f"{each['name']} multipliers"][_rows(each)] for each in self._all]
        return np.concatenate([each.ravel() for each in found])

    def _refuse_if(self, hopeless: bool) -> None:
        if hopeless and self._search.planned is None and not self._search.run.watch.stopped:
            hint = "no policy was found that comes close; loosen it, or check the bounds on the controls"
            raise SolveError(located(self._culprit["place"], "this constraint cannot be met", hint))

    def _update(self) -> None:
        search = self._search
        buffers, (found, errors), new = search.point.buffers, self._excesses(search.point, _GROUPS), Values()
        share, misses = _TOLERANCE if search.run.facts["random"] else _TOLERANCE_WITHOUT_NOISE, []
        for each in self._all:
            name, rows = each["name"], _rows(each)
            multipliers, stiffness = buffers[f"{name} multipliers"].copy(), buffers[f"{name} stiffness"]
            miss = np.maximum(found[name], -multipliers[rows] / stiffness)
            multipliers[rows] += stiffness * miss
            misses.append(np.max(np.abs(miss) / (3 * errors[name] + share * self._scales[name] + 1e-300)))
            slow = misses[-1] > max(10, self._worst / 3)
            new |= {
                f"{name} multipliers": np.maximum(multipliers, 0),
                f"{name} stiffness": stiffness * (4 if slow else 1),
            }
        self._stalls = self._stalls + 1 if max(misses) > max(100, 0.9 * self._worst) else 0
        self._worst, self._culprit = max(misses), self._all[int(np.argmax(misses))]
        search.point = changed(search.point, new)
        search.least_change *= not (search.value or search.spread)

    def _excesses(self, point: Rollouts, groups: int) -> tuple[Values, Values]:
        """The means over groups of paths, and their standard errors."""
        paths = self._search.fresh(
            int(np.clip(_WORK / _GROUPS / point.work(), 256, 1 << 15)) // 2 * 2 if groups > 1 else 512
        )
        every = [replace(paths, first=n * paths.count) for n in range(groups if paths.count > 1 else 1)]
        tables = [excesses(point, each) for each in every]
        found = {name: np.array([each[name] for each in tables]) for name in tables[0]}
        errors = {name: values.std(axis=0) / math.sqrt(max(1, len(every) - 1)) for name, values in found.items()}
        return {name: values.mean(axis=0) for name, values in found.items()}, errors


def _widen_units(search: Search) -> None:
    """A start may cost next to nothing. Units then go by the cost of going a good part of the way to feasibility."""
    line, paths = random_line(search), search.fresh(256)

    @functools.cache
    def measured(distance: float) -> tuple[list[np.ndarray], np.ndarray]:
        point = line(distance)
        assert isinstance(point, LawRollouts)
        return list(excesses(point, paths).values()), point.settled(paths).held().outputs(paths)["path cost"]

    def flat(tables: Iterable[np.ndarray]) -> np.ndarray:
        return np.concatenate([table.max(axis=0).ravel() for table in tables])

    here, costs = measured(0)
    if not (unmet := flat(here) > 0).any():
        return

    def progress(step: float) -> float:
        moves = [flat(np.abs(a - b) for a, b in zip(measured(end)[0], here, strict=True)) for end in (step, -step)]
        share = float(np.nan_to_num(np.max(moves, axis=0) / flat(here), nan=math.inf)[unmet].min())
        return share if share > _ROUNDING else 0.0

    step = step_to_change(progress, 1.0, math.inf, 1 / 3)
    change = float(np.fmax(*(np.abs(measured(end)[1] - costs).mean() for end in (step, -step))))
    if (_FAR * search.moderate_change() if search.value or search.spread else 0) < change < math.inf:
        search.least_change, search.first_units = change, {}
        search.probed = {name: step * unit for name, unit in search.probed.items()}
        refresh(search)


def _rows(constraint: dict[str, Any]) -> slice:
    return slice(0 if constraint["running"] else -1, None if constraint["at horizon"] else -1)
