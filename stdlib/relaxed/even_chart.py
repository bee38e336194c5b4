"""Coordinates in which a law of bounded actions has light tails, so that one Gaussian cloud covers it."""

from __future__ import annotations

from collections.abc import Mapping

from ctlc.compiler import arrays
from ctlc.compiler.arrays import Array, flatten, scalar
from ctlc.compiler.graph import ONE, ZERO, Buffer, Node
from ctlc.compiler.operations import add, apply, div, is_finite, mul, sub, total, where
from ctlc.compiler.problem import Domain
from ctlc.stdlib.relaxed.actions import beside_bound, beside_stretch, coordinate_count

_LINEAR, _CUBIC = 1.6, 0.07  # the sigmoid of this cubic is close to the normal distribution function
_SKEW = 0.14


class EvenChart:
    """The actions at an offset from a cloud's centre, and the log of the Jacobian but for a constant.

    `unitless` is 1 for each coordinate of an action with a bound, and 0 for an action that is its own coordinate.
    """

    def __init__(self, domains: Mapping[Buffer, Domain | None], centre: list[Node], offsets: list[Node]) -> None:
        self.actions: dict[Buffer, Array] = {}
        self.unitless, self._logs, self._jacobian = list[Node](), list[Node](), ONE  # one log serves all factors
        for control, domain in domains.items():
            part = slice(len(self.unitless), len(self.unitless) + coordinate_count(control, domain))
            own = list(map(add, centre[part], offsets[part]))
            if domain and domain.low and domain.high:
                ends = (flatten([arrays.broadcast(end, control.shape)]).nodes for end in (domain.low, domain.high))
                own = list(map(self._in_box, centre[part], offsets[part], *ends))
            else:
                self.unitless += [ONE if domain else ZERO] * len(own)
                if domain:
                    own = self._in_ball(own, domain.radius.node) if domain.radius else self._in_simplex(own)
            self.actions[control] = arrays.reshape(flatten(map(scalar, own)), control.shape)
        self.stretch = add(total(self._logs), apply("log", self._jacobian))

    def _in_box(self, centre: Node, offset: Node, low: Node, high: Node) -> Node:
        """The log of the gap to a single bound has a long tail towards that bound, which a cubic draws in."""
        both, one = (apply(op, is_finite(low), is_finite(high)) for op in ("and", "or"))
        share, _, slope = _shares(add(centre, offset))
        skew = mul(offset, where(is_finite(low), -_SKEW, where(one, _SKEW, 0)))
        square = mul(skew, skew)
        v = add(centre, mul(offset, total([ONE, skew, square])))
        self.unitless.append(where(one, 1, 0))
        self._jacobian = mul(self._jacobian, where(both, slope, total([ONE, mul(2, skew), mul(3, square)])))
        self._logs.append(where(both, 0, beside_stretch(v, low, high)))
        return where(both, add(low, mul(sub(high, low), share)), beside_bound(v, low, high))

    def _in_ball(self, v: list[Node], radius: Node) -> list[Node]:
        """An action's squared length is 1 - exp(-|v|^2 / 2) of the greatest."""
        square = total(mul(each, each) for each in v)
        filled = sub(1, apply("exp", mul(-0.5, square)))
        ratio = apply("sqrt", where(apply("lt", square, 1e-5), sub(0.5, mul(square, 1 / 8)), div(filled, square)))
        self._jacobian = mul(self._jacobian, apply("pow", ratio, len(v) - 2))
        self._logs.append(mul(-0.5, square))
        return [mul(mul(radius, ratio), each) for each in v]

    def _in_simplex(self, v: list[Node]) -> list[Node]:
        """Each entry takes a share of what those before it have left."""
        actions, left = [], ONE
        for share, rest, slope in map(_shares, v):
            actions.append(mul(left, share))
            self._jacobian, left = mul(self._jacobian, mul(left, slope)), mul(left, rest)
        return [*actions, left]


def _shares(v: Node) -> tuple[Node, Node, Node]:
    """A share, 1 less that share, and its slope."""
    square = mul(v, v)
    odds = apply("exp", mul(v, sub(-_LINEAR, mul(_CUBIC, square))))
    share = div(1, add(1, odds))
    rest = mul(odds, share)
    return share, rest, mul(mul(share, rest), add(_LINEAR, mul(3 * _CUBIC, square)))
