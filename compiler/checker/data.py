"""Numbers from .csv and .npy files."""

from __future__ import annotations

from pathlib import Path
from tokenize import TokenError

import numpy as np

from ctlc.compiler.checker.limits import LARGEST_DATA_FILE, MOST_ELEMENTS
from ctlc.compiler.checker.shapes import check_size
from ctlc.compiler.checker.sources import is_file
from ctlc.dsl.errors import Span
from ctlc.stdlib.runtime.csv_table import Table
from ctlc.stdlib.runtime.errors import SpecError


def _check_file(path: Path, span: Span) -> None:
    if not is_file(path):
        raise span.error(f"there is no file {path}", "the path is taken from the folder of the spec")
    if path.stat().st_size > LARGEST_DATA_FILE:
        raise span.error(f"{path.name} is too large", f"the limit is {LARGEST_DATA_FILE // 2**20} MiB")


def read_csv(path: Path, heading: str | None, span: Span) -> np.ndarray:
    """The whole table as a matrix, or one column by its heading."""
    _check_file(path, span)
    try:
        table = Table(path, "the data", heading)
        columns = range(table.width) if heading is None else table.columns([heading])
        values = table.numbers(columns, MOST_ELEMENTS)
        table.require_numbers(values, columns)
    except SpecError as error:
        message, _, hint = str(error).partition("\nhint: ")
        raise span.error(message, hint) from None
    check_size(values.shape, span)
    return values if heading is None else values[:, 0]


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
