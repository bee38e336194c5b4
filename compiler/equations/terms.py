"""Nodes as sympy expressions, with a formula of its own for each let and each long or repeated part.

Long arrays keep their indices, so formulas do not grow with them. The particles have no index: a sum over them is
the integral avg(...) and their number is 1, which also makes a derivative by one particle that of the flat derivative.
"""

from __future__ import annotations

import collections
import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import sympy
from sympy.concrete.expr_with_limits import ExprWithLimits

from ctlc.compiler import graph
from ctlc.compiler.calculus import FORMULAS
from ctlc.compiler.equations.plain import counts_back
from ctlc.compiler.equations.vocabulary import Section, Vocabulary, is_particle, is_weight
from ctlc.compiler.graph import ONE, REDUCTIONS, ZERO, Axis, Buffer, Level, Node, walk
from ctlc.compiler.operations import COMPARISONS
from ctlc.compiler.problem import STEP

_LARGEST_REPEATED, _LARGEST_INLINE = 9, 60  # nodes; a larger expression is given a name
_WIDEST_BRACKET = 70  # characters; LaTeX cannot break a line inside one
_LETTERS = "ijklnpqraehz"
_TESTS = {"lt": sympy.Lt, "le": sympy.Le, "eq": sympy.Eq, "ne": sympy.Ne}
# sympy would spend long on deciding these, or take them apart.
_UNEVALUATED = {**_TESTS, "min": sympy.Min, "max": sympy.Max, "exp": sympy.exp}
_EVALUATED: dict[str, Any] = FORMULAS | {
    **{"and": sympy.And, "or": sympy.Or, "not": sympy.Not, "floor": sympy.floor},
    **{"floordiv": lambda a, b: sympy.floor(a / b), "mod": functools.partial(sympy.Mod, evaluate=False)},
}
avg = sympy.Function("avg")


class Greatest(ExprWithLimits):
    """The largest term. It is no subclass of `Sum`, which sympy would differentiate and evaluate as a sum."""

    def doit(self, **hints: object) -> sympy.Expr:
        index, first, last = self.limits[0]
        terms = [self.function.subs(index, n).doit(**hints) for n in range(first, last + 1)]
        return (sympy.Min if isinstance(self, Least) else sympy.Max)(*terms, evaluate=False)


class Least(Greatest):
    """The smallest term."""


@dataclass(frozen=True)
class Formula:
    """The entries of a named array, as pairs of a left and a right side. Indices run over whole dimensions."""

    name: str
    shape: tuple[int, ...]
    entries: tuple[tuple[sympy.Expr, sympy.Expr], ...]
    is_part: bool = False  # a name for a piece of other formulas

    @functools.cached_property
    def reads(self) -> set[str]:
        return {symbol.name for _, right in self.entries for symbol in right.atoms(sympy.Symbol)}


class Translator:
    def __init__(
        self, names: Vocabulary, labels: Mapping[Node, str], continuous: bool, sections: list[Section]
    ) -> None:
        self._names, self._labels = names, labels
        self._uses: collections.Counter[Node] = collections.Counter()
        for node in walk(node for each in sections for array in each.formulas.values() for node in array.nodes):
            self._uses.update(set(node.args))
            if node.op == "load":
                names[node.data]
        self._terms: dict[Node, sympy.Expr] = {STEP: sympy.Symbol("t") / (sympy.Symbol("dt") if continuous else 1)}
        self._sizes: dict[Node, int] = {}
        self._named: set[Node] = set()
        self._indices: dict[Axis, sympy.Symbol] = {}
        self._formulas: list[Formula] = []
        self.ranges: dict[sympy.Symbol, int] = {}

    def formulas(self, section: Section) -> list[Formula]:
        self._formulas = []
        for buffer, array in section.formulas.items():
            entries = [(self._entry(buffer, index), self._translate(root)) for index, root in array.cells.items()]
            name, shape = self._names[buffer], tuple(map(int, array.shape))
            self._formulas.append(Formula(name, shape, tuple((left, self._apart(left, b)) for left, b in entries)))
        return self._formulas

    def _translate(self, root: Node) -> sympy.Expr:
        for node in walk([root], self._terms.__contains__):
            if node not in self._terms:
                self._terms[node] = self._term(node)
                size = 1 if node.op == "load" else 1 + sum(self._sizes.get(arg, 1) for arg in node.args)
                self._sizes[node] = size
                limit = 1 if node in self._labels else _LARGEST_REPEATED if self._uses[node] > 1 else _LARGEST_INLINE
                if size > limit and node.kind == "real" and (node is not root or self._uses[node]):
                    self._name(node)
        return self._terms[root]

    def _name(self, node: Node) -> sympy.Expr:
        term, label = self._terms[node], self._labels.get(node)
        if node in self._named or term.is_Atom or term.is_Indexed or (not label and (-term).is_Atom):
            return term
        numbered = (f"{label or 'v'}_{n}" for n in itertools.count(1))
        options = itertools.chain([label] if label else [], numbered)
        name = self._names.fresh(next(each for each in options if self._names.is_free(each, each == label)), True)
        axes = [axis for axis in node.axes if not is_particle(axis)]
        left = element(name, [self._index(axis) for axis in axes])
        shape = tuple(int(axis.size) for axis in axes)
        self._formulas.append(Formula(name, shape, ((left, self._apart(left, term)),), is_part=True))
        self._named.add(node)
        self._terms[node], self._sizes[node] = left, 1
        return left

    def _without(self, node: Node, *kinds: type) -> sympy.Expr:
        """A node's term, or a name for it if it holds something of these kinds."""
        return self._name(node) if self._terms[node].has(*kinds) else self._terms[node]

    def _index(self, axis: Axis) -> sympy.Symbol:
        """Axes of one name and different sizes are different, so each gets a letter of its own."""
        if axis not in self._indices:
            options = itertools.chain(
                [axis.name] * (axis.name in _LETTERS), _LETTERS, map("i{}".format, itertools.count(1))
            )
            symbol = sympy.Symbol(self._names.fresh(next(filter(self._names.is_free, options))))
            self._indices[axis], self.ranges[symbol] = symbol, int(axis.size)
        return self._indices[axis]

    def _spare(self, size: int, used: Iterable[sympy.Symbol]) -> sympy.Symbol:
        known = [symbol for symbol, each in self.ranges.items() if each == size]
        new = (self._index(Axis(f"spare {n}", size)) for n in itertools.count())
        return next(symbol for symbol in itertools.chain(known, new) if symbol not in used)

    def _apart(self, left: sympy.Expr, term: sympy.Expr) -> sympy.Expr:
        """The term with no sum over an index that is also in use outside that sum."""

        def renamed(each: sympy.Expr, outer: set[sympy.Symbol]) -> sympy.Expr:
            if not each.has(ExprWithLimits):
                return each
            if not isinstance(each, ExprWithLimits):
                return _rebuilt(each, [renamed(arg, outer) for arg in each.args])
            body, limits = each.function, []
            for index, first, last in each.limits:
                if index in outer:
                    spare = self._spare(int(last) + 1, outer | each.atoms(sympy.Symbol) | body.atoms(sympy.Symbol))
                    body, index = body.xreplace({index: spare}), spare
                limits.append((index, first, last))
            return type(each)(renamed(body, outer | {limit[0] for limit in limits}), *limits)

        return renamed(term, set(left.indices) if left.is_Indexed else set())

    def _entry(self, buffer: Buffer, index: Iterable[Node]) -> sympy.Expr:
        return element(self._names[buffer], [self._translate(each) for each in index])

    def _term(self, node: Node) -> sympy.Expr:
        op, args = node.op, node.args
        for arg in args if op not in ("add", "sub", "neg", "load", "gather", "scatter") else ():
            if arg.kind == "real" and self._terms[arg].is_Add and _width(self._terms[arg]) > _WIDEST_BRACKET:
                self._name(arg)
        if op == "const":
            return sympy.sympify(node.data) if node.kind == "bool" else number(node.data)
        if op == "integer" or (op == "axis" and is_particle(node.data)):
            return sympy.S.One
        if op == "index" and counts_back(args[0]):  # as a subscript does by itself
            return self._terms[args[0].args[2]]
        if op == "axis":
            return self._index(node.data)
        if op == "load":
            return self._entry(node.data, args[is_weight(node.data) :])
        if op == "gather":
            moved = {self._index(axis): self._terms[index] for axis, index in zip(node.data, args[1:], strict=True)}
            return self._movable(args[0]).xreplace(moved)
        if op in REDUCTIONS:
            return self._reduced(node)
        if op == "scatter":
            return sympy.Add(*(self._placed(part, node.data[0]) for part in graph.parts(node)))
        if op == "where":
            return self._choice(node)
        # sympy would turn a test of a Piecewise inside out.
        terms = [self._without(arg, sympy.Piecewise) if op in COMPARISONS else self._terms[arg] for arg in args]
        if op in ("real", "index"):
            return terms[0]
        if op == "call":
            return sympy.Function(node.data)(*terms)
        if op in _UNEVALUATED:
            return _UNEVALUATED[op](*terms, evaluate=all(term.is_Number and term.is_finite for term in terms))
        term = _EVALUATED[op](*terms)
        factor, rest = term.as_coeff_Mul() if term.is_Mul else (sympy.S.One, term)
        return number(float(factor)) * rest if factor.is_Float else term

    def _movable(self, node: Node) -> sympy.Expr:
        """A term in which an index can be replaced, since it binds none."""
        return self._without(node, ExprWithLimits, sympy.Piecewise, sympy.Max, sympy.Min)

    def _reduced(self, node: Node) -> sympy.Expr:
        if is_particle(node.data):
            return avg(self._terms[node.args[0]])
        kind = {"sum": sympy.Sum, "greatest": Greatest, "least": Least}[node.op]
        body = self._without(node.args[0], sympy.Piecewise)  # sympy would multiply out their cases
        index, size, factors = self._index(node.data), int(node.data.size), sympy.Mul.make_args(body)
        for delta in factors if node.op == "sum" and not body.has(ExprWithLimits) else ():
            if isinstance(delta, sympy.KroneckerDelta) and index in delta.args and self.ranges.keys() >= {*delta.args}:
                other = next(each for each in delta.args if each != index)  # the one term that is not zero
                inside = sympy.true if self.ranges[other] <= size else sympy.Lt(other, size)
                return _piecewise(body.xreplace({index: other}), inside, sympy.S.Zero)
        return kind(body, (index, 0, size - 1))

    def _choice(self, node: Node) -> sympy.Expr:
        test, first, second = node.args
        if test.op == "eq" and second is ZERO and all(a.op == "real" and a.args[0].op == "axis" for a in test.args):
            delta = sympy.KroneckerDelta(*(self._terms[arg] for arg in test.args))
            return delta if first is ONE else delta * self._terms[first]
        by_param = first is ZERO and second.op == "div" and second.args[1].level <= Level.FIXED
        if by_param and test.op == "eq" and test.args == (second.args[0], ZERO):  # the chain rule's guard against 0 / 0
            return self._terms[second]
        # Cases may follow one another, but cases within cases are hard to read.
        otherwise = self._terms[second] if second.op == "where" else self._without(second, sympy.Piecewise)
        return _piecewise(self._without(first, sympy.Piecewise), self._terms[test], otherwise)

    def _placed(self, part: graph.Part, targets: Iterable[Axis]) -> sympy.Expr:
        """A term of a scatter. A stretch that is only shifted is read backwards; anything else is a sum of deltas."""
        value, moved, tests, deltas = self._movable(part.value), {}, [], []
        places = [self._index(axis) for axis in targets]
        over = {self._index(axis): int(axis.size) for axis in part.over}
        for place, index in zip(places, (self._terms[each] for each in part.indices), strict=True):
            start, source = index.as_coeff_Add()
            if source in over and source not in moved:
                moved[source], end = place - start, start + over[source]
                tests += [sympy.Ge(place, start)] * bool(start) + [sympy.Lt(place, end)] * bool(
                    end < self.ranges[place]
                )
            else:
                deltas.append((place, index))
        used, limits = {*places, *over, *value.free_symbols}, []
        for source in (each for each in over if each not in moved):
            moved[source] = self._spare(over[source], used | set(moved.values()))
            limits.append((moved[source], 0, over[source] - 1))
        term = sympy.Mul(value.xreplace(moved), *(sympy.KroneckerDelta(a, b.xreplace(moved)) for a, b in deltas))
        return _piecewise(sympy.Sum(term, *limits) if limits else term, sympy.And(*tests), sympy.S.Zero)


def number(value: float) -> sympy.Expr:
    if math.isfinite(value) and value == int(value) and abs(value) < 1e6:
        return sympy.Integer(int(value))
    if 1 < value < 4 and value == math.sqrt(round(value**2)):
        return sympy.sqrt(round(value**2))
    return sympy.pi if value == math.pi else sympy.Float(value)


def _width(term: sympy.Expr) -> int:
    return sum(len(getattr(each, "name", "1")) + 2 for each in sympy.preorder_traversal(term) if not each.args)


def element(name: str, indices: list[sympy.Expr]) -> sympy.Expr:
    return sympy.IndexedBase(sympy.Symbol(name))[tuple(indices)] if indices else sympy.Symbol(name)


def _piecewise(first: sympy.Expr, test: sympy.Expr, second: sympy.Expr) -> sympy.Expr:
    if test in (sympy.true, sympy.false):
        return first if test else second
    return sympy.Piecewise((first, test), (second, True), evaluate=False)


def _rebuilt(term: sympy.Expr, args: list[sympy.Expr]) -> sympy.Expr:
    lazy = isinstance(term, sympy.Piecewise | sympy.Max | sympy.Min | sympy.Mod | sympy.Rel)
    return term.func(*args, evaluate=False) if lazy else term.func(*args)


def expanded(term: sympy.Expr, formulas: Iterable[Formula]) -> sympy.Expr:
    """A term with its named parts written out."""
    parts = {formula.name: formula.entries[0] for formula in formulas if formula.is_part}

    def written(each: sympy.Expr) -> sympy.Expr:
        if (each.is_Symbol or each.is_Indexed) and name_of(each) in parts:
            left, right = parts[name_of(each)]
            right = written(right)
            bound = {index: sympy.Dummy(index.name) for index in _bound(right)}
            moved = zip(left.indices, map(written, each.indices), strict=True) if each.is_Indexed else ()
            return right.xreplace(bound).subs(list(moved), simultaneous=True) if each != left else right
        return _rebuilt(each, [written(arg) for arg in each.args]) if each.args else each

    return written(term)


def _bound(term: sympy.Expr) -> Iterator[sympy.Symbol]:
    return (index for each in term.atoms(ExprWithLimits) for index in each.variables if index not in term.free_symbols)


def name_of(term: sympy.Expr) -> str:
    return term.base.label.name if term.is_Indexed else term.name
