"""A result as a small HTML table, for notebooks and reports. All that comes from a spec is escaped."""

from __future__ import annotations

from html import escape

from ..result import Result
from .table import facts, table

_CELL = "text-align: left; padding: 0.15em 1.2em 0.15em {indent}em; font-variant-numeric: tabular-nums"


def result_html(result: Result) -> str:
    title = f"{result.spec.name}: {facts(result)}" if result.spec else facts(result)
    return f"<div><p><b>{escape(title)}</b></p>{table_html(table(result))}{warnings_html(result)}</div>"


def table_html(rows: list[tuple[str, str]]) -> str:
    lines = [
        f'<tr><th scope="row" style="{_CELL.format(indent=label.count("  "))}">{escape(label.strip())}</th>'
        f'<td style="{_CELL.format(indent=0)}">{escape(text)}</td></tr>'
        for label, text in rows
    ]
    # The class keeps a notebook from reading a dollar sign as mathematics.
    return f'<table class="tex2jax_ignore">{"".join(lines)}</table>'


def warnings_html(result: Result) -> str:
    return "".join(f'<pre class="warning">warning: {escape(text)}</pre>' for text in result.warnings)
