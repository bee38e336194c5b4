"""Logged episodes, from arrays or a CSV file."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..csv_table import Table
from ..errors import SpecError
from ..run import Run
from .posterior import labels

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
        """A CSV log has a line for each episode and time, in any order. An episode's last line needs no actions."""
        table = Table(Path(file), "the log", "episode")
        episode, *columns = table.columns(*_headings(run))
        values, state_count = table.numbers(columns), len(labels(run.facts["states"]))
        table.require_numbers(values[:, :1], columns[:1])
        rows = _rows_by_episode_and_step(run, table, episode, values[:, 0])
        values[rows[:, -1], 1 + state_count :] = 0
        table.require_numbers(values, columns)
        return cls(values[rows, 1 : 1 + state_count], values[rows[:, :-1], 1 + state_count :])

    def require_finite(self, run: Run) -> None:
        """Slow, so it is for when the sums have shown that something is amiss."""
        for kind, declared, values in (("states", "states", self.states), ("actions", "controls", self.actions)):
            for episode, step, entry in np.argwhere(~np.isfinite(values))[:1]:
                name, value = labels(run.facts[declared])[entry], str(values[episode, step, entry])
                place = f"{kind}[{episode}, {step}, {entry}] is {value.replace('nan', 'NaN')}"
                raise SpecError(f"{place}: {name} has no value at step {step} of episode {episode}")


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
    return values


def _headings(run: Run) -> Iterator[list[str]]:
    """The ways to head each column of a log. An entry x[0] may also be headed x0 or x_0."""
    declared = [*run.facts["states"], *run.facts["controls"]]
    yield ["episode"]
    yield ["t"] if any(name == "time" for name, _, _ in declared) else ["time", "t"]
    for name, shape, _ in declared:
        for index in np.ndindex(*shape):
            joined = "_".join(map(str, index))
            others = [f"{name}{joined}", f"{name}_{joined}"] if shape else []
            yield [f"{name}{list(index) or ''}", *others, *[name] * (math.prod(shape) == 1)]


def _rows_by_episode_and_step(run: Run, table: Table, column: int, times: np.ndarray) -> np.ndarray:
    steps, dt, lines, episodes = run.steps, run.dt, list[int](), dict[str, dict[int, int]]()
    grid = f"0, {dt:g}, ..., {steps * dt:g}"
    for row, ((line, cells), time) in enumerate(zip(table.rows(), times.tolist(), strict=True)):
        lines.append(line)
        episode, step = cells[column], round(min(max(time / dt, -1), steps + 1))
        if not episode:
            raise table.error(line, "the column episode is empty", "give every line the label of its episode")
        if not (0 <= step <= steps and abs(time / dt - step) <= _GRID_TOLERANCE):
            hint = "each episode starts at 0, and moves by the spec's time step"
            raise table.error(line, f"the time {time:g} is not one of {grid}", hint)
        if (first := episodes.setdefault(episode, {}).setdefault(step, row)) != row:
            message = f"episode {episode} already has the time {time:g}, on line {lines[first]}"
            raise table.error(line, message, "give each episode a label of its own")
    for episode, rows in episodes.items():
        if (gap := next((step for step in range(steps + 1) if step not in rows), None)) is not None:
            message = f"episode {episode} has a gap: no line for time {gap * dt:g}"
            raise table.error(lines[rows[gap - 1 if gap else min(rows)]], message, f"each needs the times {grid}")
    return np.array([[rows[step] for step in range(steps + 1)] for rows in episodes.values()])
