"""The test that the right side of a `dx` line is linear in differentials."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from enum import Enum

from ctlc.compiler.arrays import Array
from ctlc.compiler.graph import Buffer, Node, parts, walk
from ctlc.dsl.errors import Span
from ctlc.dsl.habits import hint_at


class Form(Enum):
    ZERO = "zero"  # counts as either of the next two
    PLAIN = "plain"
    LINEAR = "linear"
    MIXED = "this term has no differential, such as dt or dW"
    PRODUCT = "this multiplies two differentials"
    NONLINEAR = "a differential is inside a function, a test or a divisor here"


_HINTS = {
    Form.MIXED: "a drift is followed by dt, with brackets around a sum: (a + b) dt",
    Form.PRODUCT: "each term has exactly one; write an Itô correction out as a dt term",
    Form.NONLINEAR: "the right side must be linear in differentials: A dt + B dW",
}


class Linearity:
    """Follows the buffers that stand for differentials through the nodes built from them."""

    def __init__(self, differentials: Iterable[Buffer]) -> None:
        self._differentials = set(differentials)
        self._forms: dict[Node, Form] = {}

    def forms(self, array: Array) -> list[Form]:
        for node in walk(array.nodes, self._forms.__contains__):
            if node not in self._forms:
                self._forms[node] = self._form(node)
        return [self._forms[node] for node in array.nodes]

    def check(self, result: Array, span: Span, operands: Sequence[tuple[Array, Span]] = ()) -> None:
        """Refuses a part of a right side that can no longer become linear."""
        for form in self.forms(result):
            if form is Form.MIXED:
                span = next((place for value, place in operands if Form.PLAIN in self.forms(value)), span)
            if form in _HINTS:
                raise span.error(form.value, hint_at(span, _HINTS[form]))

    def check_whole(self, right_side: Array, span: Span) -> None:
        if Form.PLAIN in self.forms(right_side):
            raise span.error(Form.MIXED.value, _HINTS[Form.MIXED])

    def _form(self, node: Node) -> Form:
        if node.op == "const":
            # NaN marks an index out of range, and may stand in for anything.
            return Form.ZERO if node.data == 0 or math.isnan(node.data) else Form.PLAIN
        forms = [self._forms[arg] for arg in node.args]
        if fault := next((form for form in forms if form in _HINTS), None):
            return fault
        if Form.LINEAR not in forms:
            return Form.LINEAR if node.op == "load" and node.data in self._differentials else Form.PLAIN
        if node.op == "mul":
            return Form.PRODUCT if forms[0] is forms[1] else Form.LINEAR
        terms, others = _terms(node)
        if any(self._forms[other] is Form.LINEAR for other in others):
            return Form.NONLINEAR
        return Form.MIXED if any(self._forms[term] is Form.PLAIN for term in terms) else Form.LINEAR


def _terms(node: Node) -> tuple[Sequence[Node], Sequence[Node]]:
    """The arguments in which a node is linear, and the rest."""
    if node.op in ("add", "sub", "neg", "sum"):
        return node.args, ()
    if node.op in ("div", "gather"):
        return node.args[:1], node.args[1:]
    if node.op == "where":
        return node.args[1:], node.args[:1]
    if node.op == "scatter":
        return [part.value for part in parts(node)], [index for part in parts(node) for index in part.indices]
    return (), node.args
