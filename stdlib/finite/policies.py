"""The action that each control takes: the user's policy or the library's network, kept within its domain."""

from __future__ import annotations

import functools
import math

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array, read, scalar
from ctlc.compiler.checker import library
from ctlc.compiler.graph import Axis, Buffer, Level, Node, position
from ctlc.compiler.operations import add, apply, clip, is_finite, where
from ctlc.compiler.problem import Control, Problem
from ctlc.stdlib.structure.degrees import meet

NEURON = Axis("particle", "neurons")
_MOST_SOURCES = 4


def state_vector(problem: Problem) -> Array:
    return arrays.flatten(read(state.buffer) for state in problem.states)


def split(vector: Array, buffers: list[Buffer]) -> dict[Buffer, Array]:
    """Consecutive stretches of a vector, in the shapes of some buffers."""
    pieces, start = {}, 0
    for buffer in buffers:
        shape = buffer.shape
        pieces[buffer] = arrays.build(
            shape, lambda *index, start=start, shape=shape: vector.at(add(arrays.flat_index(index, shape), start))
        )
        start += pieces[buffer].size
    return pieces


def project(control: Control, value: Array) -> Array:
    """The feasible action nearest to `value`."""
    domain = control.domain
    if domain is None:
        return value
    if domain.low and domain.high:
        return arrays.elementwise(clip, value, domain.low, domain.high)
    vector = arrays.flatten([value])
    if domain.radius:
        inside = library("policy", {"v": vector, "r": domain.radius}, "into_ball(v, r)")
    else:
        inside = library("policy", {"v": vector}, "into_simplex(v)")
    return arrays.reshape(inside, value.shape)


class Network:
    """The default policy, for all controls that have no `policy` line."""

    def __init__(self, problem: Problem, knot: Node) -> None:
        self.controls = [control for control in problem.controls if control.policy is None]
        self._problem, states = problem, state_vector(problem)
        d, p = states.size, sum(read(control.buffer).size for control in self.controls)
        shapes: dict[str, arrays.Shape] = {
            **{"centre": (d,), "scale": (d,), "offset": (p,), "gain": (p, d)},
            **{"w": ("neurons", d), "b": ("neurons",), "c": ("neurons", p)},
        }
        buffers = {name: Buffer(f"policy {name}", ("knots", *shape), Level.SHARED) for name, shape in shapes.items()}
        self.trained = [buffers[name] for name in ("offset", "gain", "w", "b", "c")]
        values = {
            name: read(buffer, knot, position(NEURON)) if "neurons" in buffer.shape else read(buffer, knot)
            for name, buffer in buffers.items()
        }
        formula = "network(standardise(x, logs, centre, scale, limit), offset, gain, w, b, c)"
        growing = growing_by_factors(problem)
        logs = (read(s.buffer).map(_logarithm) if s.buffer in growing else read(s.buffer) for s in problem.states)
        values |= {"x": states, "logs": arrays.flatten(logs), "limit": read(Buffer("policy limit", (), Level.SHARED))}
        self.raw = library("policy", values, formula)

    def actions(self, output: Array | None = None) -> dict[Buffer, Array]:
        pieces = split(output or self.raw, [control.buffer for control in self.controls])
        return {
            each.buffer: _feasible(each, pieces[each.buffer], sources(self._problem, each)) for each in self.controls
        }

    def box(self) -> dict[str, Array]:
        """The range of the network's output outside which the action no longer changes."""
        ends = [_raw_box(control) for control in self.controls]
        return {name: arrays.flatten(pair[n] for pair in ends) for n, name in enumerate(("low", "high"))}


def growing_by_factors(problem: Problem) -> list[Buffer]:
    """The states whose noise depends on their own size."""
    noises = [draw.buffer for draw in problem.step_draws]
    return [state.buffer for state in problem.states if meet(state.next.nodes, [state.buffer], noises)]


def _logarithm(node: Node) -> Node:
    return apply("log", apply("max", node, 1e-30))


def smooth_flag(control: Control) -> str:
    """The run-time integer that makes the network approach a control's bounds without reaching them.

    From 2 on it also makes the action a share of one of its `sources`.
    """
    return f"{control.buffer.name} stays inside"


def sources(problem: Problem, control: Control) -> list[Buffer]:
    """The states that a control with no upper bound may use up."""
    box = control.domain
    if not (box and box.high and all(node is graph.const(math.inf) for node in box.high.nodes)):
        return []
    alike = (state for state in problem.states if state.buffer.shape == control.buffer.shape)
    return [state.buffer for state in alike if control.buffer in graph.buffers_read(state.next.nodes)][:_MOST_SOURCES]


def moves(control: Control) -> bool:
    box = control.domain
    return bool(box and box.low and box.high and any(n.level > Level.FIXED for n in box.low.nodes + box.high.nodes))


def _feasible(control: Control, raw: Array, sources: list[Buffer]) -> Array:
    domain = control.domain
    if domain is not None and domain.kind == "simplex":
        return arrays.reshape(library("policy", {"v": arrays.flatten([raw])}, "softmax(v)"), raw.shape)
    if domain is None or domain.low is None or domain.high is None:
        return project(control, raw)
    smooth, size = scalar(apply("real", graph.integer(smooth_flag(control)))), scalar(1)
    for flag, source in enumerate(sources, 2):
        size = arrays.elementwise(functools.partial(where, apply("eq", smooth.node, flag)), read(source), size)
    reaching = "follow(raw, low, high)" if moves(control) else "clip(raw, low, high)"
    given = {"raw": raw, "low": domain.low, "high": domain.high, "smooth": smooth, "size": size}
    return library("policy", given, f"approach(raw, low, high, size) if smooth > 0 else {reaching}")


def _raw_box(control: Control) -> tuple[Array, Array]:
    domain, shape = control.domain, control.buffer.shape
    if domain is None or domain.low is None or domain.high is None:
        return arrays.broadcast(scalar(-math.inf), shape), arrays.broadcast(scalar(math.inf), shape)
    if not moves(control):
        return domain.low, domain.high

    def bounded(op: str) -> Array:
        sides = [end.map(lambda n: graph.truth(True) if n.level > Level.FIXED else is_finite(n)) for end in ends]
        return arrays.elementwise(lambda a, b: apply(op, a, b), *sides)

    ends = (domain.low, domain.high)
    return bounded("or").map(lambda n: where(n, 0, -math.inf)), bounded("and").map(lambda n: where(n, 1, math.inf))
