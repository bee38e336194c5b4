"""Pygments highlighting for `.ctl`, by the language's own tokens and tables."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from pygments.lexer import Lexer
from pygments.token import Comment, Error, Keyword, Name, Number, Operator, Punctuation, String, Whitespace

_KINDS = {
    "NUMBER": Number,
    "STRING": String,
    **dict.fromkeys(("LPAR", "RPAR", "LSQB", "RSQB", "COMMA", "COLON", "DOT"), Punctuation),
}
_DEPTHS = {"LPAR": 1, "LSQB": 1, "RPAR": -1, "RSQB": -1}


class CtlLexer(Lexer):
    name = "ctl"
    aliases = ["ctl"]
    filenames = ["*.ctl"]
    mimetypes = ["text/x-ctl"]

    def get_tokens_unprocessed(self, text: str) -> Iterator[tuple[int, Any, str]]:
        # Pygments imports every plug-in to look for any lexer, so the compiler waits until here.
        from ctlc.compiler.checker import distributions, functions
        from ctlc.dsl.tokens import mark

        builtins, start, depth = {*functions.BUILTINS, *distributions.NAMES}, 0, 0
        for line in text.split("\n"):
            tokens, column = _readable_tokens(line), 0
            marked = [token for token in mark(tokens, depth == 0) if token.type != "ADJACENT"] if tokens else []
            for n, token in enumerate(marked):
                yield from _between(start + column, line[column : token.span.column])
                column = token.span.column + token.span.length
                if token.type == "NAME":
                    called = any(each.type == "LPAR" for each in marked[n + 1 : n + 2])
                    kind = (Name.Builtin if token.value in builtins else Name.Function) if called else Name
                elif tokens[n].type == "NAME":
                    kind = Keyword
                else:
                    kind = _KINDS.get(token.type, Operator.Word if token.value.isalpha() else Operator)
                yield start + token.span.column, kind, line[token.span.column : column]
                depth = max(0, depth + _DEPTHS.get(token.type, 0))
            yield from _between(start + column, text[start + column : start + len(line) + 1])
            start += len(line) + 1


def _readable_tokens(line: str) -> list[Any]:
    """None for a line that the parser cannot split."""
    from ctlc.dsl.parser import _tokens
    from ctlc.stdlib.runtime.errors import SpecError

    try:
        return [] if "\r" in line.rstrip("\r") else _tokens(line, "")
    except SpecError:
        return []


def _between(start: int, text: str) -> Iterator[tuple[int, Any, str]]:
    """What the parser skips, or cannot read."""
    before, sign, comment = text.partition("#")
    if before:
        yield start, Whitespace if before.isspace() else Error, before
    if sign:
        yield start + len(before), Comment.Single, sign + comment
