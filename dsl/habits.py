"""Hints for text written as it would be in mathematics, Python, MATLAB or C."""

from __future__ import annotations

import re

from ctlc.dsl.errors import Span

_MARK = "\0"  # stands in the line just before the mistake
_NAME = r"[^\W\d]\w*"
_LEIBNIZ = "write a differential equation as dx = EXPR dt"
POSITIVE_PART = "the positive part of x is max(x, 0), and the negative part max(-x, 0)"
_BOUNDS = "bounds are closed, and written in [low, high], as in control u in [0, inf]"

# The first pattern that is found in the marked line gives the hint.
_HINTS = {
    r"(//|(^|\s)%)[\w\s]*\0[^\W\d]|^\s*\0?/\0?[/*]|^\s*\0(%|\"\")": "a comment starts with #",
    rf"^\s*\0d{_NAME}\s*/\s*dt\b|^\s*{_NAME}\0['′]": _LEIBNIZ,
    rf"^\s*\0d({_NAME}\s*[-+:=]=|[\s(]+{_NAME}\)?\s*=)": "write dx = A dt + B dW, with dx as one word and a plain =",
    rf"^\s*\0d{_NAME}\s*/\s*{_NAME}\s*=": "multiply through by the state: dS = mu * S dt + sigma * S dW",
    rf"^\s*\0d{_NAME}(_t|\(t\))\s*=": "leave out the time: dx = A dt + B dW",
    r"^\s*\0d\(\w+[ (]": "the left side is one state; for a function of it, make that the state",
    rf"^\s*\0({_NAME}\s*([\[(]\s*[tkn]\s*\+\s*1|[-+]=)|(next_\w+|\w+_next)\s*=)": (
        "a step of discrete time is written next x = EXPR"
    ),
    rf"^\s*\0actions?\s+{_NAME}": "an action is declared as control u",
    r"^\s*control\b.*(\0\{|\0range|\b(int|integer|binary)\b)": (
        "controls are real numbers; for a choice among n actions, control p[n] in simplex gives each its share"
    ),
    r"^\s*(control|state|learn)\b(.*\bin\s*[\[(].*\0([\])]\s*(#|$)|None)|\s+\w+\s*\0[<>])": _BOUNDS,
    r"^\s*horizon\b.*\bdt\s*\0": "give the number of steps: horizon T steps K",
    r"^\s*stop\s+\0": "write stop when TEST",
    r"\^\0?[-+](\s*\0[*/)]|\s*$|\s+\0?dt\b)": POSITIVE_PART,
    r"\b1\0\{": "a test is 1 where it holds and 0 where not: write (x > 0)",
    rf"^\s*\0(def|function|{_NAME}\s*\(.*\)\s*=)": "a function is written let f(a, b) = EXPR",
    r"^\s*\0(min|max|running|terminal|final|objective)": "write cost running = EXPR, or reward terminal = EXPR",
    r"^\s*\0(steps?|dt)\b": "the time step belongs to the horizon: write horizon T steps K",
    r"^\s*\0(seed|paths)\b": "this is an option, as in solve simulate(paths = 1000, seed = 1)",
    r"\bnorm\.\w*\0": "write the normal law's Φ(x) as (1 + erf(x / sqrt(2))) / 2",
    r"\b(np|jnp|numpy|math|torch)\.[\w.]*\0": "functions need no module: write exp(x)",
    r"[\w)\]]\0'(?![^']*')": "a transpose is written A.T",
    r"\.\0[*/^]": "*, / and ^ are elementwise as they are, and @ is the matrix product",
    r"\[.*\0;.*\]": "a matrix is a list of rows: [[1, 2], [3, 4]]",
    r"\d\0,\d": "a number has a decimal point and no commas: write 0.5, 1000 or 1_000",
    rf"^\s*(const|param|let|state|control|noise|learn)\b[^(\[]*\0,\s*{_NAME}": "declare one name a line",
    r"\d%\s*\0|\d\0%\s*$": "% is the remainder; write 5% as 0.05",
    r"\0sqrt\(dt\)": "the right side must be linear in differentials; dW already has the variance dt",
    r"^\s*d\w+\s*=.*\0exp\(d\w+\)": "for jumps that multiply, make the logarithm the state: dx = ... + dP, with exp(x)",
    r"\0\?": "write a if test else b",
    r"\0\|[^|]+\|(?!\|)": "write abs(x) or norm(x)",
    r"\0√": "write sqrt(x)",
    r"\0(∞|infinity\b|Inf\b)": "write inf",
    r"\0e\s*(\^|\*\*)": "write exp(x)",
    r"\0(True|False|true|false)\b": "a test is 1 where it holds and 0 where not",
    rf"\0{_NAME}\(\s*[tT]\s*\)": "a state or a differential is always at the current time: leave out the brackets",
    r"\bfor\b.*\bin\b.*\0if\b": "a loop cannot skip values; write EXPR if test else 0 before the for",
    r"\bfor\b.*\bin\b.*\0for\b": "put one loop inside the other: [[EXPR for j in range(n)] for i in range(m)]",
}


def hint_at(span: Span, otherwise: str) -> str:
    """The hint for a mistake at `span` that comes from the habits of another notation."""
    nearby = 120  # characters; a table on one line must not slow the search
    line = span.text[max(0, span.column - nearby) : span.column] + _MARK + span.text[span.column :][:nearby]
    return next((hint for pattern, hint in _HINTS.items() if re.search(pattern, line)), otherwise)
