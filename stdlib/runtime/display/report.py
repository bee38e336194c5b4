"""A result as one HTML file, which loads nothing and runs no script."""

from __future__ import annotations

import base64
import importlib
import sys
from html import escape

from ..result import Result
from ..storage.archive import File, write_whole
from . import plots
from .html import table_html, warnings_html
from .pictures import Gallery
from .table import facts, rows, table

_MOST_ROWS = 30  # of one array of estimates
_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<link rel="icon" href="data:,">
<title>{title}</title>
<style>{style}</style>
</head>
<body>
<h1>{title}</h1>
{body}
</body>
</html>
"""
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c1c1c; background: #fff; max-width: 72rem; margin: 2rem auto;
  padding: 0 1.2rem; overflow-wrap: anywhere }
h1 { font-size: 1.7rem; margin: 0 }
h2 { font-size: 1.15rem; margin: 2rem 0 0.7rem; padding-bottom: 0.2rem; border-bottom: 1px solid #ddd }
h3 { font-size: 0.95rem; margin: 0 0 0.2rem }
p { margin: 0.3rem 0 }
th { font-weight: 500; color: #444; vertical-align: top; white-space: nowrap }
pre { font: 13px/1.45 ui-monospace, monospace; white-space: pre-wrap; background: #f6f7f9; padding: 0.8rem; margin: 0 }
.warning { background: #fff4e0; border-left: 3px solid #d6600f; margin: 0.8rem 0 }
.aside, figcaption { color: #595959; font-size: 0.85rem }
.pair, .pictures { display: grid; gap: 1.2rem 2rem }
.pair { grid-template-columns: repeat(auto-fit, minmax(min(24rem, 100%), 1fr)); row-gap: 0 }
.pictures { grid-template-columns: repeat(auto-fill, minmax(min(20rem, 100%), 1fr)) }
figure { margin: 0; break-inside: avoid }
img { width: 100% }
.mathematics { columns: 30rem; column-gap: 2.5rem }
.mathematics section { break-inside: avoid; padding-bottom: 1.1rem }
.mathematics p { color: #595959; font-size: 0.85rem }
.formula, var { font: 1rem/1.6 "STIX Two Text", Cambria, Georgia, serif; color: #1c1c1c }
var { font-size: 0.9rem; line-height: 1 }
.formula { padding-left: 3em; text-indent: -2em }
sub { line-height: 0 }
"""


def write_report(result: Result, path: File) -> None:
    """Without matplotlib, the report has all but the pictures."""
    figures = table(result, _MOST_ROWS)
    aside = '<p class="aside">± gives one standard error.</p>' * any("±" in text for _, text in figures)
    inputs = [*rows("params", result.params), *rows("options", result.options), *rows("back end", result.backend)]
    inputs += rows("consts", result.spec.consts if result.spec else None)
    parts = [
        f'<p class="aside">{escape(facts(result))}</p>',
        warnings_html(result),
        f'<div class="pair">{_part("Result", table_html(figures) + aside)}{_part("Inputs", table_html(inputs))}</div>',
        _part("Pictures", _pictures(result)),
        _part("Mathematics", _mathematics(result)),
        _part("Spec", f"<pre>{escape(result.spec.text.strip())}</pre>" if result.spec else ""),
    ]
    title = escape(result.spec.name if result.spec else result.algorithm)
    page = _PAGE.format(title=title, style=_STYLE, body="\n".join(parts))
    write_whole(path, page.encode(errors="replace"), "the report")


def _part(title: str, content: str) -> str:
    return f"<section><h2>{title}</h2>{content}</section>" if content else ""


def _pictures(result: Result) -> str:
    if not plots.is_installed():
        return f"<p>There are none: {escape(plots.MISSING)}.</p>"
    with plots.styled():
        pictures, failures = plots.available(Gallery(result))
        figures = [
            f'<figure><img alt="{escape(each.title)}" src="data:image/svg+xml;base64,'
            f'{base64.b64encode(plots.svg(each)).decode()}"><figcaption>{escape(each.caption)}</figcaption></figure>'
            for each in pictures
        ]
    notes = "".join(f'<pre class="warning">{escape(each)}</pre>' for each in failures)
    return notes + f'<div class="pictures">{"".join(figures)}</div>' * bool(figures)


def _mathematics(result: Result) -> str:
    """From the compiler. A standalone package has none, but holds the equations in its docstring."""
    root = __name__.rsplit(".", 4)[0]
    if root != "ctlc":
        docstring = sys.modules[root.rpartition(".")[0]].__doc__
        return f"<pre>{escape(docstring.split(chr(10) * 2, 2)[-1].strip())}</pre>" if docstring else ""
    if result.spec is None:
        return ""
    explanation = importlib.import_module("ctlc.explanation").of_result(result)
    return f'<div class="mathematics">{explanation.html()}</div>'
