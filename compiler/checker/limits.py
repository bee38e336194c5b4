"""The sizes beyond which a spec is refused, so that checking any text ends quickly. docs/limits.md lists them."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ctlc.compiler.graph import Level, Node
from ctlc.dsl.errors import Span

MOST_ELEMENTS = 10**7  # in one array
MOST_STEPS = 10**8
MOST_FEATURES = 2_000  # in a basis
MOST_CALLS = 10_000  # expansions of the spec's own functions
MOST_WORK = 300_000  # unrolled elements of all the expressions evaluated
DEEPEST_EVALUATION = 120  # expressions within expressions, through calls
LONGEST_UNROLLED_LOOP = 256  # a comprehension whose variable sets a size cannot be vectorised
MOST_IMPORTS = 100
LARGEST_DATA_FILE = 100 * 2**20  # bytes
MOST_FIXED_ELEMENTS = 25 * 10**7  # in all the arrays that follow from consts and params
MOST_ARITHMETIC = 10**10  # on those arrays, in terms of matrix products
DEEPEST_INDEX, LONGEST_INDEX = 100, 5_000  # operations on whole numbers, which back ends write out in full

# What else takes as long as this many terms of a matrix product.
_AN_ELEMENT, _A_NODE = 10, 20_000


class Budget:
    """What a spec has used of the limits on all its expressions together."""

    def __init__(self) -> None:
        self._work = self._elements = self._arithmetic = 0
        self._indices: dict[Node, tuple[int, int]] = {}  # the depth and the length of each
        self._latest = Span("", 1, 0, 1, "")

    def write_out(self, work: int, span: Span) -> None:
        self._work, self._latest = self._work + work, span
        if self._work > MOST_WORK:
            hint = f"the limit is {MOST_WORK:,} operations; work on whole arrays, and name repeated parts with let"
            raise span.error("the spec is too large once its functions and loops are written out", hint)

    def keep(self, elements: int, span: Span) -> None:
        self._elements += elements
        if self._elements > MOST_FIXED_ELEMENTS:
            hint = (
                f"the limit is {MOST_FIXED_ELEMENTS:,} elements in all; compute them beforehand, and read them by npy()"
            )
            raise span.error("the arrays that follow from consts and params are too large together", hint)

    def compute(self, arithmetic: int, span: Span) -> None:
        self._arithmetic += arithmetic
        if self._arithmetic > MOST_ARITHMETIC:
            hint = f"the limit is {MOST_ARITHMETIC:.0e} products; compute them beforehand, and read them by npy()"
            raise span.error("the arrays that follow from consts and params take too long to compute", hint)

    def add(self, nodes: Sequence[Node], span: Span) -> None:
        """Counts nodes that are new to the graph, given with their arguments first."""
        elements, terms = _sizes([node for node in nodes if node.axes and node.level <= Level.FIXED])
        self.keep(elements, span)
        self.compute(terms, span)
        for node in (node for node in nodes if node.kind == "int"):
            depths, lengths = zip((0, 0), *(self._indices.get(arg, (0, 0)) for arg in node.args), strict=True)
            depth, length = self._indices[node] = 1 + max(depths), 1 + sum(lengths)
            if depth > DEEPEST_INDEX or length > LONGEST_INDEX:
                hint = "select the elements in one step, with an array of indices"
                raise span.error("this is a slice or reshape of too many others", hint)

    def evaluate(self, nodes: Sequence[Node]) -> None:
        """Counts nodes that the checker is about to work out, perhaps not for the first time."""
        elements, terms = _sizes(nodes)
        self.compute(terms + _AN_ELEMENT * elements + _A_NODE * sum(bool(node.args) for node in nodes), self._latest)


def _sizes(nodes: Sequence[Node]) -> tuple[int, int]:
    """The elements that some nodes hold, and the terms of their matrix products, which are never stored."""
    terms = {node.args[0] for node in nodes if node.op == "sum" and node.args[0].op == "mul"}
    sizes = {node: math.prod(int(axis.size) for axis in node.axes) for node in nodes if node.op != "load"}
    return sum(size for node, size in sizes.items() if node not in terms), sum(sizes.get(node, 0) for node in terms)
