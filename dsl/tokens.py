"""Text to the tokens of each statement: line continuation, keywords by position, and juxtaposition."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace

from lark import Lark, UnexpectedCharacters

from ctlc.dsl.errors import Span
from ctlc.dsl.habits import hint_at
from ctlc.dsl.syntax import ADJACENT

# The words that start a statement, and how each is written.
FORMS = {
    "const": "const d = 10",
    "param": "param r = 0.1",
    "let": "let y = EXPR, or let f(a, b) = EXPR",
    "import": "import NAME",
    "state": "state x[d] = EXPR or state x[d] ~ DIST, with an optional `in [low, high]`",
    "control": "control u[p], with an optional `in [low, high]`, `in simplex` or `in ball(r)`",
    "noise": "noise W[k], noise W[k] correlation C, or noise N[k] ~ DIST",
    "next": "next x = EXPR",
    "horizon": "horizon T, horizon T steps K, horizon inf, or horizon inf step h",
    "discount": "discount rate r, or discount factor a",
    "cost": "cost running = EXPR, cost terminal = EXPR, or cost at TIMES = EXPR",
    "reward": "reward running = EXPR, or reward terminal = EXPR",
    "report": "report NAME = EXPR",
    "learn": "learn k[n] = EXPR, with an optional `in [low, high]`",
    "weights": "weights w[2], b, c",
    "policy": "policy u = EXPR",
    "reference": "reference w, b ~ DIST",
    "entropy": "entropy TAU",
    "solve": "solve ALGORITHM(option = value, ...)",
    "stop": "stop when TEST",
    "constraint": "constraint terminal A <= B, or constraint running A >= B",
    "unknown": "unknown A ~ DIST",
    "explore": "explore u = EXPR",
    "observe": "observe dZ = h dt + s dV",
    "basis": "basis EXPR",
}
_SECOND_WORDS = {
    "cost": ("running", "terminal", "at"),
    "reward": ("running", "terminal", "at"),
    "constraint": ("running", "terminal"),
    "discount": ("rate", "factor"),
    "stop": ("when",),
}
_WORDS_AFTER_A_VALUE = {"horizon": ("steps", "step"), "noise": ("correlation",)}
_JOINING = frozenset(["SIGN", "TIMES", "POWER", "COMPARE", "AND", "OR", "IF", "ELSE", "IN", "EQUAL", "TILDE"])
VALUE_ENDS = frozenset(["NAME", "NUMBER", "STRING", "RPAR", "RSQB"])
_CLOSERS = {"(": ")", "[": "]"}

# One character for another, so that columns stay as written.
_PASTED = str.maketrans(
    dict.fromkeys("\u2212\u2010\u2011\u2013\u2014", "-")
    | dict.fromkeys("\u00d7\u00b7\u22c5\u2217", "*")
    | dict.fromkeys("\u00f7\u2215", "/")
    | dict.fromkeys("\u2018\u2019", "'")
    | dict.fromkeys("\u201c\u201d", '"')
    | dict.fromkeys("\u00a0\u200b\u202f\u205f\u3000\ufeff" + "".join(map(chr, range(0x2000, 0x200B))), " ")
)
_CHARACTER_HINTS = {
    **dict.fromkeys("\"'", "close the text with the same quote on the same line"),
    **dict.fromkeys("{}", "group with ( ) and write arrays with [ ]"),
    **dict.fromkeys("&|!", "tests are joined by and, or, not"),
    **dict.fromkeys("²³", "write a power as x^2"),
    **dict.fromkeys("≤≥≠", "write <=, >= or !="),
    ";": "write one statement a line",
    "\\": "a line continues by itself inside brackets, and before or after an operator",
}


@dataclass(frozen=True)
class Token:
    type: str  # a terminal of the grammar
    value: str
    span: Span


def tokenize(lexer: Lark, source: str, file: str) -> list[Token]:
    lines = re.split(r"\r\n|\r|\n", source)

    def span(line: int, column: int, length: int) -> Span:
        return Span(file, line, column - 1, length, lines[line - 1])

    tokens = []
    try:
        for each in lexer.lex("\n".join(lines).translate(_PASTED)):
            place = span(each.line or 1, each.column or 1, len(each))
            tokens.append(Token(each.type, _spelling(each.type, str(each), place), place))
    except UnexpectedCharacters as error:
        raise _stray(span(error.line, error.column, 1)) from None
    return tokens


def _spelling(kind: str, text: str, span: Span) -> str:
    if kind == "STRING":
        return span.text[span.column + 1 : span.column + span.length - 1]
    if kind != "NAME":
        return text
    if not text.isidentifier():
        offset = next(n for n, character in enumerate(text) if not ("_" * bool(n) + character).isidentifier())
        raise _stray(replace(span, column=span.column + offset, length=1))
    return unicodedata.normalize("NFC", text)


def _stray(span: Span) -> Exception:
    character = span.text[span.column]
    hint = _CHARACTER_HINTS.get(character, "remove it; a comment starts with #")
    return span.error(f"the character {character!r} cannot stand here", hint_at(span, hint))


def statements(tokens: list[Token]) -> Iterator[list[Token]]:
    """The tokens of each statement, ready for the grammar."""
    current: list[Token] = []
    opened: list[Token] = []
    for _, group in itertools.groupby(tokens, lambda token: token.span.line):
        line = list(group)
        if current and not opened and not _continues(current[-1], line):
            yield mark(current)
            current = []
        _match_brackets(line, opened)
        current += line
    if opened:
        bracket = opened[-1]
        raise bracket.span.error(f"this {bracket.value} is never closed", f"add the missing {_CLOSERS[bracket.value]}")
    if current:
        yield mark(current)


def _continues(last: Token, line: list[Token]) -> bool:
    if line[0].type in _JOINING:
        return True
    # A dangling operator must not swallow the next statement, or the error would name the wrong line.
    head = itertools.takewhile(lambda token: token.type != "LPAR", line)
    defines = any(token.type in ("EQUAL", "TILDE") for token in head)
    starts = line[0].value in FORMS and len(line) > 1 and line[1].type in ("NAME", "NUMBER")
    return last.type in _JOINING and not defines and not (starts and not line[1].value.startswith("d"))


def _match_brackets(line: list[Token], opened: list[Token]) -> None:
    for token in line:
        if token.type in ("LPAR", "LSQB"):
            opened.append(token)
        elif token.type in ("RPAR", "RSQB"):
            if not opened:
                raise token.span.error(f"this {token.value} closes nothing", "remove it, or add the opening bracket")
            bracket = opened.pop()
            if (closer := _CLOSERS[bracket.value]) != token.value:
                message = f"this {token.value} does not match the {bracket.value} on line {bracket.span.line}"
                raise token.span.error(message, hint_at(token.span, f"close that one first, with {closer}"))


def mark(tokens: list[Token], statement: bool = True) -> list[Token]:
    """The tokens with keywords given their own types, and an operator wherever a name follows a value."""
    assigns = len(tokens) > 1 and tokens[1].type == "EQUAL"
    word = tokens[0].value if statement and tokens[0].value in FORMS and not assigns else ""
    marked: list[Token] = []
    for n, token in enumerate(tokens):
        if token.type == "NAME":
            follows_value = n > 0 and marked[-1].type in VALUE_ENDS
            expected = _WORDS_AFTER_A_VALUE if follows_value else _SECOND_WORDS if n == 1 else {}
            if (word and n == 0) or token.value in expected.get(word, ()):
                token = replace(token, type=token.value.upper())
            elif follows_value:
                marked.append(Token("ADJACENT", ADJACENT, token.span))
        marked.append(token)
    return marked
