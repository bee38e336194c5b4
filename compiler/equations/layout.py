"""Sections of formulas as a page: plain text, LaTeX, Markdown or HTML."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from html import escape

import sympy

from ctlc.compiler.equations import notation
from ctlc.compiler.equations.terms import Formula

_WIDTH = 110
_WIDEST_LIST = 75  # characters; a longer array gets a line for each entry
_LATEX_WIDTH = 75  # characters of text that fill a line of LaTeX
_ROWS_OF_A_DISPLAY = 40
_NAME = r"[^\W⁰¹²³⁴-⁹]+′*"
_DOCUMENT = r"""\documentclass{article}
\usepackage{amsmath}
\allowdisplaybreaks
\setlength{\parindent}{0pt}
\addtolength{\oddsidemargin}{-2.2cm}
\addtolength{\textwidth}{4.4cm}
\addtolength{\topmargin}{-2cm}
\addtolength{\textheight}{3cm}
\begin{document}
%s
\end{document}
"""


@dataclass(frozen=True)
class Passage:
    """A section whose formulas are sympy's."""

    title: str
    note: str
    formulas: list[Formula]

    def rows(self) -> Iterator[tuple[sympy.Expr, sympy.Expr]]:
        for formula in self.formulas:
            yield from _rows(formula)

    def prose(self, name: Callable[[str], str] = str, words: Callable[[str], str] = str) -> str:
        return "".join(name(each) if n % 2 else words(each) for n, each in enumerate(self.note.split("`")))


def _rows(formula: Formula) -> list[tuple[sympy.Expr, sympy.Expr]]:
    entries, values = list(formula.entries), [right for _, right in formula.entries]
    listed = (
        len(formula.shape) in (1, 2) and all(index.is_Integer for index in entries[0][0].indices) if values else False
    )
    if listed and sum(len(notation.text(value)) + 2 for value in values) <= _WIDEST_LIST:
        array = sympy.ImmutableMatrix(*formula.shape, values) if formula.shape[1:] else sympy.Tuple(*values)
        return [(sympy.Symbol(formula.name), array)]
    return ([row for row in entries if row[1] != 0] or entries) if formula.name.startswith("𝒜") else entries


def as_text(passages: list[Passage], most_lines: int | None = None) -> str:
    blocks = []
    for passage in passages:
        lines = [f"{notation.text(left)} = {notation.text(right)}" for left, right in passage.rows()]
        if most_lines and len(lines) > most_lines:
            lines[most_lines:] = [f"... and {len(lines) - most_lines} more lines"]
        note = [_filled(passage.prose(), 2, 2)] * bool(passage.note)
        blocks.append("\n".join([passage.title, *note, *(_filled(line, 4, 8) for line in lines)]))
    return "\n\n".join(blocks)


def _filled(line: str, first: int, rest: int) -> str:
    indents = {"initial_indent": " " * first, "subsequent_indent": " " * rest}
    return textwrap.TextWrapper(_WIDTH, break_on_hyphens=False, break_long_words=False, **indents).fill(line)  # type: ignore[arg-type]


def as_latex(passages: list[Passage], title: str, document: bool) -> str:
    blocks = [rf"\section*{{{notation.latex_prose(title)}}}"]
    for passage in passages:
        blocks.append(rf"\subsection*{{{passage.title}}}")
        blocks += [passage.prose(_inline, notation.latex_prose)] * bool(passage.note)
        blocks += [f"\\begin{{align*}}\n{rows}\n\\end{{align*}}" for rows in _displays(passage)]
    body = "\n".join(blocks)
    return _DOCUMENT % body if document else body


def as_markdown(passages: list[Passage]) -> str:
    blocks = []
    for passage in passages:
        blocks += [
            f"**{passage.title}**",
            passage.prose(_inline, lambda words: re.sub(r"([^\w .,:()-]|_)", _entity, words)),
        ]
        blocks += [f"$$\\begin{{aligned}}\n{rows}\n\\end{{aligned}}$$" for rows in _displays(passage)]
    return "\n\n".join(filter(None, blocks))


def as_html(passages: list[Passage]) -> str:
    blocks = []
    for passage in passages:
        note = passage.prose(lambda name: f"<var>{_marked_up(name)}</var>", escape)
        lines = [_marked_up(f"{notation.text(left)} = {notation.text(right)}") for left, right in passage.rows()]
        formulas = "".join(f'<div class="formula">{line}</div>' for line in lines)
        blocks.append(f"<section><h3>{escape(passage.title)}</h3>{f'<p>{note}</p>' * bool(note)}{formulas}</section>")
    return "".join(blocks)


def _marked_up(text: str) -> str:
    """With minus signs, and subscripts on single letters."""
    signed = re.sub(r"(?<!\de)-", "−", escape(text))
    return re.sub(rf"(?<!\w)(d?[^\W_]|∇|max|min)_({_NAME})", r"\1<sub>\2</sub>", signed)


def _entity(found: re.Match[str]) -> str:
    return f"&#{ord(found[0])};"


def _inline(name: str) -> str:
    return f"${notation.latex_name(name)}$"


def _displays(passage: Passage) -> list[str]:
    """Aligned rows, with long sums broken between their terms."""
    rows = []
    for left, right in passage.rows():
        line, width = f"{notation.latex(left)} &=", 0
        if not right.is_Add:
            rows.append(f"{line} {notation.latex(right)}")
            continue
        for term, written in zip(notation.summands(right), notation.latex_summands(right), strict=True):
            length = len(notation.text(term)) + 3
            if width and width + length > _LATEX_WIDTH:
                rows.append(line)
                line, width = r"&\quad {}", 0
            line, width = f"{line} {written}", width + length
        rows.append(line)
    return [" \\\\\n".join(rows[n : n + _ROWS_OF_A_DISPLAY]) for n in range(0, len(rows), _ROWS_OF_A_DISPLAY)]
