"""Logged episodes, from arrays or a CSV file, and what they say about the unknowns."""

from __future__ import annotations

import csv
import math
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import SpecError, located
from ..run import Run
from .posterior import Posterior, by_name, labels, stretches, unknown_values

_GRID_TOLERANCE = 0.02  # of a step: times are often saved with few digits


@dataclass(frozen=True)
class Logs:
    states: np.ndarray  # (episodes, steps + 1, d)
    actions: np.ndarray  # (episodes, steps, p)

    @classmethod
    def of_arrays(cls, run: Run, states: Any, actions: Any) -> Logs:
        """One episode may come without the first dimension, and a single state or action without the last."""
        found = _checked(run, "states", states, run.steps + 1)
        if actions is None and not run.facts["controls"]:
            return cls(found, np.zeros((len(found), run.steps, 0)))
        taken = _checked(run, "actions", actions, run.steps)
        if len(taken) != len(found):
            raise SpecError(f"the states hold {len(found)} episodes, but the actions hold {len(taken)}")
        return cls(found, taken)

    @classmethod
    def of_file(cls, run: Run, file: str | os.PathLike[str]) -> Logs:
        path = Path(file)
        try:
            with path.open(encoding="utf-8-sig", newline="") as text:
                reader = csv.reader(text, skipinitialspace=True)
                rows = [(reader.line_num, cells) for cells in reader if any(map(str.strip, cells))]
        except (OSError, ValueError, csv.Error) as error:
            raise SpecError(f"cannot read the log {path}: {getattr(error, 'strerror', None) or error}") from None
        if len(rows) < 2:
            raise SpecError(f"{path.name} holds no episodes; it needs a line of headings, then a line a time")
        return _Table(run, path.name, rows[0][1]).read(rows[1:])

    def add_to(self, run: Run, posterior: Posterior) -> None:
        gram, cross = 0.0, 0.0
        for step in range(run.steps):
            found = self._transition(run, step)
            gram = gram + np.einsum("kie,kje->ij", found["features"], found["features"])
            cross = cross + np.einsum("kie,kje->ij", found["features"], found["surprises"])
        posterior.add(np.array([gram]), np.array([cross]), unknown_values(run))

    def misfits(self, run: Run) -> list[str]:
        """Warnings about states whose steps are further from the run's system than its noise explains."""
        squares = np.mean([self._transition(run, step)["whitened"] ** 2 for step in range(run.steps)], axis=(0, 2))
        allowed = 1.5 + 6 * math.sqrt(2 / self.states[:, 1:, 0].size)
        return [
            f"the logged steps of {label} stray {math.sqrt(square):.3g} times as far as its noise explains, so the "
            "posterior is too narrow; check the noise, the drift and the time step"
            for label, square in zip(labels(run.facts["observed"]), squares, strict=True)
            if square > allowed
        ]

    def _transition(self, run: Run, step: int) -> dict[str, np.ndarray]:
        facts = run.facts
        buffers = by_name(facts["states"], self.states[:, step].T) | by_name(facts["controls"], self.actions[:, step].T)
        buffers |= {f"{name} after": x for name, x in by_name(facts["states"], self.states[:, step + 1].T).items()}
        found = run.call("transition", buffers, {"step": step, "paths": len(self.states)})
        finite = np.isfinite(found["whitened"]).all(axis=0) & np.isfinite(found["features"]).all(axis=(0, 1))
        if not finite.all():
            message = f"the dynamics are undefined at t = {step * run.dt:g} of logged episode {finite.argmin()}"
            raise SpecError(located(facts["observed"][0][2], message, "look for a log or root of a negative number"))
        return found


def _checked(run: Run, kind: str, given: Any, rows: int) -> np.ndarray:
    names = labels(run.facts["states" if kind == "states" else "controls"])
    wanted = f"the {kind} must be an array of shape (episodes, {rows}, {len(names)})"
    try:
        values = run.device.to_numpy(given)
    except (TypeError, ValueError, OverflowError):
        raise SpecError(f"{wanted}, of numbers and with every episode equally long") from None
    shape = values.shape
    if len(names) == 1 and values.ndim in (1, 2) and shape[-1] == rows and shape != (rows, 1):
        values = values[..., None]
    values = values[None] if values.ndim == 2 else values
    if values.shape[1:] != (rows, len(names)) or not len(values):
        found = "none were given" if given is None else f"they have shape {shape}"
        raise SpecError(f"{wanted}, as the horizon has {run.steps} steps, but {found}")
    for episode, step, entry in np.argwhere(~np.isfinite(values))[:1]:
        place = f"{kind}[{episode}, {step}, {entry}] is {str(values[episode, step, entry]).replace('nan', 'NaN')}"
        raise SpecError(f"{place}: {names[entry]} has no value at step {step} of episode {episode}")
    return values


class _Table:
    """A CSV log: a line for each episode and time, in any order. An episode's last line needs no actions."""

    def __init__(self, run: Run, name: str, headings: list[str]) -> None:
        self._run, self._name, self._headings = run, name, [heading.strip() for heading in headings]
        self._episode, self._time = self._column("episode"), self._column("time", "t")
        self._states, self._actions = (self._columns(run.facts[kind]) for kind in ("states", "controls"))

    def _columns(self, declared: Any) -> list[int]:
        """An entry x[0] may also be headed x0 or x_0."""
        found = []
        for name, shape, _ in stretches(declared):
            for index in np.ndindex(*shape):
                joined = "_".join(map(str, index))
                others = [f"{name}{joined}", f"{name}_{joined}"] if shape else []
                found.append(self._column(f"{name}{list(index) or ''}", *others, *[name] * (math.prod(shape) == 1)))
        return found

    def _column(self, *spellings: str) -> int:
        for spelling in spellings:
            places = [
                n for n, each in enumerate(self._headings) if re.sub(r"\s", "", each) == spelling.replace(" ", "")
            ]
            if len(places) > 1:
                raise SpecError(f"{self._name}, line 1: there is more than one column {spelling}")
            if places:
                return places[0]
        known = ", ".join(self._headings[:20])
        raise SpecError(f"{self._name}, line 1: there is no column {spellings[0]}; between commas it has {known:.200}")

    def _number(self, line: int, cells: list[str], column: int) -> float:
        cell = cells[column].strip() if column < len(cells) else ""
        try:
            if math.isfinite(number := float(cell)):
                return number
        except ValueError:
            pass
        found = repr(cell[:40]) if cell else "nothing"
        raise SpecError(f"{self._name}, line {line}: the column {self._headings[column]} has {found} for a number")

    def read(self, rows: list[tuple[int, list[str]]]) -> Logs:
        steps, dt, episodes = self._run.steps, self._run.dt, dict[str, dict[int, tuple[int, list[str]]]]()
        for line, cells in rows:
            place, time = f"{self._name}, line {line}", self._number(line, cells, self._time)
            if any(map(str.strip, cells[len(self._headings) :])):
                raise SpecError(f"{place}: there are {len(cells)} values, but {len(self._headings)} headings")
            if not (episode := "".join(cells[self._episode : self._episode + 1]).strip()):
                raise SpecError(f"{place}: the column episode is empty")
            step = round(min(max(time / dt, -1), steps + 1))
            if not (0 <= step <= steps and abs(time / dt - step) <= _GRID_TOLERANCE):
                raise SpecError(f"{place}: the time {time:g} is not one of 0, {dt:g}, ..., {steps * dt:g}")
            if (first := episodes.setdefault(episode, {}).setdefault(step, (line, cells))[0]) != line:
                raise SpecError(f"{place}: episode {episode} already has the time {time:g}, on line {first}")
        states, actions = [], []
        for episode, lines in episodes.items():
            if (gap := next((step for step in range(steps + 1) if step not in lines), None)) is not None:
                near = lines[gap - 1 if gap else min(lines)][0]
                raise SpecError(
                    f"{self._name}, line {near}: episode {episode} has a gap: no line for time {gap * dt:g}"
                )
            states.append([[self._number(*lines[k], n) for n in self._states] for k in range(steps + 1)])
            actions.append([[self._number(*lines[k], n) for n in self._actions] for k in range(steps)])
        return Logs(np.array(states), np.array(actions))
