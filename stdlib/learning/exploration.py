"""The action of an exploration episode: the user's `explore` line, or else the greedy action with dither."""

from __future__ import annotations

from ctlc.compiler import arrays
from ctlc.compiler.arrays import Array, elementwise, scalar
from ctlc.compiler.operations import add, apply, div, is_finite, mul, sub, where
from ctlc.compiler.problem import Control
from ctlc.stdlib.finite.policies import project, split
from ctlc.stdlib.learning.system import System, scaled

_INSIDE = 1e-300  # keeps a log a defined at a corner of the simplex


def dithered(system: System, size: Array, draws: Array) -> Array:
    """`system.action` disturbed by normal draws. An infinite `size` asks for as much as the domain has room for."""
    return arrays.flatten(_dithered(system, size, draws).values())


def exploring(system: System, size: Array, draws: Array) -> Array:
    actions = _dithered(system, size, draws)
    for control in system.free:
        if written := system.problem.exploration.get(control.buffer):
            action = project(control, system.loop.closed(written))
            on_simplex = control.domain and control.domain.kind == "simplex"
            actions[control.buffer.name] = action.map(lambda n: apply("max", n, _INSIDE)) if on_simplex else action
    return arrays.flatten(actions.values())


def _dithered(system: System, size: Array, draws: Array) -> dict[str, Array]:
    buffers = [control.buffer for control in system.free]
    sizes, normals = split(size, buffers), split(draws, buffers)
    return {c.buffer.name: _one(c, system.chosen[c.buffer], sizes[c.buffer], normals[c.buffer]) for c in system.free}


def _one(control: Control, greedy: Array, size: Array, draws: Array) -> Array:
    domain = control.domain
    if domain is None:
        size = size.map(lambda s: where(is_finite(s), s, 1))
        return elementwise(lambda a, s, z: add(a, mul(s, z)), greedy, size, draws)
    if domain.kind == "simplex":
        share, raised = (
            apply("min", arrays.reduce("greatest", size).node, 1),
            draws.map(lambda z: apply("exp", mul(2, z))),
        )
        point = scaled(div(1, arrays.reduce("sum", raised).node), raised)
        return elementwise(lambda a, b: add(mul(sub(1, share), a), mul(share, b)), greedy, point)
    room = domain.radius or scalar(0)
    if domain.low and domain.high:
        room = elementwise(lambda low, high: mul(0.5, sub(high, low)), domain.low, domain.high)
    size = elementwise(lambda s, most: apply("min", s, most), size, room).map(lambda s: where(is_finite(s), s, 1))
    return project(control, elementwise(lambda a, s, z: add(a, mul(s, z)), greedy, size, draws))
