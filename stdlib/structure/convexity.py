"""Proves expressions convex by composition rules, with signs and monotonicity.

A param's sign is known only at run time, so a proof is itself a node: 1 where it holds and 0 where it does not. It
reads params and the step, never a path. An expression counts as +inf where it is undefined, as log is below zero.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from ctlc.compiler import graph
from ctlc.compiler.arrays import Array
from ctlc.compiler.graph import ONE, ZERO, Axis, Buffer, Level, Node, const, walk
from ctlc.compiler.indexing import reduce
from ctlc.compiler.operations import Operand, apply, neg, product, where


class Proof(NamedTuple):
    convex: Node = ZERO
    concave: Node = ZERO
    positive: Node = ZERO  # or zero
    negative: Node = ZERO  # or zero
    convex_root: Node = ZERO  # it is a sum of squares, whose root is a norm
    convex_log: Node = ZERO  # it is a sum of exponentials

    @property
    def affine(self) -> Node:
        return both(self.convex, self.concave)

    @property
    def convex_size(self) -> Node:
        """Whether its absolute value is convex."""
        return either(self.affine, both(self.convex, self.positive), both(self.concave, self.negative))

    def negated(self) -> Proof:
        return Proof(self.concave, self.convex, self.negative, self.positive)

    def map(self, function: Callable[[Node], Node]) -> Proof:
        return Proof(*map(function, self))


def both(*flags: Node) -> Node:
    return product(dict.fromkeys(flags))


def either(*flags: Node) -> Node:
    open_ = [flag for flag in dict.fromkeys(flags) if flag is not ZERO]
    return ONE if ONE in open_ else functools.reduce(functools.partial(apply, "max"), open_ or [ZERO])


def everywhere(flag: Node, axes: Iterable[Axis] | None = None) -> Node:
    for axis in flag.axes if axes is None else axes:
        flag = reduce("least", flag, axis)
    return flag


def _test(op: str, a: Operand, b: Operand) -> Node:
    return where(apply(op, a, b), 1, 0)


def _common(proofs: Iterable[Proof]) -> Proof:
    """What holds for each of some terms, and so for their sum."""
    return Proof(*(both(*flags) for flags in zip(*proofs, strict=True)))


def _scaled(factor: Proof, term: Proof) -> Proof:
    """The product of a term and a factor that the variables do not move."""
    kept, flipped = term.map(lambda f: both(factor.positive, f)), term.negated().map(lambda f: both(factor.negative, f))
    return Proof(*map(either, kept, flipped, Proof(term.affine, term.affine)))


def _power(base: Proof, power: Node) -> Proof:
    even = _test("eq", apply("mod", power, 2), 0)
    # A fractional power is undefined below zero. A whole one has another branch there.
    one_branch = either(_test("ne", apply("floor", power), power), base.positive)
    rising = either(both(base.affine, one_branch), both(base.convex, base.positive), both(even, base.convex_size))
    first = _test("eq", power, 1)
    return Proof(
        convex=either(
            both(_test("le", 1, power), rising),
            both(_test("lt", power, 0), base.concave, one_branch),
            both(first, base.convex),
        ),
        concave=both(base.concave, either(first, both(_test("lt", 0, power), _test("lt", power, 1)))),
        positive=either(even, one_branch),
        convex_root=both(_test("le", 2, power), rising),
    )


def _greatest(terms: list[Proof]) -> Proof:
    common = _common(terms)
    return Proof(common.convex, ZERO, either(*(term.positive for term in terms)), common.negative)


def shifted_exponents(node: Node) -> list[Node] | None:
    """The a of top + log(sum(exp(a - top))), which is how logsumexp is written. Whatever top is, it cancels."""
    if node.op != "add" or node.args[1].op != "log":
        return None
    top, exponents, pending = node.args[0], [], [node.args[1].args[0]]
    while pending:
        term = pending.pop()
        if term.op == "add" or (term.op == "sum" and term.data not in top.axes):
            pending += term.args
        elif term.op == "exp" and term.args[0] is neg(top):
            exponents.append(ZERO)
        elif term.op == "exp" and term.args[0].op == "sub" and term.args[0].args[1] is top:
            exponents.append(term.args[0].args[0])
        else:
            return None
    return exponents


class Convexity:
    """Proofs for the nodes under `roots`, as functions of `variables`, for every value of all else that paths hold.

    `ranges` has the least and greatest values of some buffers. `forms` has proofs that were found in other ways.
    """

    def __init__(
        self,
        roots: Iterable[Node],
        variables: Iterable[Buffer],
        ranges: Mapping[Buffer, tuple[Array, Array]] | None = None,
        forms: Mapping[Node, Proof] | None = None,
    ) -> None:
        listed, self._ranges = list(roots), ranges or {}
        self._active = graph.dependents(listed, variables)
        self.proofs: dict[Node, Proof] = {}
        for node in walk(listed, lambda node: node.level < Level.PATH):
            if node.kind != "real":
                continue
            if node.level < Level.PATH:
                proof = Proof(positive=_test("le", 0, node), negative=_test("le", node, 0))
            else:
                proof = self._prove(node)
            if node not in self._active:
                proof = Proof(ONE, ONE, proof.positive, proof.negative, proof.positive, proof.positive)
            self.proofs[node] = Proof(*map(either, proof, (forms or {}).get(node, Proof())))

    def _prove(self, node: Node) -> Proof:
        op, args = node.op, [self.proofs[arg] for arg in node.args if arg.kind == "real"]
        if op in ("load", "gather", "scatter", "where") and any(
            arg.kind != "real" and arg in self._active for arg in node.args
        ):
            return Proof()
        if (exponents := shifted_exponents(node)) is not None:
            return Proof(both(*(everywhere(self.proofs.get(each, Proof(ONE)).convex) for each in exponents)))
        match op:
            case "load":
                return self._load(node)
            case "add":
                return _common(args)
            case "sub":
                return _common([args[0], args[1].negated()])
            case "neg":
                return args[0].negated()
            case "sum":
                return args[0].map(lambda flag: everywhere(flag, [node.data]))
            case "gather" | "scatter":
                return _common(args).map(everywhere)
            case "where" if node.args[0].level < Level.PATH:
                return Proof(*(where(node.args[0], a, b) for a, b in zip(*args, strict=True)))
            case "where":
                return _common(args)
            case "max" | "greatest":
                return _greatest(args).map(lambda flag: everywhere(flag, [node.data] if node.data else []))
            case "min" | "least":
                proof = _greatest([each.negated() for each in args]).negated()
                return proof.map(lambda flag: everywhere(flag, [node.data] if node.data else []))
            case "mul":
                return self._product(node)
            case "div" if node.args[1] not in self._active:
                return _scaled(args[1], args[0])
            case "div" if node.args[0] not in self._active:
                return _scaled(args[0], _power(args[1], const(-1)))
            case "pow" if node.args[1].level < Level.PATH:
                return _power(args[0], node.args[1])
            case "pow" if node.args[0].level < Level.PATH:
                growing = both(_test("lt", 0, node.args[0]), args[1].affine)
                return Proof(growing, positive=args[0].positive, convex_root=growing, convex_log=growing)
        return _function(op, args[0]) if args else Proof()

    def _load(self, node: Node) -> Proof:
        if node.data not in self._ranges:
            return Proof(ONE, ONE)
        low, high = (
            [cell if cell.level < Level.PATH else const(float("nan")) for cell in end.nodes]
            for end in self._ranges[node.data]
        )
        positive = both(*(everywhere(_test("le", 0, cell)) for cell in low))
        return Proof(ONE, ONE, positive, both(*(everywhere(_test("le", cell, 0)) for cell in high)))

    def _product(self, node: Node) -> Proof:
        """Whole powers are multiplied out in the graph, so equal factors are counted again."""
        counts = self._factors(node)
        moving = [factor for factor in counts if factor in self._active]
        powers = {
            factor: self.proofs[factor] if count == 1 else _power(self.proofs[factor], const(count))
            for factor, count in counts.items()
        }
        if len(moving) <= 1:
            proof = powers[moving[0]] if moving else Proof(positive=ONE)
        else:
            inner, outer = sorted(moving[:2], key=lambda factor: factor.op == "log")
            entropy = outer.op == "log" and outer.args[0] is inner and sum(counts[each] for each in moving) == 2
            proof = Proof(self.proofs[inner].affine if entropy else ZERO)
        for factor in counts:
            proof = proof if factor in moving else _scaled(powers[factor], proof)
        return proof

    def _factors(self, node: Node) -> Counter[Node]:
        counts, pending = Counter[Node](), Counter([node])
        for each in reversed(walk([node], lambda n: n.op != "mul" or n.level < Level.PATH)):
            if each.op == "mul" and each.level == Level.PATH:
                for arg in each.args:
                    pending[arg] += pending[each]
            else:
                counts[each] = pending[each]
        for root in [each for each in counts if each.op == "sqrt" and each.args[0].op != "sqrt"]:
            # The cube of a norm is its square times itself.
            counts[root] += 2 * counts.pop(root.args[0], 0)
        return counts


def _function(op: str, arg: Proof) -> Proof:
    match op:
        case "abs":
            return Proof(arg.convex_size, positive=ONE)
        case "cosh":
            return Proof(arg.convex_size, positive=ONE, convex_root=arg.convex_size, convex_log=arg.convex_size)
        case "exp":
            return Proof(arg.convex, positive=ONE, convex_root=arg.convex, convex_log=arg.convex)
        case "softplus":
            return Proof(arg.convex, positive=ONE)
        case "sqrt":
            return Proof(arg.convex_root, arg.concave, positive=ONE)
        case "log":
            return Proof(arg.convex_log, arg.concave)
        case "log1p":
            return Proof(arg.convex_log, arg.concave, arg.positive)
    return Proof(positive=ONE if op == "sigmoid" else ZERO)
