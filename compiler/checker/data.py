"""Numbers from .csv and .npy files."""

from __future__ import annotations

import csv
import math
import re
from pathlib import Path
from tokenize import TokenError

import numpy as np

from ctlc.compiler.checker.limits import LARGEST_DATA_FILE
from ctlc.compiler.checker.shapes import check_size
from ctlc.compiler.checker.sources import is_file
from ctlc.dsl.errors import Span, suggestion

_WORD = re.compile(r"\W*[^\W\d]|\d+\s*[^\W\d]+$")  # strike, (strike) or 3M, but not 1O.5 or 5%
_GAPS = ("na", "n/a", "#n/a", "null", "none", "missing")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+")


def _check_file(path: Path, span: Span) -> None:
    if not is_file(path):
        raise span.error(f"there is no file {path}", "the path is taken from the folder of the spec")
    if path.stat().st_size > LARGEST_DATA_FILE:
        raise span.error(f"{path.name} is too large", f"the limit is {LARGEST_DATA_FILE // 2**20} MiB")


def read_csv(path: Path, column: str | None, span: Span) -> np.ndarray:
    """The whole table as a matrix, or one column by its heading."""
    _check_file(path, span)
    rows, separator = _rows(path, span)
    start = _heading_row([cells for _, cells in rows], column)
    headings, body = rows[start][1] if start >= 0 else [], rows[start + 1 :]
    if not body:
        raise span.error(f"{path.name} holds no numbers", "write one row a line, with commas between values")
    if column is not None and column not in headings:
        alike = {heading for heading in headings if heading.casefold() == column.casefold()}
        column = alike.pop() if len(alike) == 1 else column
    if column is not None and column not in headings:
        otherwise = (
            f"its columns are {', '.join(headings[:20])}" if headings else "its first line must name the columns"
        )
        raise span.error(f"{path.name} has no column {column}", suggestion(column, headings, otherwise))
    if column is not None and headings.count(column) > 1:
        raise span.error(f"{path.name} has more than one column {column}", "give each column a heading of its own")
    top, width = rows[max(start, 0)][0], len(headings or body[0][1])
    wanted = range(width) if column is None else [headings.index(column)]
    check_size((len(body), len(wanted)), span)
    cells = []
    for line, row in body:
        if len(row) > width:
            message = f"line {line} of {path.name} has {len(row)} values, but line {top} has {width}"
            raise span.error(message, "give every row the same number of values")
        cells += [(line, row[n] if n < len(row) else "") for n in wanted]
    decimal_commas = separator != "," and _has_decimal_commas([cell for _, cell in cells])
    numbers = [_number(cell.replace(",", ".") if decimal_commas else cell) for _, cell in cells]
    for (line, cell), number in zip(cells, numbers, strict=True):
        if number is None or math.isnan(number):
            hint = 'fill it in, or read only a column of numbers: csv("file.csv", "heading")'
            if any(map(str.isdigit, cell)):
                hint = "write plain numbers, such as -1234.5, with no unit and no mark between thousands"
            found = repr(cell[:40]) if cell else "nothing"
            raise span.error(f"line {line} of {path.name} has {found} in place of a number", hint)
    return np.reshape(np.array(numbers, dtype=float), (len(body), width) if column is None else -1)


def _rows(path: Path, span: Span) -> tuple[list[tuple[int, list[str]]], str]:
    """The line number and the cells of each row that has any, and what separates them."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            lines = file.readlines()
        lines = [line.removeprefix("# ") for line in lines[:1]] + lines[1:]  # as numpy.savetxt marks its header
        last = [re.sub(r'"[^"]*"', "", line).strip() for line in [line for line in lines if line.strip()][-2:]]
        separator = next((mark for mark in "\t;,| " if all(mark in line for line in last)), ",")
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except (OSError, UnicodeDecodeError, csv.Error) as error:
        raise span.error(f"cannot read {path.name}: {error}", "save it as CSV with the encoding UTF-8") from None
    for _, cells in rows:
        while cells and not cells[-1]:
            cells.pop()
    return [(line, cells) for line, cells in rows if cells], separator


def _number(cell: str) -> float | None:
    try:
        return float(cell.replace("\u2212", "-"))
    except ValueError:
        return None


def _heading_row(rows: list[list[str]], column: str | None) -> int:
    """Which row names the columns, or -1. Any above it are a title.

    A row of numbers with a gap or a typing error in it must not pass for one, or it would be dropped unseen.
    """
    for n, cells in enumerate(rows):
        if column in cells:
            return n
    for n, cells in enumerate(rows):
        texts = [cell for cell in cells if _number(cell) is None]
        has_words = any(_WORD.match(cell) and cell.lower() not in _GAPS for cell in texts)
        if not has_words or (n and (texts != cells or len(rows[-1]) == 1)):
            return n - 1
    return len(rows) - 1


def _has_decimal_commas(cells: list[str]) -> bool:
    """Whether commas in these numbers cannot be marks between thousands."""
    return not any("." in cell for cell in cells) and any(
        "," in cell and not _THOUSANDS.fullmatch(cell) for cell in cells
    )


def read_npy(path: Path, span: Span) -> np.ndarray:
    _check_file(path, span)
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
