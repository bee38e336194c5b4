"""Numbers from .csv and .npy files."""

from __future__ import annotations

import csv
import math
from pathlib import Path
from tokenize import TokenError

import numpy as np

from ctlc.compiler.checker.limits import LARGEST_DATA_FILE
from ctlc.compiler.checker.shapes import check_size
from ctlc.compiler.checker.sources import is_file
from ctlc.dsl.errors import Span, suggestion


def _check_file(path: Path, span: Span) -> None:
    if not is_file(path):
        raise span.error(f"there is no file {path}", "the path is taken from the folder of the spec")
    if path.stat().st_size > LARGEST_DATA_FILE:
        raise span.error(f"{path.name} is too large", f"the limit is {LARGEST_DATA_FILE // 2**20} MiB")


def _number(cell: str) -> float | None:
    try:
        return float(cell)
    except ValueError:
        return None


def read_csv(path: Path, column: str | None, span: Span) -> np.ndarray:
    """The whole table as a matrix, or one column by its heading."""
    _check_file(path, span)
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.reader(file, skipinitialspace=True)
            lines = [(reader.line_num, cells) for cells in reader if any(cell.strip() for cell in cells)]
    except (OSError, UnicodeDecodeError, csv.Error) as error:
        raise span.error(
            f"cannot read {path.name}: {error}", "it must be UTF-8 text, with commas between values"
        ) from None
    first = [cell.strip() for cell in lines[0][1]] if lines else []
    has_header = column in first or any(cell and _number(cell) is None for cell in first)
    body = lines[1:] if has_header else lines
    if not body:
        raise span.error(f"{path.name} holds no numbers", "write one row a line, with commas between values")
    if column is not None and column not in first:
        otherwise = f"its columns are {', '.join(first[:20])}" if has_header else "its first line must name the columns"
        raise span.error(f"{path.name} has no column {column}", suggestion(column, first, otherwise))
    check_size((len(body), len(first) if column is None else 1), span)
    wanted = slice(None) if column is None else slice(first.index(column), first.index(column) + 1)
    table = []
    for line, cells in body:
        if len(cells) != len(first):
            message = f"line {line} of {path.name} has {len(cells)} values, but the first has {len(first)}"
            raise span.error(message, "give every row the same number of values")
        numbers = [_number(cell) for cell in cells[wanted]]
        for cell, number in zip(cells[wanted], numbers, strict=True):
            if number is None or math.isnan(number):
                hint = 'fill it in, or read only a column of numbers: csv("file.csv", "heading")'
                raise span.error(f"line {line} of {path.name} has {cell[:40]!r} in place of a number", hint)
        table.append(numbers)
    return np.array(table, dtype=float) if column is None else np.array(table, dtype=float)[:, 0]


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
