"""Writes an algorithm's `driver.py`: the part of its module that runs without the compiler."""

from __future__ import annotations

import ast
import inspect
from types import ModuleType

_ENTRIES = ("OPTIONS", "solve", "learner")
_RUNTIME = "ctlc.stdlib.runtime"


def driver_source(algorithm: ModuleType, root: str) -> str:
    """The entries that a solver calls and all that they use, with ctlc's run time imported from under `root`."""
    source = inspect.getsource(algorithm)
    statements = ast.parse(source).body
    used = _used(statements)
    imports, definitions = ["from __future__ import annotations"], []
    for statement in (each for each in statements if used & _bound(each)):
        if isinstance(statement, ast.Import | ast.ImportFrom):
            imports.append(_import(statement, used, root))
        else:
            first = min(node.lineno for node in [statement, *getattr(statement, "decorator_list", [])])
            definitions.append("\n".join(source.splitlines()[first - 1 : statement.end_lineno]))
    title = f'"""The driver of {algorithm.__name__.rpartition(".")[2]}."""\n\n'
    return title + "\n\n\n".join(["\n".join(imports), *definitions]) + "\n"


def _used(statements: list[ast.stmt]) -> set[str]:
    used, fresh = set[str](), set(_ENTRIES)
    while fresh:
        used |= fresh
        nodes = (node for each in statements if fresh & _bound(each) for node in ast.walk(each))
        fresh = {node.id for node in nodes if isinstance(node, ast.Name)} - used
    return used


def _bound(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return set(map(_alias, statement.names))
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    return {node.id for node in ast.walk(statement) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}


def _alias(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _import(statement: ast.Import | ast.ImportFrom, used: set[str], root: str) -> str:
    names = ", ".join(ast.unparse(alias) for alias in statement.names if _alias(alias) in used)
    if isinstance(statement, ast.Import):
        return f"import {names}"
    module = statement.module or ""
    if module.startswith(_RUNTIME):
        module = root + module.removeprefix("ctlc")
    elif module.startswith("ctlc"):
        raise ImportError(f"a driver may import only {_RUNTIME} of ctlc, and this one uses {names} from {module}")
    return f"from {module} import {names}"
