"""The Langevin steps of a single particle, as part of a kernel."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ctlc.compiler.arrays import Array, elementwise, read
from ctlc.compiler.graph import ZERO, Node, integer
from ctlc.compiler.operations import add, apply, mul, neg, sub, total, where
from ctlc.compiler.problem import Draw
from ctlc.compiler.program import Effect, put
from ctlc.stdlib.relaxed.notation import after_first, choose, local, scaled, shared

if TYPE_CHECKING:
    from ctlc.stdlib.relaxed.cloud import Cloud

MOVE = integer("move")


class Chain:
    """One particle under Metropolis-adjusted Langevin steps. The first step stays put and finds its energy."""

    def __init__(self, cloud: Cloud, name: str, stream: int) -> None:
        self._cloud, self._name, self._stream, size = cloud, name, stream, cloud.size
        self.position, self.normals, self._slope = (
            local(f"{name} {n}", size) for n in ("position", "normals", "slope")
        )
        self.energy = local(f"{name} energy", *cloud.group)

    def start(self, position_: Array, normals: Array) -> list[Effect]:
        nothing = [put(each, read(each).map(lambda _: ZERO)) for each in (self._slope, self.energy)]
        return [*put(self.position, position_), *put(self.normals, normals), *nothing[0], *nothing[1]]

    def move(self, step: Node, temper: Node, scale: Array) -> None:
        """The target's energy is `temper` parts the Gibbs law's, and the rest that of standard `normals`."""
        cloud, kernel, name = self._cloud, self._cloud.kernel, self._name
        kick, luck = (
            Draw(local(f"{name} kick", cloud.size), "normal"),
            Draw(local(f"{name} luck", 2, *cloud.group), "uniform"),
        )
        kernel.sample(kick, self._stream, step)
        kernel.sample(luck, self._stream + 1, step)
        moving, rest = after_first(MOVE), sub(1, temper)
        # Lengths vary at random, because modes may be much narrower than the cloud.
        longest, spread = shared("longest move").node, shared("move spread").node
        length = read(luck.buffer, 0).map(lambda u: where(moving, mul(longest, apply("exp", mul(neg(spread), u))), 0))

        def force(slope: Array, normals: Array) -> Array:
            return elementwise(
                lambda g, z, h: mul(mul(0.5, h), add(mul(temper, g), mul(rest, z))), slope, normals, length
            )

        ahead = elementwise(sub, read(kick.buffer), force(read(self._slope), read(self.normals)))
        change = elementwise(mul, length, ahead)
        moved = local(f"{name} proposal", cloud.size)
        gaps = elementwise(mul, scale, cloud.correlated("factor", change))
        kernel.do(put(moved, elementwise(add, read(self.position), gaps)))
        normals, energy = elementwise(add, read(self.normals), change), cloud.at(cloud.energy, read(moved))
        slope = cloud.correlated("factor transposed", elementwise(mul, scale, cloud.at(cloud.slope, read(moved))))
        back = elementwise(sub, ahead, force(slope, normals))

        def fall(old: Array, new: Array) -> Array:
            return cloud.grouped(elementwise(lambda a, b: mul(0.5, sub(mul(a, a), mul(b, b))), old, new))

        terms = [scaled(temper, elementwise(sub, read(self.energy), energy)), fall(read(kick.buffer), back)]
        ratio = elementwise(lambda *each: total(each), *terms, scaled(rest, fall(read(self.normals), normals)))
        taken = elementwise(
            lambda u, r: apply("or", apply("not", moving), apply("lt", apply("log", u), r)), read(luck.buffer, 1), ratio
        )
        found = {self.position: read(moved), self.normals: normals, self._slope: slope, self.energy: energy}
        kernel.do(*(put(buffer, choose(taken, value, read(buffer))) for buffer, value in found.items()))
