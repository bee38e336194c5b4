"""A gradient for a policy that is mostly on its bounds, where the exact one rests on the few paths that are not.

It passes the Hamiltonian's slope by the action on to the network's output even where that is clipped, less so the
further beyond the bound it lies. The adjoint leaves out the policy's own dependence on the state, as in the maximum
principle: at an optimum that term has mean zero, and at a sharp switch it is nearly all of the noise.
"""

from __future__ import annotations

import functools
from dataclasses import replace

from ctlc.compiler import arrays
from ctlc.compiler.arrays import read
from ctlc.compiler.graph import ZERO, Buffer, Level, Node
from ctlc.compiler.indexing import rewrite
from ctlc.compiler.operations import add, apply, clip, mul, neg, sub
from ctlc.compiler.program import Kernel
from ctlc.stdlib.finite.adjoint import sweep_kernel
from ctlc.stdlib.finite.closed_loop import ClosedLoop

_held = functools.partial(apply, "held")


def can_guide(loop: ClosedLoop) -> bool:
    problem, controls = loop.problem, loop.network.controls if loop.network else []
    boxed = any(control.domain and not control.domain.radius for control in controls)
    return bool(boxed and not problem.weights and (problem.start_draws or problem.step_draws))


def guided_kernel(loop: ClosedLoop, stores_activations: bool) -> Kernel:
    assert loop.network
    raw = arrays.substitute(loop.network.raw, {s.buffer: read(s.buffer).map(_held) for s in loop.problem.states})
    settings = (read(Buffer(f"output {name}", raw.shape, Level.SHARED)) for name in ("low", "high", "sharpness"))
    leaking = ClosedLoop(loop.problem, output=arrays.elementwise(_leaking, raw, *settings))
    kernel = sweep_kernel(leaking, stores_activations)
    kernel = replace(kernel, name="guided", summary="As sweep, but the gradient also moves actions that are clipped.")
    return kernel.rewritten(rewrite(kernel.roots(), _released))


def _leaking(raw: Node, low: Node, high: Node, sharpness: Node) -> Node:
    """The clipped output, with a slope that fades beyond the bounds and does not end there."""
    clipped = clip(raw, low, high)
    fading = apply("exp", neg(mul(sharpness, apply("abs", sub(raw, clipped)))))
    return add(_held(clipped), mul(_held(fading), sub(raw, _held(raw))))


def _released(_: Node, node: Node) -> Node | None:
    if node.op == "sub" and node.args[0] is node.args[1]:
        return ZERO
    return node.args[0] if node.op == "held" else None
