"""CSV files as people save them. The standard library finds the separator and reads the rows, one at a time."""

from __future__ import annotations

import array
import contextlib
import csv
import difflib
import io
import itertools
import math
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .errors import SpecError

Row = tuple[int, list[str]]  # its line, and its cells up to the last that is not empty

_FIRST_ROWS = 100  # the headings are among these
_SEPARATORS = "\t;|,"  # a comma comes last, since it may also stand in numbers
# How many of the last lines are shown to the sniffer, which wants them alike, and what it may answer.
_SAMPLES = ((8, _SEPARATORS), (2, _SEPARATORS), (1, _SEPARATORS + " "))
_SAMPLE_WIDTH = 2000
_WORD = re.compile(r"\W*[^\W\d]|\d+\s*[^\W\d]+$")  # strike, (strike) or 3M, but not 1O.5 or 5%
_GAP = re.compile(r"na|#?n/a|null|none|missing|#.*[!?]", re.IGNORECASE)  # or an error of a spreadsheet
_NOTE = re.compile(r"#|sep=")
_TOTALS = ("total", "totals", "total:", "grand total")
_THOUSANDS = re.compile(r"[-+\u2212]?[1-9]\d{0,2}(,\d{3})+")


class Table:
    """A file's headings, which may be none, and the rows under them. Every complaint is a SpecError with a hint.

    `heading` is one that the file should have. It marks their row, whatever stands above. `headed` says that there are
    headings, even if they are numbers.
    """

    def __init__(self, path: Path, what: str, heading: str | None = None, headed: bool = False) -> None:
        self._path = path
        try:
            self._content = path.read_bytes()
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or error
            raise SpecError(f"cannot read {what} {path}: {reason}\nhint: give the path of a CSV file") from None
        self._separator = self._sniffed()
        first = list(itertools.islice((row for row in self._all_rows() if row[1]), _FIRST_ROWS))
        place = self._heading_row(first, heading)
        place = max(place, 0) if headed else place
        if place + 1 >= len(first):
            raise SpecError(f"{path.name} holds no numbers\nhint: write one row a line, with commas between values")
        self._above, self.headings = (first[place][0], self._uncommented(first[place][1])) if place >= 0 else (0, [])
        if (
            heading is None
            and not headed
            and len(self.headings) == 1
            and self._are_several_numbers(first[place + 1][1])
        ):
            self.headings = []  # it is a title
        self._top = first[place if self.headings else place + 1][0]
        self.width = len(self.headings or first[place + 1][1])

    def error(self, line: int, message: str, hint: str) -> SpecError:
        return SpecError(f"{self._path.name}, line {line}: {message}\nhint: {hint}")

    def doubt(self) -> str | None:
        """Why the headings might be a row of data with a word in it, if they might."""
        numbers = [cell for cell in self.headings if _number(cell, None) is not None]
        if not numbers:
            return None
        word = next((cell for cell in self.headings if cell not in numbers), "")
        both = f"has both the word {word[:40]!r} and the number {numbers[0][:40]}"
        return f"{self._path.name}, line {self._top}: this row {both}, so it could be headings or data"

    def columns(self, *wanted: Sequence[str]) -> list[int]:
        """For each list of spellings, the column under the first that heads one.

        Spaces do not count. Nor does letter case, among the columns that nothing matches exactly.
        """
        found: dict[int, int] = {}
        for form in (_unspaced, _folded):
            places, taken = defaultdict[str, list[int]](list), set(found.values())
            for column, heading in enumerate(self.headings):
                places[form(heading)] += [] if column in taken else [column]
            for n, spellings in enumerate(wanted):
                spelling = next((each for each in spellings if places[form(each)]), None)
                if n not in found and spelling is not None:
                    found[n], *others = places.pop(form(spelling))
                    if others:
                        message = f"there is more than one column {spelling}"
                        raise self.error(self._top, message, "give each column a heading of its own")
        for name in (spellings[0] for n, spellings in enumerate(wanted) if n not in found):
            hint = "the file has no headings; add a line above the numbers that names each column"
            if self.headings:
                near = difflib.get_close_matches(name, self.headings, n=1, cutoff=0.7)
                hint = f"did you mean {near[0]}?" if near else f"the headings are {', '.join(self.headings):.300}"
            raise self.error(self._top, f"there is no column {name}", hint)
        return [found[n] for n in range(len(wanted))]

    def rows(self) -> Iterator[Row]:
        gap = 0
        for line, cells in itertools.dropwhile(lambda row: row[0] <= self._above, self._all_rows()):
            if not cells:
                gap = gap or line
                continue
            if gap and self.width == 1:  # skipping it would move every later value up
                raise self.error(gap, "the only cell of this row is empty", "fill it in, or remove the row")
            if cells[0].casefold() in _TOTALS:
                raise self.error(line, "this row holds totals", "remove it, or give it another label if it is data")
            if len(cells) > self.width:
                hint = "give every row the same number of values"
                if self._separator == ",":
                    hint += (
                        "; a comma within a number must be a decimal point here, and a title needs headings under it"
                    )
                raise self.error(line, f"there are {len(cells)} values, but line {self._top} has {self.width}", hint)
            yield line, cells + [""] * (self.width - len(cells))

    def numbers(self, columns: Sequence[int], most: float = math.inf) -> np.ndarray:
        """A matrix of some columns, with NaN for whatever is no finite number. It is cut off past `most` entries."""
        values, has_points, has_decimal_commas, with_commas = array.array("d"), False, False, array.array("q")
        for _, cells in self.rows():
            for cell in (cells[n] for n in columns):
                has_points = has_points or "." in cell
                if "," in cell:
                    has_decimal_commas = has_decimal_commas or not _THOUSANDS.fullmatch(cell)
                    with_commas.append(len(values))
                values.append(_number(cell, math.nan))
            if len(values) > most:
                break
        found = np.frombuffer(values)
        if has_points or not has_decimal_commas:  # the commas may be marks between thousands
            found[np.frombuffer(with_commas, np.int64)] = math.nan
        found[np.isinf(found)] = math.nan
        return found.reshape(-1, len(columns))

    def require_numbers(self, values: np.ndarray, columns: Sequence[int]) -> None:
        """Refuses the first NaN in a result of `numbers`."""
        if not (missing := np.isnan(values)).any():
            return
        row, place = divmod(int(missing.argmax()), len(columns))
        (line, cells), column = next(itertools.islice(self.rows(), row, None)), columns[place]
        cell, hint = cells[column], "fill it in with a finite number, or leave the column out"
        if self.headings and not row and _WORD.match(cell):
            hint += "; remove a row of units, or a title that touches a single column's heading"
        elif any(map(str.isdigit, cell)):
            hint = "write numbers as -1234.5, with one kind of decimal mark, no unit and no mark between thousands"
        name = (
            f"the column {self.headings[column]}" if any(self.headings[column : column + 1]) else f"column {column + 1}"
        )
        raise self.error(line, f"{name} has {repr(cell[:40]) if cell else 'nothing'} in place of a number", hint)

    @contextlib.contextmanager
    def _lines(self) -> Iterator[Iterable[str]]:
        try:
            yield io.TextIOWrapper(io.BytesIO(self._content), "utf-8-sig", newline="")
        except UnicodeDecodeError:
            raise SpecError(f"{self._path.name} is not UTF-8 text\nhint: save it as CSV UTF-8") from None
        except csv.Error as error:
            raise SpecError(f"{self._path.name} is not CSV: {error}\nhint: look for a quote left open") from None

    def _sniffed(self) -> str:
        """The separator, from the end of the file, where no title can be. A single column has none."""
        with self._lines() as lines:
            last = [line.strip(" \r\n")[:_SAMPLE_WIDTH] for line in deque(filter(str.strip, lines), _SAMPLES[0][0])]
        for count, separators in _SAMPLES:
            sniffer = csv.Sniffer()
            sniffer.preferred = list(separators)
            with contextlib.suppress(csv.Error):
                return sniffer.sniff("\n".join(last[-count:]), separators).delimiter
        return ","

    def _all_rows(self) -> Iterator[Row]:
        """Blank lines are left out, but not rows of empty cells."""
        with self._lines() as file:
            lines = ("\n" if line.isspace() else line for line in file)
            # The last line is a row of its own, unless a quote that is never closed has swallowed all before it.
            reader = csv.reader(itertools.chain(lines, ["\0"]), delimiter=self._separator, skipinitialspace=True)
            end = 0
            for row in reader:
                line, end = end + 1, reader.line_num
                if row == ["\0"]:
                    continue
                if row and row[-1].endswith("\0") and end > line:
                    raise self.error(line, "a quote is never closed", "close it, or remove it")
                cells = list(map(str.strip, row))
                while cells and not cells[-1]:
                    cells.pop()
                if row:
                    yield line, cells

    def _uncommented(self, cells: list[str]) -> list[str]:
        """Headings without the # that numpy.savetxt puts before them."""
        return cells[1:] if self._separator == " " and cells[0] == "#" else [cells[0].removeprefix("# "), *cells[1:]]

    def _are_several_numbers(self, cells: list[str]) -> bool:
        """Whether a row cannot be one number such as 1,5 or 1 234.5."""
        return len(cells) > 1 and (self._separator not in ", " or "".join(cells).count(".") > 1)

    def _heading_row(self, rows: list[Row], heading: str | None) -> int:
        """Which row names the columns, or -1. Any above it are a title.

        A row of numbers with a gap or a typing error in it must not pass for one, or it would be dropped unseen.
        """
        names = [list(map(_folded, self._uncommented(cells))) for _, cells in rows]
        if named := [n for n, each in enumerate(names) if heading and _folded(heading) in each]:
            return max(named, key=lambda n: len(names[n]))
        found, is_full = -1, False
        for n, (line, cells) in enumerate(rows):
            texts = [cell for cell in cells if _number(cell, None) is None]
            is_short = len(cells) < len(rows[-1][1])
            if not texts or (is_full and (is_short or texts != cells)):
                break
            # In a single column, a word under another is a bad value, unless something sets the two apart.
            if is_full and len(cells) == 1 and line == rows[found][0] + 1 and not _NOTE.match(rows[found][1][0]):
                break
            words = [cell for cell in texts if _WORD.match(cell) and not _GAP.fullmatch(cell)]
            if any(texts == cells or not re.search(r"\d", word) for word in words):  # 'about 9', 5 is data
                found, is_full = n, not is_short
            elif not is_short:
                break
        return found


def _number(cell: str, otherwise: Any) -> Any:
    try:
        return float(cell.replace("\u2212", "-").replace(",", "."))
    except ValueError:
        return otherwise


def _unspaced(heading: str) -> str:
    return "".join(heading.split())


def _folded(heading: str) -> str:
    return _unspaced(heading).casefold()
