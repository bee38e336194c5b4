"""Writes an algorithm's `decisions.py`: each policy's kernel as array code, and as loops over one state's numbers.

It is the same on every back end. A back end's own kernels do a whole tile or warp of paths, which is wasted on one.
"""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from ctlc.compiler.graph import Buffer, Level, Node, whole
from ctlc.compiler.loops import Assign, Fill, For, Instruction, LoopTree, MatVec, Store, Strided
from ctlc.compiler.lowering import lower
from ctlc.compiler.operations import FUNCTIONS, SYMBOLS
from ctlc.compiler.program import Kernel
from ctlc.compiler.tensor_code import tensor_source

_RENAMED = {"min": "minimum", "max": "maximum", "pow": "power", "abs": "absolute"}
_RUNNING = {"add": "plus", "max": "greater", "min": "lesser"}  # forms whose terms may be taken in any order
_PRIMITIVES = {"finite", "get", "index", "put", "real", "where", *_RUNNING.values(), *_RENAMED.values(), *FUNCTIONS}
_ARGUMENTS = ("states", "actions", "work", "numbers", "places", "step", "state_count", "action_count")
_LOCALS = ("row", "column", "dot")


def decisions_source(kernels: Sequence[Kernel], root: str) -> str:
    parts = [
        '"""Policies as array code, which is exported, and as loops that numba compiles to answer one state."""\n\n'
        "from math import inf, nan\n\n"
        f"from {root}.stdlib.runtime.device import Signature\n"
        f"from {root}.stdlib.runtime.policy.decision import Decision"
    ]
    entries = []
    for kernel in kernels:
        tree, name = lower(kernel, {"inf", "nan", "range", *_ARGUMENTS, *_LOCALS, *_PRIMITIVES}, True, 1), kernel.name
        parts += [tensor_source(kernel, differentiable=True), _Printer(tree).source(root)]
        private = [buffer.shape for buffer in tree.private]
        entries.append(f"    {name!r}: Decision({name}_kernel, {name}_loops, {private}, {kernel.signature()!r}),\n")
    return "\n\n\n".join([*parts, f"DECISIONS = {{\n{''.join(entries)}}}\n"])


class _Printer:
    """`places` holds the integers, then where each input starts in `numbers`, then each local array in `work`."""

    def __init__(self, tree: LoopTree) -> None:
        self._tree, self._used = tree, set[str]()

    def source(self, root: str) -> str:
        kernel = self._tree.kernel
        shared = [buffer for buffer in kernel.inputs() if buffer.level < Level.PATH]
        placed: list[Buffer | str] = [*kernel.integers(), *shared, *self._tree.private]
        body = [
            '"""Returns whether it has found finite actions."""',
            f"if not {self._call('finite', 'states', 'state_count')}:\n    return False",
            *(f"{self._name(each)} = {'step' if each == 'step' else f'places[{n}]'}" for n, each in enumerate(placed)),
            *self._instructions(self._tree.body),
            "return finite(actions, action_count)",
        ]
        outer = [
            f"from {root}.stdlib.runtime.policy.scalars import {', '.join(sorted(self._used))}\n",
            f"def loops({', '.join(_ARGUMENTS)}):\n{_indented(body)}\n",
            "return loops",
        ]
        return f"def {kernel.name}_loops():\n{_indented(outer)}"

    def _name(self, thing: Buffer | str) -> str:
        return self._tree.names.of(thing, thing if isinstance(thing, str) else thing.name)

    def _call(self, function: str, *args: Node | str) -> str:
        self._used.add(function)
        return f"{function}({', '.join(self._text(arg) if isinstance(arg, Node) else arg for arg in args)})"

    def _place(self, buffer: Buffer, index: Node) -> tuple[str, str]:
        if buffer.level == Level.PATH and buffer not in self._tree.private:
            return "actions" if buffer in self._tree.kernel.outputs else "states", self._text(index)
        return "work" if buffer.level == Level.PATH else "numbers", f"{self._name(buffer)} + {self._text(index)}"

    def _instructions(self, body: Iterable[Instruction]) -> Iterator[str]:
        for each in body:
            match each:
                case Assign(variable, value) if value.op in _RUNNING and value.args[0] is variable:
                    yield f"{variable.data} = {self._call(_RUNNING[value.op], *value.args)}"
                case Assign(variable, value):
                    yield f"{variable.data} = {self._text(value)}"
                case Store(buffer, index, value):
                    yield self._call("put", *self._place(buffer, index), value)
                case For(counter, count, inner, backwards):
                    limits = f"{self._text(count)} - 1, -1, -1" if backwards else self._text(count)
                    yield f"for {self._name(counter.data)} in range({limits}):"
                    yield _indented(list(self._instructions(inner)) or ["pass"])
                case MatVec():
                    yield from self._product(each)
                case Fill():
                    yield "if step >= 0:\n    return False  # random numbers are left to the back end's kernel"

    def _product(self, product: MatVec) -> Iterator[str]:
        """The inner loop runs along the matrix's memory."""

        def place(block: Strided, *counters: str) -> tuple[str, str]:
            array, start = self._place(block.buffer, block.start)
            moves = (
                f"{counter} * {self._text(stride)}" for counter, stride in zip(counters, block.strides, strict=True)
            )
            return array, " + ".join([start, *moves])

        rows, columns = (
            f"for row in range({self._text(product.rows)}):",
            f"for column in range({self._text(product.columns)}):",
        )
        entries = place(product.matrix, "row", "column"), place(product.vector, "column")
        term, result = " * ".join(self._call("get", *each) for each in entries), place(product.result, "row")
        if product.matrix.strides[0] is whole(1):
            added = self._call("put", *result, f"{self._call('get', *result)} + {term}")
            yield from (rows, f"    {self._call('put', *result, '0.0')}", columns, f"    {rows}", f"        {added}")
        else:
            summed = f"        dot = {self._call('plus', 'dot', term)}"
            yield from (rows, "    dot = 0.0", f"    {columns}", summed, f"    {self._call('put', *result, 'dot')}")

    def _text(self, node: Node) -> str:
        op, args = node.op, node.args
        if op == "const":
            return repr(node.data) if node.data >= 0 or math.isnan(node.data) else f"({node.data!r})"
        if op in ("local", "integer"):
            return node.data if op == "local" else self._name(node.data)
        if op == "load":
            return self._call("get", *self._place(node.data, args[0]))
        if op in ("neg", "not"):
            return f"({'-' if op == 'neg' else 'not '}{self._text(args[0])})"
        if op in SYMBOLS:
            return f"({self._text(args[0])} {SYMBOLS[op]} {self._text(args[1])})"
        return self._call(_RENAMED.get(op, op), *args)


def _indented(lines: Iterable[str]) -> str:
    return textwrap.indent("\n".join(lines), "    ")
