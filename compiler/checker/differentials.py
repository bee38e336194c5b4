"""The differentials that `dx` and `observe` lines are written in, and what each stands for."""

from __future__ import annotations

import functools
from collections.abc import Iterable

from ctlc.compiler import arrays, indexing
from ctlc.compiler.arrays import Array
from ctlc.compiler.checker import linear_algebra, shapes
from ctlc.compiler.checker.definitions import Definitions
from ctlc.compiler.checker.jumps import jumps
from ctlc.compiler.checker.linearity import Linearity
from ctlc.compiler.checker.usage import Use, value_for
from ctlc.compiler.graph import ONE, ZERO, Buffer, Level, Node, buffers_read, load
from ctlc.compiler.operations import apply, mul, where_equal
from ctlc.compiler.problem import DT, Draw, Jumps, Motion
from ctlc.dsl import syntax


class Differentials:
    """Each is a buffer of its own until a right side is checked and split, since t reads the time step too."""

    def __init__(self, definitions: Definitions, continuous: bool) -> None:
        self._evaluator, self._context = definitions.evaluator, definitions.context
        processes = {name: each for name, each in definitions.of_kind("noise").items() if each.is_process}
        self._stand_ins = {
            f"d{name}": Buffer(f"d {name}", definitions.buffers[name].shape, Level.PATH)
            for name in [*definitions.of_kind("state"), *processes]
        }
        self._stand_ins["dt"] = Buffer("d t", (), Level.FIXED)
        self._names = {buffer: name for name, buffer in self._stand_ins.items()}
        self._scope = {name: arrays.read(buffer) for name, buffer in self._stand_ins.items()}
        self._linearity = Linearity(self._stand_ins.values())
        self._increments: dict[Buffer, Array] = {}
        self._motions: dict[Buffer, Motion] = {}
        self._shocks: dict[Buffer, Array] = {}
        self.brownian_draws: list[Draw] = []
        self.jumps: list[Jumps] = []
        self.define("dt", arrays.read(DT), Motion(arrays.scalar(1), arrays.scalar(0)))
        for name, declaration in processes.items():
            if declaration.law:
                if not continuous:
                    hint = "in discrete time, draw each step's change, as in `noise N ~ choice([0, 1], [0.9, 0.1])`"
                    raise declaration.name.span.error(f"{name} is a jump process, but no state has a dx line", hint)
                self.jumps.append(jumps(definitions, declaration))
                self.define(f"d{name}", self.jumps[-1].increment, None)
                continue
            if not continuous:
                hint = f"in discrete time write `noise {name} ~ normal(0, 1)`"
                raise declaration.name.span.error(f"{name} is a Brownian motion, but no state has a dx line", hint)
            normals = _normals(definitions, declaration)
            self.brownian_draws.append(definitions.step_draws[-1])
            increment = normals.map(functools.partial(mul, apply("sqrt", load(DT))))
            self.define(f"d{name}", increment, Motion(normals.map(lambda _: ZERO), normals))

    def define(self, name: str, increment: Array, motion: Motion | None, shock: Array | None = None) -> None:
        self._shocks[self._stand_ins[name]] = motion.shock if motion else shock or increment.map(lambda _: ZERO)
        self._increments[self._stand_ins[name]] = increment
        if motion:
            self._motions[self._stand_ins[name]] = motion

    def right_side(self, expression: syntax.Expression, use: Use) -> Array:
        """An expression that must be linear in differentials."""
        self._evaluator.linearity = self._linearity
        value = value_for(self._evaluator, expression, use, self._scope)
        self._evaluator.linearity = None
        self._linearity.check_whole(value, expression.span)
        return value

    def read_by(self, value: Array) -> list[str]:
        return [self._names[buffer] for buffer in buffers_read(value.nodes) if buffer in self._names]

    def increment(self, right_side: Array) -> Array:
        """The change over one step."""
        return self._context.substitute(right_side, self._increments)

    def motion(self, right_side: Array) -> Motion | None:
        """The drift and the shock, unless the right side is more than a diffusion."""
        used = [self._stand_ins[name] for name in self.read_by(right_side)]
        drawn = any(kind == "noise" for kind, _ in self._context.dependencies(right_side))
        if drawn or any(buffer not in self._motions for buffer in used):
            return None
        drift = self._part(right_side, ((buffer, self._motions[buffer].drift) for buffer in used))
        return Motion(drift, self.shock(right_side))

    def shock(self, right_side: Array) -> Array:
        """The part of the Brownian motions, whatever else the right side holds."""
        return self._part(right_side, self._shocks.items())

    def _part(self, right_side: Array, replacements: Iterable[tuple[Buffer, Array]]) -> Array:
        values = dict(replacements)

        # The other part's terms must vanish outright, or they would seem to belong to this one.
        def rule(old: Node, new: Node) -> Node | None:
            if new.op == "load" and new.data in values:
                return values[new.data].at(*new.args)
            top = new.args[0] if new.op == "div" else new
            return ZERO if new is not old and top.op == "const" and top.kind == "real" and top.data == 0 else None

        return self._context.rewritten(right_side, indexing.rewrite(right_side.nodes, rule))


def _normals(definitions: Definitions, declaration: syntax.Declaration) -> Array:
    name = definitions.context.owner = declaration.name.text
    source = definitions.context.source(("noise", name), definitions.step_draws)
    normals = source("normal", definitions.buffers[name].shape)
    if declaration.correlation:
        return arrays.matmul(_correlation_factor(definitions, declaration.correlation, normals), normals)
    return normals


def _correlation_factor(definitions: Definitions, written: syntax.Expression, normals: Array) -> Array:
    context, span = definitions.context, written.span
    if len(normals.shape) != 1:
        raise span.error("only a vector of noises can have a correlation", "declare its size, as in noise W[2]")
    matrix, shape = value_for(definitions.evaluator, written, Use("a correlation")), normals.shape * 2
    if not matrix.shape:
        common = matrix.node
        matrix = arrays.build(shape, lambda i, j: where_equal(i, j, ONE, common))
    if matrix.shape != shape:
        message = f"the correlation has {shapes.describe(matrix.shape)}, but there are {normals.size} noises"
        raise span.error(message, f"give a matrix of {shapes.describe(shape)}, or one number for every pair")
    context.require_that(
        functools.partial(linear_algebra.nearly_equal, ONE),
        [linear_algebra.diagonal(matrix)],
        "a correlation matrix must have 1 on its diagonal",
        span,
    )
    factor = linear_algebra.cholesky(context, matrix, span, "the correlation matrix")
    context.use(factor.nodes)
    return factor
