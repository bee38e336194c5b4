"""The kernels of filter. A path holds one particle of each replica, so that each replica has sums of its own.

One launch applies what the driver has made of the last sums, may move the particles by a step, and takes new sums.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array, elementwise, inner, matmul, read, scalar
from ctlc.compiler.checker import domains
from ctlc.compiler.graph import ONE, Buffer, Level, Node, integer
from ctlc.compiler.indexing import rewrite
from ctlc.compiler.operations import add, apply, mul, neg, sub, where
from ctlc.compiler.problem import STEP, Draw
from ctlc.compiler.program import LIVE, Function, Kernel, put
from ctlc.stdlib.finite.bumps import basis_at
from ctlc.stdlib.finite.closed_loop import STEPS, ClosedLoop
from ctlc.stdlib.finite.policies import split, state_vector
from ctlc.stdlib.runtime.filter.gain import FINE_GRIDS

REPLICA = integer("replica")
_LEAST_EXPONENT = -30  # below it, products would be denormal numbers, which are slow


def of_replica(name: str, *shape: int, level: Level = Level.SHARED) -> Array:
    """This replica's part of an input."""
    return read(Buffer(name, ("replicas", *shape), level), REPLICA)


def _outer(left: Array, right: Array) -> Array:
    return arrays.build((*left.shape, *right.shape), lambda i, j: mul(left.at(i), right.at(j)))


def times(factor: Node, array: Array) -> Array:
    return array.map(lambda node: mul(factor, node))


def kept(kernel: Kernel, name: str, array: Array) -> Array:
    buffer = Buffer(name, array.shape, Level.PATH)
    kernel.do(put(buffer, array))
    return read(buffer)


def _exp(exponent: Node) -> Node:
    return apply("exp", apply("max", exponent, _LEAST_EXPONENT))


class Particles:
    """A filtering problem over one vector of all states."""

    def __init__(self, loop: ClosedLoop) -> None:
        self._problem = problem = loop.problem
        self.size = state_vector(problem).size
        self.states = Buffer("all states", (self.size,), Level.PATH)
        self._pieces = split(read(self.states), list(loop.next))
        self.initial, self.following = self.joined(loop.initial.values()), self.joined(loop.next.values())
        self.sensor = self.joined(each.motion.drift for each in problem.observations)
        self._bounded = self.joined(domains.project(read(state.buffer), state.domain) for state in problem.states)

    def of_vector(self, value: Array) -> Array:
        return arrays.substitute(value, self._pieces)

    def joined(self, values: Iterable[Array]) -> Array:
        return self.of_vector(arrays.flatten(values))

    def truth_kernel(self) -> Kernel:
        kernel = Kernel("truth", "A hidden path, and the drift of its observations.")
        path = kernel.output("true states", ("points", self.size))
        drifts = kernel.output("true drifts", ("steps", self.sensor.size))
        self._become(kernel, self.initial, self._problem.start_draws, None)
        with kernel.loop(STEP, STEPS):
            kernel.do(put(path, read(self.states), STEP), put(drifts, self.sensor, STEP))
            self._become(kernel, self.following, self._problem.step_draws, STEP)
        kernel.do(put(path, read(self.states), STEPS))
        return kernel

    def constant_kernel(self) -> Kernel:
        kernel, count = Kernel("constant", "Feedback with a gain that is the same at all states."), self.sensor.size
        with self._each_replica(kernel):
            errors = elementwise(add, of_replica("innovations", count, level=Level.PATH), of_replica("offset", count))
            self._move(kernel, matmul(of_replica("gain", self.size, count), errors).map(neg))
            innovations = self._measure(kernel, graph.load(LIVE))
            kernel.do(put(kernel.output("new innovations", ("replicas", count)), innovations, REPLICA))
        return kernel

    def weighted_kernel(self) -> Kernel:
        """The moments are under the weights given. The new weights have seen the next observation too."""
        kernel = Kernel("weighted", "A step of the bootstrap filter.")
        with self._each_replica(kernel):
            self._advance(kernel)
            logs = sub(of_replica("log weights", level=Level.PATH).node, of_replica("log offsets").node)
            innovations = self._measure(kernel, unpadded(scalar(_exp(logs))).node)
            logs = add(logs, mul(0.5, sub(innovations.size, inner(innovations, innovations))))
            weight = unpadded(scalar(_exp(logs))).node
            kernel.do(
                put(kernel.output("new log weights", ("replicas",)), logs, REPLICA),
                put(kernel.sum("weight sum", ("replicas",)), weight, REPLICA),
                put(kernel.sum("weight squares", ("replicas",)), mul(weight, weight), REPLICA),
            )
        return kernel

    def features_function(self) -> Function:
        values, slopes = basis_at(read(self.states), FINE_GRIDS[self.size][0], ONE, lambda _, array: array)
        results = {"values": values.joined(), "slopes": arrays.stack([each.joined() for each in slopes])}
        return Function("features", "The basis of the reported gain, at whitened states.", results, per_path=True)

    @contextlib.contextmanager
    def _each_replica(self, kernel: Kernel) -> Iterator[None]:
        with kernel.loop(REPLICA, integer("replicas")):
            kernel.do(put(self.states, of_replica("cloud", self.size, level=Level.PATH)))
            yield

    def _become(self, kernel: Kernel, states: Array, draws: list[Draw], turn: Node | None) -> None:
        streams = self._problem.start_draws + self._problem.step_draws
        for draw in draws:
            if graph.dependents(states.nodes, [draw.buffer]):
                kernel.sample(draw, streams.index(draw), turn)
        kernel.do(put(self.states, states))

    def _move(self, kernel: Kernel, change: Array) -> None:
        kernel.do(put(self.states, elementwise(add, read(self.states), change)))
        if any(state.domain for state in self._problem.states):
            kernel.do(put(self.states, self._bounded))
        self._advance(kernel)

    def _advance(self, kernel: Kernel) -> None:
        with kernel.when("starts"):
            self._become(kernel, self.initial, self._problem.start_draws, REPLICA)
        with kernel.when("advances"):
            self._become(kernel, self.following, self._problem.step_draws, REPLICA)
        kernel.do(put(kernel.output("new cloud", ("replicas", self.size)), read(self.states), REPLICA))

    def _measure(self, kernel: Kernel, weight: Node) -> Array:
        """Adds up the products of (1, states - centre, innovations), and returns the innovations."""
        count, now = self.sensor.size, integer("sensed step")
        sensed = self.sensor.map(rewrite(self.sensor.nodes, lambda old, _: now if old is STEP else None).__getitem__)
        misses = unpadded(elementwise(sub, sensed, read(Buffer("reading", (count,), Level.SHARED))))
        innovations = kept(kernel, "whitened", matmul(read(Buffer("whitener", (count, count), Level.SHARED)), misses))
        offsets = unpadded(elementwise(sub, read(self.states), of_replica("centre", self.size)))
        measured = kept(kernel, "measured", arrays.flatten([scalar(ONE), offsets, innovations]))
        moments = kernel.sum("moments", ("replicas", measured.size, measured.size))
        kernel.do(put(moments, _outer(times(weight, measured), measured), REPLICA))
        return innovations


def unpadded(values: Array) -> Array:
    """Zero on the padding, even if a particle there is not finite."""
    return values.map(lambda node: where(apply("lt", 0, graph.load(LIVE)), node, 0))
