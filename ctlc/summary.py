"""A result as a few lines of text."""

from __future__ import annotations

from ctlc.stdlib.runtime.display.table import facts, table
from ctlc.stdlib.runtime.result import Result


def summary(name: str, result: Result) -> str:
    lines = table(result)
    width = max((len(label) for label, _ in lines), default=0)
    return "\n".join([f"{name}: {facts(result)}", *(f"  {label:<{width}}  {text}".rstrip() for label, text in lines)])
