"""The kernel that sums the normal equations from which the cost to go is fitted.

A sample is a point where the drift has landed, with one or two sides: the states to which mirrored shocks lead from
there. In the names of sums, z is the point and y the adjoint, in units of the samples' spread; k is the kinks and g
their slopes; b is (1, z, y); and a is the monomials of z up to degree 2, those of the shocks, and the value.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array, elementwise, flatten, inner, matmul, read, scalar
from ctlc.compiler.derivatives import Gradient
from ctlc.compiler.graph import ONE, Node, integer, whole
from ctlc.compiler.operations import add, apply, div, is_finite, mul, sub, where
from ctlc.compiler.program import LIVE, Effect, Kernel, put
from ctlc.stdlib.relaxed.hamiltonian import Hamiltonian
from ctlc.stdlib.relaxed.notation import local, outer, scaled, shared
from ctlc.stdlib.relaxed.value import Value

MOST_DENSE_STATES = 6  # beyond, the host eliminates the quadratic in closed form


def noisy_states(model: Hamiltonian) -> list[int] | None:
    """The states that noise moves, if values are fitted beside gradients, and otherwise None.

    Values pin down where two strategies meet, but match Y only if the noise is the same everywhere.
    """
    problem, size = model.problem, model.value.size
    uneven = model.steered or (problem.continuous and graph.dependents(model.shock.nodes, model.states))
    if uneven or problem.basis or size > MOST_DENSE_STATES:
        return None
    moves = [model.shock, model.jump] if problem.continuous else [model.shock]
    return [n for n in range(size) if any(graph.dependents([each.at(n)], model.draws) for each in moves)]


def _sides(name: str, *shape: int) -> list[Array]:
    both = local(name, *shape, "sides")
    return [
        arrays.build(shape, lambda *index, side=side: graph.load(both, (*index, side)))
        for side in (whole(0), sub(integer("sides"), 1))
    ]


def _mean(sides: list[Array]) -> Array:
    return scaled(0.5, elementwise(add, *sides))


def _all(tests: Array) -> Node:
    return arrays.reduce("least", tests.map(lambda test: where(test, 1, 0))).node


def moments_kernel(model: Hamiltonian) -> Kernel:
    kernel, value = Kernel("moments", "The sums from which the cost to go is fitted to the adjoint."), model.value
    size, noisy = value.size, noisy_states(model)
    point, frame = read(value.point), shared("sample frame", 3, size)
    low, high, scale = (arrays.build((size,), functools.partial(frame.at, n)) for n in range(3))
    unit = elementwise(mul, scale, value.stretch(point))
    target = elementwise(mul, unit, _mean(_sides("adjoint samples", size)))
    level = _mean(_sides("value samples")).node
    inside = elementwise(lambda x, a, b: apply("and", apply("le", a, x), apply("le", x, b)), point, low, high)
    near = mul(graph.load(LIVE), _all(inside))
    kernel.do(put(usable := local("usable sample"), where(is_finite(add(inner(target, target), level)), near, 0)))
    live = graph.load(usable)

    def kept(array: Array) -> Array:
        return array.map(lambda each: where(apply("lt", 0, live), each, 0))

    y = kept(target)
    sums = {"tally": flatten([scalar(near), scalar(live), scalar(inner(y, y)), y])}
    if model.problem.basis:
        _on_basis(kernel, value, scale, y, kept)
    else:
        z, k, g = kept(value.z), kept(value.kinks), kept(elementwise(div, value.offsets, value.kinks))
        if size > MOST_DENSE_STATES:
            sums |= {"z": z, "g": g, "zz": outer(z, z), "yz": outer(y, z), "gz": outer(g, z), "gg": outer(g, g)}
            sums["gy"] = elementwise(mul, g, matmul(value.directions, y))
        else:
            b = flatten([scalar(live), z, y])
            sums |= {"bb": outer(b, b), "gb": outer(g, b), "gg": outer(g, g)}
        if noisy is not None:
            # What the shocks add to the value through its mean Hessian is noise, which these columns take up.
            arrivals = _sides("sample arrivals", size)
            shocks = [elementwise(div, elementwise(sub, each, point), unit) for each in arrivals]
            squares = map(add, *(_products([each.at(n) for n in noisy]) for each in shocks))
            entries, gauge = [value.z.at(n) for n in range(size)], shared("value gauge", 2)
            terms = [*_products(entries), ONE, *entries, *squares, mul(gauge.at(0), sub(level, gauge.at(1)))]
            a = arrays.stack([kept(scalar(each)) for each in terms])
            sums |= {"aa": outer(a, a), "ka": outer(k, a), "kk": outer(k, k)}
    kernel.do(*(put(kernel.sum(f"{name} sum", array.shape), array) for name, array in sums.items()))
    return kernel


def _products(entries: list[Node]) -> list[Node]:
    return [mul(a, b) for a, b in itertools.combinations_with_replacement(entries, 2)]


def _on_basis(kernel: Kernel, value: Value, scale: Array, target: Array, kept: Callable[[Array], Array]) -> None:
    shape, gradient = value.weights.shape, value.gradient(read(value.point))
    gram, cross = kernel.sum("gram sum", shape * 2), kernel.sum("cross sum", shape)

    def row(index: Node, unit: Array) -> list[Effect]:
        slope = mul(scale.at(index), inner(unit, gradient))
        slopes = kept(Gradient(slope, [value.weights]).array(value.weights))
        return put(gram, outer(slopes, slopes)) + put(cross, scaled(inner(unit, target), slopes))

    value.for_each_axis(kernel, row)
