"""The kernels of policy iteration's two regressions. A path is a visited state, and the host sees only small sums."""

from __future__ import annotations

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array, read
from ctlc.compiler.graph import ZERO, Buffer, Level, Node, load, whole
from ctlc.compiler.operations import add, mul, sub
from ctlc.compiler.program import LIVE, Kernel, put
from ctlc.stdlib.endless.blocks import counted, increased, outer, whiten, zeroed
from ctlc.stdlib.endless.features import Features


def _times(factor: Node, array: Array) -> Array:
    return array.map(lambda node: mul(factor, node))


def gradient_sums_kernel(features: Features, last: Array) -> Kernel:
    """A row holds the features' slopes by one state, and like all gradients here is multiplied by that state's weight.

    With n the episodes from a visited state, g the sum of their gradients and `last` the gradient of the last h:

        gram += n row row',   last sums += row last,   pull += row' row,   residual += row (g - n row' guess).
    """
    kernel, size = Kernel("gradient_sums", "Sums the normal equations of the gradient of h."), last.size
    row, residual = (Buffer(name, (features.count,), Level.PATH) for name in ("row of slopes", "residual"))
    weights, guess = (
        read(Buffer("state weights", (size,), Level.SHARED)),
        read(Buffer("guess", row.shape, Level.SHARED)),
    )
    gradient, ends = (Buffer(name, (size,), Level.PATH) for name in ("gradient of episodes", "part of their ends"))
    episodes, pull = load(Buffer("episodes", (), Level.PATH)), Buffer("pull so far", (), Level.PATH)
    foreseen = Buffer("last gradient", (size,), Level.PATH)
    kernel.do(put(foreseen, last), put(pull, ZERO), zeroed(residual))
    for n in counted(kernel, "state", whole(size), size == 1):
        weight = weights.at(n)
        kernel.do(put(row, _times(mul(weight, load(LIVE)), features.slopes(n))))
        kernel.do(put(kernel.sum("last sums", row.shape), _times(mul(weight, read(foreseen).at(n)), read(row))))
        whiten(kernel, row)
        with kernel.when("squares"):
            kernel.do(put(kernel.sum("gram", row.shape * 2), outer(_times(episodes, read(row)), read(row))))
        with kernel.when("fits"):
            miss = sub(mul(weight, load(gradient, [n])), mul(episodes, arrays.inner(read(row), guess)))
            kernel.do(
                increased(residual, _times(miss, read(row))),
                put(pull, add(load(pull), arrays.inner(read(row), read(row)))),
                put(kernel.sum("end sums", row.shape), _times(mul(weight, load(ends, [n])), read(row))),
            )
    with kernel.when("fits"):
        kernel.do(
            put(kernel.sum("residual sums", row.shape), read(residual)),
            put(kernel.sum("residual squares", row.shape * 2), outer(read(residual), read(residual))),
        )
    kernel.do(put(kernel.output("pull"), load(pull)))
    return kernel


def policy_sums_kernel(shapes: list[Node], affine: Array) -> Kernel:
    """With f the `shapes` that a policy combines: its actions, moments += targets f', and gram += weight f f'."""
    kernel, size = Kernel("policy_sums", "Sums the normal equations of a policy, and gives its actions."), affine.size
    row = Buffer("policy features", (len(shapes),), Level.PATH)
    kernel.do(*(put(row, node, graph.whole(k)) for k, node in enumerate(shapes)))
    curved = arrays.matmul(read(Buffer("policy weights", (size, *row.shape), Level.SHARED)), read(row))
    kernel.do(put(kernel.output("actions", (size,)), arrays.elementwise(add, affine, curved)))
    with kernel.when("pairs"):
        targets = read(Buffer("target actions", (size,), Level.PATH))
        kernel.do(put(kernel.sum("moments", (size, *row.shape)), outer(targets, read(row))))
    with kernel.when("squares"):
        weighted = _times(load(Buffer("state weight", (), Level.PATH)), read(row))
        kernel.do(put(kernel.sum("gram", row.shape * 2), outer(weighted, read(row))))
    return kernel
