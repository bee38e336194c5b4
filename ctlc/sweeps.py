"""One problem solved over a grid of params."""

from __future__ import annotations

import csv
import html
import io
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ctlc.arguments import param_arrays
from ctlc.stdlib.runtime.display.table import rows as table_rows
from ctlc.stdlib.runtime.errors import SolveError, SpecError
from ctlc.stdlib.runtime.result import Estimate, Result, _plain
from ctlc.stdlib.runtime.run import Progress
from ctlc.stdlib.runtime.solver import Solver

_FIGURES = ("value", "objective", "bound", "reports", "learned", "sensitivities", "multipliers", "theta")
_FIGURES_OF_CHAINS = ("exponents", "moment_exponents", "eigenvalues", "spectral_gap")
_MOST_COLUMNS = 8  # of figures in the printed table
_MOST_POINTS = 1_000_000


@dataclass(frozen=True)
class Point:
    """The swept params at one point of the grid, and the result there or why there is none."""

    params: dict[str, Any]
    result: Result | None
    error: str | None = None

    @property
    def label(self) -> str:
        return ", ".join(f"{name}={_text(value)}" for name, value in self.params.items())

    def figures(self) -> dict[str, Any]:
        """The fields that are worth comparing, with no nesting."""
        if (result := self.result) is None:
            return {}
        fields = {name: getattr(result, name) for name in (*_FIGURES, *_FIGURES_OF_CHAINS)}
        if result.objective and result.value and result.objective.mean == result.value.mean:
            del fields["objective"]
        if result.regret:
            fields["regret"] = Estimate(result.regret.mean[-1], result.regret.stderr[-1])
        found: dict[str, Any] = {}
        for name, field in fields.items():
            if isinstance(field, Mapping):
                found |= {f"{name}.{key}": each for key, each in field.items()}
            elif field is not None:
                found[name] = field
        return dict(entry for name, figure in found.items() for entry in _entries(name, figure))


@dataclass(frozen=True, repr=False)
class Sweep:
    """The points of a grid in order, with the last param changing fastest."""

    points: list[Point]
    interrupted: bool = False  # by Ctrl-C, so that the last points are missing

    @property
    def results(self) -> list[Result | None]:
        return [point.result for point in self.points]

    def rows(self) -> list[dict[str, Any]]:
        """A dictionary of plain values for each point, as `pandas.DataFrame` takes them."""
        rows = []
        for point in self.points:
            row: dict[str, Any] = {}
            for name, figure in point.figures().items():
                estimate = isinstance(figure, Estimate)
                row |= {name: figure.mean, f"{name}.stderr": figure.stderr} if estimate else {name: figure}
            notes = point.result.warnings if point.result else [f"failed: {point.error}"]
            row["notes"] = " ".join(note.partition("\n")[0] for note in notes)
            own = dict(entry for name, value in point.params.items() for entry in _entries(name, value))
            rows.append({f"params.{name}" if name in row else name: value for name, value in own.items()} | row)
        names = sorted(dict.fromkeys(name for row in rows for name in row), key=lambda name: name == "notes")
        return [{name: row.get(name) for name in names} for row in rows]

    def to_list(self) -> list[dict[str, Any]]:
        """For JSON: each point's params and error, and its result's `to_dict`."""
        return [
            {"params": _plain(each.params), "error": each.error, **(each.result.to_dict() if each.result else {})}
            for each in self.points
        ]

    def csv(self) -> str:
        text, rows = io.StringIO(), self.rows()
        csv.writer(text, lineterminator="\n").writerows([*rows[:1], *(row.values() for row in rows)])
        return text.getvalue()

    def _table(self) -> tuple[list[list[str]], str]:
        """The cells with their headings first, and a remark on what is left out."""
        figures = [point.figures() for point in self.points]
        names = list(dict.fromkeys(name for each in figures for name in each))
        shown = names[:_MOST_COLUMNS]
        table = [[*self.points[0].params, *(name.removeprefix("reports.") for name in shown), ""]]
        for point, found in zip(self.points, figures, strict=True):
            cells = [next(table_rows(name, found[name]))[1] if name in found else "" for name in shown]
            note = "failed" if point.result is None else "see warnings" if point.result.warnings else ""
            table.append([*map(_text, point.params.values()), *cells, note])
        return table, f"The CSV has {len(names) - len(shown):,} more figures." if names != shown else ""

    def __repr__(self) -> str:
        table, remark = self._table()
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
        return "\n".join([*lines, remark]).rstrip()

    def _repr_html_(self) -> str:
        table, remark = self._table()
        tags = ["th", *["td"] * len(self.points)]
        rows = ["".join(f"<{tag}>{html.escape(c)}</{tag}>" for c in row) for tag, row in zip(tags, table, strict=True)]
        return f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>{remark}"


def sweep(
    solver: Solver,
    grid: Mapping[str, Iterable[Any]],
    /,
    algorithm: str | None = None,
    *,
    params: Mapping[str, Any] | None = None,
    callback: Callable[[Progress], object] | None = None,
    **options: Any,
) -> Sweep:
    """Solves at every combination of the values in `grid`, with one seed and so with common random numbers.

    The other arguments are those of `solver.solve`. A point that fails holds its error, and the sweep goes on.
    """
    if not isinstance(solver, Solver):
        raise SpecError("the first argument of sweep is a solver, from ctlc.compile")
    fixed, combinations = param_arrays(params), _combinations(grid)
    if both := [name for name in grid if name in fixed]:
        raise SpecError(f"{both[0]} is both swept and set; give it in one place")
    for swept in combinations:  # a mistake in the last point should not wait for all the others
        try:
            solver._model.resolve(solver._data, fixed | param_arrays(swept))
        except SpecError as error:
            raise SpecError(f"at {Point(swept, None).label}: {error}") from None
    points: list[Point] = []
    for n, swept in enumerate(combinations, 1):

        def tell(now: Progress, n: int = n) -> object:
            return callback and callback(replace(now, phase=f"{n}/{len(combinations)} {now.phase}"))

        try:
            result = solver.solve(algorithm, params=fixed | swept, callback=tell if callback else None, **options)
        except SolveError as error:
            points.append(Point(swept, None, str(error)))
            continue
        except KeyboardInterrupt:
            if not points:
                raise
            return Sweep(points, interrupted=True)
        points.append(Point(swept, result))
        if result.stopped == "interrupt":
            return Sweep(points, interrupted=True)
    return Sweep(points)


def _combinations(grid: Mapping[str, Iterable[Any]]) -> list[dict[str, Any]]:
    if not isinstance(grid, Mapping) or not grid:
        raise SpecError('a grid maps the names of params to their values, as in {"r": [0.1, 0.2]}')
    axes, size = [], 1
    for name, values in grid.items():
        try:
            axes.append([np.array(value, float).tolist() for value in ([] if isinstance(values, str) else values)])
        except (TypeError, ValueError, OverflowError):
            axes.append([])
        if not (size := size * len(axes[-1])):
            raise SpecError(f"the values of {name} to sweep must be a list of numbers or arrays, such as [0.1, 0.2]")
    if size > _MOST_POINTS:
        raise SpecError(f"this grid has {size:,} points, and the limit is {_MOST_POINTS:,}")
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*axes)]


def _entries(name: str, figure: Any) -> Iterator[tuple[str, Any]]:
    """An array, or an estimate of one, as single numbers or estimates."""
    estimate = isinstance(figure, Estimate)
    parts = np.broadcast_arrays(*((figure.mean, figure.stderr) if estimate else (figure,)))
    for index in np.ndindex(parts[0].shape):
        numbers = [part[index].item() for part in parts]
        yield f"{name}{list(index) or ''}", Estimate(*numbers) if estimate else numbers[0]


def _text(value: Any) -> str:
    return f"[{', '.join(map(_text, value))}]" if isinstance(value, list) else f"{value:.12g}"
