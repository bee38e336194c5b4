"""A cost taken apart for the dual bound: its quadratic terms, the proof that it is convex, and a smooth minorant."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from ctlc.compiler import graph
from ctlc.compiler.arrays import Array, scalar
from ctlc.compiler.graph import ONE, ZERO, Buffer, Level, Node, walk
from ctlc.compiler.indexing import rebuild, reduce, rewrite
from ctlc.compiler.operations import add, apply, div, mul, neg, real, sub, total, where
from ctlc.stdlib.structure.convexity import Convexity, Proof, both, everywhere, shifted_exponents
from ctlc.stdlib.structure.degrees import degrees, linear_args, without_roots

# Differentiation gives a root the slope 0 at zero, which is no tangent. Just beside zero it gives the true one.
_BESIDE_ZERO = 1e-60


def terms_of(node: Node, degree: Mapping[Node, float]) -> tuple[Node, ...]:
    """The arguments of which a node is a linear combination, with weights that the variables do not move."""
    if shifted_exponents(node) is not None:
        return ()
    terms = tuple(arg for arg in node.args if degree[arg])[:1] if node.op == "mul" else linear_args(node)
    others = list(node.args)
    for term in terms:
        others.remove(term)
    return () if any(degree[arg] for arg in others) else terms


def with_random_slopes(degree: Mapping[Node, float]) -> set[Node]:
    """The nodes in which some variable has a coefficient that differs between paths."""
    found: set[Node] = set()
    for node in (node for node in degree if degree[node]):
        weights = [arg for arg in node.args if not degree[arg] and arg not in linear_args(node)]
        if any(arg in found for arg in node.args) or any(arg.level == Level.PATH for arg in weights):
            found.add(node)
    return found


class ConvexCost:
    """`holds` is 1 if the cost is convex, given that `forms[0]` is and that `verdicts` describes the other forms.

    A form is a quadratic whose matrix is the same on all paths, so that its eigenvalues can be tested at run time.
    Row n of `verdicts` says whether form n is convex, is concave, and is convex and never negative.
    """

    def __init__(
        self, name: str, cost: Node, variables: Sequence[Buffer], ranges: Mapping[Buffer, tuple[Array, Array]]
    ) -> None:
        self.exact = without_roots(scalar(cost)).node
        self._degree = degrees([self.exact], variables)
        self._random = with_random_slopes(self._degree)
        fixed, random, self._rest = self._split()
        self.quadratic, self.is_quadratic = add(fixed, random), self._rest is ZERO
        self.has_random_curvature = random is not ZERO
        self._degree = degrees([random, self._rest], variables)
        self.forms = [fixed, *self._inner_forms([random, self._rest], variables, ranges)]
        self.verdicts = Buffer(f"{name} verdicts", (len(self.forms), 3), Level.SHARED)
        tested = {}
        for number, form in enumerate(self.forms[1:], 1):
            convex, concave, square = (graph.load(self.verdicts, (number, n)) for n in range(3))
            tested[form] = Proof(convex, concave, positive=square, convex_root=square)
        self._proofs = Convexity([random, self._rest], variables, ranges, tested).proofs
        self.holds = both(*(everywhere(self._proofs[part].convex) for part in (random, self._rest)))

    def _split(self) -> tuple[Node, Node, Node]:
        """The sums of the terms that are quadratic with a fixed matrix, quadratic with a random one, and neither."""
        parts: dict[Node, list[Node]] = {}
        for node, degree in self._degree.items():
            plain = degree <= 1 or (degree == 2 and node not in self._random)
            if not plain and (terms := terms_of(node, self._degree)):
                own = {term: parts[term] for term in terms}
                if any(arg.level == Level.PATH for arg in node.args if arg not in terms):  # a random weight
                    own = {term: [ZERO, add(fixed, random), rest] for term, (fixed, random, rest) in own.items()}
                parts[node] = [
                    ZERO
                    if all(own[term][n] is ZERO for term in terms)
                    else rebuild(node, [own[arg][n] if arg in terms else arg for arg in node.args])
                    for n in range(3)
                ]
            else:
                parts[node] = [node if n == (0 if plain else 1 if degree == 2 else 2) else ZERO for n in range(3)]
        fixed, random, rest = parts[self.exact]
        return fixed, random, rest

    def _inner_forms(
        self, roots: list[Node], variables: Sequence[Buffer], ranges: Mapping[Buffer, tuple[Array, Array]]
    ) -> list[Node]:
        """Quadratics inside other terms, as in sqrt(x @ Q @ x), that are not plainly sums of squares."""
        proofs = Convexity(roots, variables, ranges).proofs
        data = {each for each in graph.buffers_read(roots) if each not in variables and each.level == Level.PATH}
        random = graph.dependents(roots, data)
        return [
            node
            for node in walk(roots, lambda node: self._degree[node] <= 2 and node not in random)
            if self._degree[node] == 2 and not node.axes and node not in random and proofs[node].convex_root is not ONE
        ]

    def kinks(self) -> list[Node]:
        """The kinks on which the cost depends linearly or through other kinks. Rounding these off keeps it convex."""
        found, exposed = [], {self._rest}
        for node in reversed(walk([self._rest])):
            if node in exposed and self._degree[node]:
                extreme = node.op in ("max", "min", "greatest", "least")
                norm = node.op == "sqrt" and self._proofs[node].convex is not ZERO
                found += [node] if extreme or norm or node.op == "abs" else []
                exposed.update(node.args if extreme else terms_of(node, self._degree))
        return found

    def smoothed(self, widths: Buffer, shifts: Buffer | None = None) -> Node:
        """A smooth convex cost that is nowhere above the exact one, if nothing is added to its kinks by `shifts`."""
        numbers = {node: n for n, node in enumerate(self.kinks())}

        def off_zero(old: Node, new: Node) -> Node | None:
            steep = new.op in ("sqrt", "pow") and self._degree[old.args[0]]
            return apply(new.op, add(new.args[0], _BESIDE_ZERO), *new.args[1:]) if steep else None

        sharp, smooth = rewrite([self._rest], off_zero), dict[Node, Node]()
        for node in walk([self._rest]):
            if node in numbers:
                width = graph.load(widths, [numbers[node]])
                if node.op == "sqrt":
                    norm = _rounded_root(sharp[node.args[0]], width)
                    rounded = where(apply("lt", 0, self._proofs[node].convex), norm, sharp[node])
                else:
                    rounded = _rounded(node, [(sharp if node.op == "abs" else smooth)[a] for a in node.args], width)
                smooth[node] = add(rounded, graph.load(shifts, [numbers[node]])) if shifts else rounded
            elif self._degree[node] and terms_of(node, self._degree):
                smooth[node] = rebuild(node, [smooth[arg] for arg in node.args])
            else:
                smooth[node] = sharp[node]
        return add(self.quadratic, smooth[self._rest])

    def kink_sizes(self) -> list[int]:
        return [math.prod(int(axis.size) for axis in node.axes) for node in self.kinks()]


def _rounded_root(square: Node, width: Node) -> Node:
    """Below sqrt(square). It is what a logarithmic barrier makes of a norm, and so suits Newton's method."""
    radius = apply("sqrt", add(square, mul(width, width)))
    return sub(sub(radius, width), mul(width, apply("log", div(add(radius, width), mul(2, width)))))


def _rounded(node: Node, args: list[Node], width: Node) -> Node:
    """Below a convex kink, and above a concave one."""
    if node.op == "abs":
        return _rounded_root(mul(args[0], args[0]), width)
    if node.op in ("max", "min"):
        gap = sub(*args)
        spread = _rounded_root(mul(gap, gap), width)
        return mul(0.5, total([*args, spread if node.op == "max" else neg(spread)]))
    top, signed = reduce(node.op, args[0], node.data), width if node.op == "greatest" else neg(width)
    powers = reduce("sum", apply("exp", div(sub(args[0], top), signed)), node.data)
    return add(top, mul(signed, apply("log", div(powers, real(graph.extent(node.data.size))))))
