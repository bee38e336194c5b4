"""`%load_ext ctlc`: the `%%ctl` cell magic, and the display of problems."""

from __future__ import annotations

import html
import keyword
from typing import Any

import pygments
from IPython.core import magic_arguments
from IPython.core.error import UsageError
from pygments.formatters import HtmlFormatter

import ctlc
from ctlc.arguments import assignments, param_value
from ctlc.compiler.checker import check_stored
from ctlc.explanation import Explanation
from ctlc.lexer import CtlLexer
from ctlc.stdlib.algorithms import ALGORITHMS, objection


def load(shell: Any) -> None:
    @magic_arguments.magic_arguments()
    @magic_arguments.argument("name", nargs="?", default="solver", help="The variable that gets the solver.")
    @magic_arguments.argument("--backend", default="numba", help="numba or torch.")
    @magic_arguments.argument("--const", action="append", metavar="NAME=VALUE", help="Override a const.")
    @magic_arguments.argument("--explain", action="store_true", help="Show the mathematics in place of the spec.")
    def ctl(line: str, cell: str) -> object:
        """Compiles the cell as a spec."""
        given = magic_arguments.parse_argstring(ctl, line)
        if not given.name.isidentifier() or keyword.iskeyword(given.name):
            raise UsageError(f"{given.name} cannot be the name of a variable")
        try:
            consts = assignments("--const", given.const, param_value)
            # The empty line stands for the magic's own, so that messages count lines as the editor does.
            solver = ctlc.compile(source=f"\n{cell}", backend=given.backend, consts=consts)
        except ctlc.SpecError as error:
            raise UsageError(str(error)) from None  # it is shown with no traceback
        shell.user_ns[given.name] = solver
        return Explanation(check_stored(solver.spec)) if given.explain else solver

    shell.register_magic_function(ctl, "cell")
    shell.display_formatter.formatters["text/html"].for_type(ctlc.Solver, problem_html)


def problem_html(solver: ctlc.Solver) -> str:
    problem = check_stored(solver.spec)
    source = pygments.highlight(solver.spec.text, CtlLexer(), HtmlFormatter(noclasses=True, nobackground=True))

    def listed(declared: list[Any]) -> str:
        return ", ".join(f"{each.buffer.name}{list(each.buffer.shape) or ''}" for each in declared)

    facts = {
        "States": listed(problem.states),
        "To choose": listed(problem.open_choices()),
        "Params": listed([param for param in problem.params if param.settable]),
        "Algorithms": ", ".join(name for name in ALGORITHMS if objection(name, problem) is None),
    }
    rows = (f"<tr><th>{key}</th><td>{html.escape(text)}</td></tr>" for key, text in facts.items() if text)
    return f"{source}<table>{''.join(rows)}</table>"
