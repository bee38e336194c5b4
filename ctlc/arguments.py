"""Reads specs, params and options, as the command line's NAME=VALUE arguments or from Python."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from ctlc.stdlib.runtime.errors import SpecError

_FLAGS = ("--set", "--option", "--const", "--sweep")
_TRUTHS = {"true": True, "false": False}


def require_spec(function: str, path: Any, source: Any, consts: Any) -> None:
    if (path is None) == (source is None) or not isinstance(source, str | None):
        raise SpecError(f'{function} takes either the path of a spec or its text, as source="..."')
    is_text = isinstance(path, str) and "\n" in path and not os.path.isfile(path)
    if is_text or not isinstance(path, str | os.PathLike | None):
        raise SpecError(f'the first argument of {function} is the path of a spec; give its text as source="..."')
    if not isinstance(consts, Mapping | None):
        raise SpecError('consts must map names to values, as in consts={"d": 10}')


def with_flags_repeated(arguments: Iterable[str]) -> list[str]:
    """`--set a=1 b=2` as `--set a=1 --set b=2`."""
    spelled: list[str] = []
    for argument in arguments:
        if len(spelled) > 1 and spelled[-2] in _FLAGS and re.match(r"\w+=(?!.*\.ctl$)", argument):
            spelled.append(spelled[-2])
        spelled.append(argument)
    return spelled


def assignments(flag: str, texts: Iterable[str] | None, read: Callable[[str], Any]) -> dict[str, Any]:
    values = {}
    for text in texts or ():
        name, _, value = (part.strip() for part in text.partition("="))
        if not name or not value:
            raise SpecError(f"{flag} takes NAME=VALUE, not {text!r}")
        try:
            values[name] = read(value)
        except SpecError as error:
            raise SpecError(f"{flag} {name}: {str(error).removeprefix('<value>, line 1: ')}") from None
    return values


def param_value(text: str) -> Any:
    """A number, an array, or a constant expression of the spec language."""
    # Plain numbers are read here, so that a warm run needs no parser.
    with contextlib.suppress(ValueError):
        return int(text) if re.fullmatch(r"[-+]?\d{1,20}", text) else float(text)  # a seed needs all its digits
    if re.fullmatch(r"[-+\d\s.,eE\[\]]+", text):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(text, parse_int=param_value)
    from ctlc.compiler.checker import literal

    return literal(text)


def param_arrays(params: Mapping[str, Any] | None) -> dict[str, np.ndarray]:
    try:
        return {name: np.array(value, float) for name, value in (params or {}).items()}
    except (AttributeError, TypeError, ValueError):
        raise SpecError('params must map names to numbers or arrays, as in params={"r": 0.2}') from None


def swept_values(text: str) -> list[Any]:
    """Values between commas, or the rows of one array."""
    values = param_value(f"[{text}]")
    return list(values[0] if len(values) == 1 and isinstance(values[0], list | np.ndarray) else values)


def option_value(text: str) -> Any:
    """What `param_value` reads, or else true, false, a text, or a list of texts. Words need no quotes."""
    if text.lower() in _TRUTHS:
        return _TRUTHS[text.lower()]
    bracketed = text.startswith("[") and text.endswith("]")
    pieces = [text] if _word(text) else (text[1:-1] if bracketed else text).split(",")
    items = [_word(piece.strip()) for piece in pieces]
    if None in items:
        return param_value(f"[{text}]" if re.fullmatch(r"[^\[(]*,[^\[(]*", text) else text)
    return items if bracketed or len(items) > 1 else items[0]


def _word(text: str) -> str | None:
    if quoted := re.fullmatch(r"""(["'])([^"']*)\1""", text):
        return quoted[2]
    return text if text.isidentifier() and text != "inf" else None
