"""Numbers from .csv and .npy files."""

from __future__ import annotations

from pathlib import Path
from tokenize import TokenError

import numpy as np

from ctlc.compiler.arrays import Array
from ctlc.compiler.checker.arguments import Arguments
from ctlc.compiler.checker.limits import LARGEST_DATA_FILE, MOST_ELEMENTS
from ctlc.compiler.checker.shapes import check_size
from ctlc.compiler.checker.sources import is_file
from ctlc.dsl.errors import Span
from ctlc.stdlib.runtime.csv_table import Table
from ctlc.stdlib.runtime.errors import SpecError


def read(call: Arguments) -> Array:
    """A call of csv or npy. A stored spec finds the numbers under the call's own text."""
    context, file = call.context, call.text("file")
    column = call.text("column") if "column" in call else None
    headed = "headings" in call
    if headed and call.whole("headings") != 1:
        raise call.given["headings"].span.error("headings can only be 1", "leave it out for a file that has none")
    key = f'{call.function}("{file}"' + ("" if column is None else f', "{column}"') + ", headings = 1" * headed + ")"

    def load() -> Array:
        if not context.is_stored:
            path = context.folder / file
            _check_file(path, call.span)
            is_csv = call.function == "csv"
            context.tables[key] = _csv(call, path, column, headed) if is_csv else _npy(path, call.span)
            if path not in context.files:
                context.files.append(path)
        elif key not in context.tables:
            raise call.span.error("this data was not stored with the spec", "solve again, and save that result")
        return context.data(context.tables[key], call.span)

    return context.once(key, load)


def _check_file(path: Path, span: Span) -> None:
    if not is_file(path):
        raise span.error(f"there is no file {path}", "the path is taken from the folder of the spec")
    if path.stat().st_size > LARGEST_DATA_FILE:
        raise span.error(f"{path.name} is too large", f"the limit is {LARGEST_DATA_FILE // 2**20} MiB")


def _csv(call: Arguments, path: Path, heading: str | None, headed: bool) -> np.ndarray:
    """The whole table as a matrix, or one column by its heading."""
    span = call.span
    try:
        table = Table(path, "the data", heading, headed)
        columns = range(table.width) if heading is None else table.columns([heading])
        values = table.numbers(columns, MOST_ELEMENTS)
        table.require_numbers(values, columns)
    except SpecError as error:
        message, _, hint = str(error).partition("\nhint: ")
        raise span.error(message, hint) from None
    check_size(values.shape, span)
    if heading is not None:
        call.context.headed_files.add(path)
    elif not headed and (doubt := table.doubt()):
        call.context.doubtful_headings[path] = (span, values.shape, doubt)
    return values if heading is None else values[:, 0]


def _npy(path: Path, span: Span) -> np.ndarray:
    hint = "save an array of real numbers with numpy.save"
    try:
        # Mapped, so that a header that claims a huge shape allocates nothing.
        stored = np.load(path, mmap_mode="r", allow_pickle=False)
    except (OSError, ValueError, EOFError, SyntaxError, TokenError):
        raise span.error(f"{path.name} is not a .npy file of numbers", hint) from None
    if not isinstance(stored, np.ndarray) or stored.dtype.kind not in "biuf" or not stored.size:
        raise span.error(f"{path.name} does not hold one array of real numbers", hint)
    check_size(stored.shape, span)
    values = np.array(stored, dtype=float, order="C")
    if np.isnan(values).any():
        raise span.error(f"{path.name} holds NaN", hint)
    return values
