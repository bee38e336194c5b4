"""The priors of `unknown` params, and what must not give their values away."""

from __future__ import annotations

from collections.abc import Iterable

from ctlc.compiler import arrays
from ctlc.compiler.arrays import Array, Shape
from ctlc.compiler.checker import linear_algebra, shapes
from ctlc.compiler.checker.arguments import Arguments
from ctlc.compiler.checker.definitions import Definitions, place_of
from ctlc.compiler.checker.usage import Use, value_for
from ctlc.compiler.graph import Node, buffers_read
from ctlc.compiler.operations import apply, is_finite, mul, where_equal
from ctlc.compiler.problem import Problem, Unknown
from ctlc.dsl import syntax
from ctlc.dsl.errors import Span

_USE = Use("a prior")


def unknowns(definitions: Definitions, lines: Iterable[syntax.Unknown]) -> list[Unknown]:
    found: dict[str, Unknown] = {}
    for line in lines:
        name, law = line.name.text, line.law
        definitions.lookup(line.name, "param")
        if name in found:
            message = f"{name} already has a prior, on {place_of(found[name].span, line.span)}"
            raise line.name.span.error(message, "keep one of the two lines")
        if not isinstance(law, syntax.Call) or law.function not in ("normal", "mvnormal"):
            raise law.span.error("a prior must be Gaussian", "write normal(mean, sd) or mvnormal(mean, cov)")
        definitions.context.owner, buffer = f"{name} prior", definitions.buffers[name]
        call = Arguments(definitions.evaluator, law, {}, ["mean", "sd" if law.function == "normal" else "cov"])
        size = arrays.read(buffer).size
        shapes.check_size((size, size), law.span)
        mean = value_for(call.evaluator, call.given["mean"], _USE)
        call.context.require_that(is_finite, [mean], "the mean of a prior must be finite", call.given["mean"].span)
        if mean.shape != (size,) or law.function == "normal":
            mean = arrays.flatten([shapes.fit(mean, buffer.shape, call.given["mean"].span, name)])
        covariance = (_of_deviations if law.function == "normal" else _of_matrix)(call, buffer.shape, size, name)
        found[name] = Unknown(buffer, mean, covariance, line.span)
    return list(found.values())


def _of_deviations(call: Arguments, shape: Shape, size: int, name: str) -> Array:
    span = call.given["sd"].span
    sd = value_for(call.evaluator, call.given["sd"], _USE)
    call.context.require_that(shapes.is_scale, [sd], "the sd of normal must be finite and not negative", span)
    variances = arrays.flatten([shapes.fit(sd, shape, span, name)]).map(lambda node: mul(node, node))
    return arrays.build((size, size), lambda i, j: where_equal(i, j, variances.at(j)))


def _of_matrix(call: Arguments, shape: Shape, size: int, name: str) -> Array:
    """The matrix is the covariance of all the entries, or else of each row by itself."""
    span = call.given["cov"].span
    matrix = value_for(call.evaluator, call.given["cov"], _USE)
    call.context.use(linear_algebra.cholesky(call.context, matrix, span, "the covariance of mvnormal").nodes)
    width = int(matrix.shape[0])
    if width == size:
        return matrix
    if (width,) != shape[-1:]:
        message = f"{name} has size {size}, but the covariance has {shapes.describe(matrix.shape)}"
        raise span.error(message, f"give a matrix of {shapes.describe((size, size))}")

    def element(i: Node, j: Node) -> Node:
        entry = matrix.at(apply("mod", i, width), apply("mod", j, width))
        return where_equal(apply("floordiv", i, width), apply("floordiv", j, width), entry)

    return arrays.build((size, size), element)


def check_hidden(problem: Problem, exploration_spans: Iterable[Span]) -> None:
    """Refuses whatever would hand the learner an unknown's value."""
    hidden = {unknown.buffer for unknown in problem.unknowns}

    def refuse(value: Array, span: Span, what: str, hint: str) -> None:
        for buffer in buffers_read(value.nodes):
            if buffer in hidden:
                raise span.error(f"{what} cannot depend on {buffer.name}, which is unknown", hint)

    for param in problem.params:
        if isinstance(param.value, Array) and param.buffer not in hidden:
            if param.settable:
                refuse(param.value, param.span, "a known param", f"write `let {param.buffer.name} = ...` instead")
            else:
                refuse(param.value, param.span, "an inverse or a Cholesky factor", "make the result the unknown")
    for unknown in problem.unknowns:
        for value in (unknown.mean, unknown.covariance):
            refuse(value, unknown.span, "a prior", "use numbers, or params that the learner knows")
    for value, span in zip(problem.exploration.values(), exploration_spans, strict=True):
        refuse(value, span, "an exploration policy", "use t, states, noise, or params that the learner knows")
