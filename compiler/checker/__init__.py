"""Syntax tree to checked problem: names, shapes and meanings. Every mistake is a located `SpecError`."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ctlc.compiler.arrays import Array
from ctlc.compiler.checker.context import Context
from ctlc.compiler.checker.definitions import Definitions
from ctlc.compiler.checker.expressions import Evaluator
from ctlc.compiler.checker.sources import LIBRARY, read_text, with_imports
from ctlc.compiler.checker.statements import build_problem
from ctlc.compiler.checker.usage import Use, admit
from ctlc.compiler.problem import Problem
from ctlc.dsl import syntax
from ctlc.dsl.errors import Span
from ctlc.dsl.parser import parse, parse_expression
from ctlc.stdlib.runtime.spec import Spec

__all__ = ["check_file", "check_source", "check_stored", "library", "literal"]


def check_file(path: Path, consts: Mapping[str, Any] | None = None) -> Problem:
    return check_source(read_text(path), path.name, path.parent, consts)


def check_source(
    source: str, name: str = "<source>", folder: Path | None = None, consts: Mapping[str, Any] | None = None
) -> Problem:
    """The problem that a spec states. Imports and data come from `folder`, and `consts` overrides const values."""
    return _check(source, name, Context(folder or Path()), consts or {}, None)


def check_stored(spec: Spec) -> Problem:
    """The problem of a spec that carries its imports and data. No file is read outside the standard library."""
    context = Context(LIBRARY / "stored")
    context.tables, context.is_stored = dict(spec.tables), True
    texts = {context.folder / f"{name}.ctl": text for name, text in spec.imports.items()}
    return _check(spec.text, spec.name, context, spec.consts, texts)


def _check(
    source: str, name: str, context: Context, consts: Mapping[str, Any], stored: Mapping[Path, str] | None
) -> Problem:
    own = parse(source, name)
    statements, context.files = with_imports(own, Path(name).name or "spec", context.folder, stored)
    texts = {path: read_text(path) for path in context.files if path.parent != LIBRARY} if stored is None else stored
    problem = build_problem(statements, own[0].span if own else Span(name, 1, 0, 1, ""), context, consts)
    overridden = {key: np.array(value, float) for key, value in consts.items()}
    problem.spec = Spec(name, source, {path.stem: text for path, text in texts.items()}, context.tables, overridden)
    return problem


def library(name: str, arguments: Mapping[str, Array], expression: str) -> Array:
    """`expression` over `arguments` and the lets of a file of the standard library."""
    evaluator = Evaluator(Context(LIBRARY))
    Definitions(evaluator, _library_statements(name)).define_all({})
    value = evaluator.value(parse_expression(expression), arguments)
    evaluator.context.use(value.nodes)
    assert not evaluator.context.needed_params(), "the caller has no place for the params of a library expression"
    return value


@functools.cache
def _library_statements(name: str) -> list[syntax.Statement]:
    path = LIBRARY / f"{name}.ctl"
    return with_imports(parse(read_text(path), path.name), path.name, LIBRARY)[0]


def literal(text: str) -> float | np.ndarray:
    """The value of a constant expression, such as "2 * pi" or "[[1, 0], [0, 1]]"."""
    evaluator = Evaluator(Context(Path()))
    expression = parse_expression(text, "<value>")
    value = evaluator.value(expression, {})
    admit(evaluator, value, expression, Use("a value", ()))
    known = evaluator.context.constant(value)
    if known is None or np.isnan(known).any():
        raise expression.span.error("this is not a number", "write a number, or an array such as [1, 2]")
    return known if known.shape else float(known)
