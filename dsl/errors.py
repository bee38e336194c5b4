"""Places in a spec, and errors that point at them."""

from __future__ import annotations

import difflib
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

from ctlc.stdlib.runtime.errors import Place, SpecError, located

_WIDEST_EXCERPT = 100
_LEAST_LIKENESS = 0.7  # below it, short names match by chance


@dataclass(frozen=True)
class Span:
    """A stretch of one line. Lines count from 1 and columns from 0."""

    file: str
    line: int
    column: int
    length: int
    text: str  # the whole line

    @property
    def place(self) -> str:
        return f"{self.file}, line {self.line}"

    @property
    def excerpt(self) -> str:
        """The line, cut to a readable width, over a caret."""
        start = max(0, self.column - _WIDEST_EXCERPT // 2) if len(self.text) > _WIDEST_EXCERPT else 0
        shown = "".join(c if c.isprintable() else " " for c in self.text[start : start + _WIDEST_EXCERPT])
        column = self.column - start
        marked = _width(shown[column : column + self.length])
        return f"    {shown}\n    {' ' * _width(shown[:column])}{'^' * max(1, marked)}"

    @property
    def located(self) -> Place:
        """What a compiled solver keeps of a span."""
        return self.place, self.excerpt

    def describe(self, message: str, hint: str = "") -> str:
        return located(self.located, message, hint)

    def error(self, message: str, hint: str) -> SpecError:
        return SpecError(self.describe(message, hint))


def _width(text: str) -> int:
    return sum(0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def suggestion(name: str, known: Iterable[str], otherwise: str) -> str:
    """A hint that offers the nearest known name."""
    by_case = {each.casefold(): each for each in known}
    near = difflib.get_close_matches(name.casefold(), by_case, n=1, cutoff=_LEAST_LIKENESS)
    return f"did you mean {by_case[near[0]]}?" if near else otherwise
