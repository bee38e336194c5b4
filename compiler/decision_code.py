"""Writes an algorithm's `decisions.py`: each policy's kernel as array code, and as loops over one state's numbers.

It is the same on every back end. A back end's own kernels do a whole tile or warp of paths, which is wasted on one.
"""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from ctlc.compiler.arrays import LONGEST_UNROLLED
from ctlc.compiler.graph import Buffer, Level, Node, whole
from ctlc.compiler.loops import Assign, Fill, For, Instruction, LoopTree, MatVec, Store, Strided
from ctlc.compiler.lowering import lower
from ctlc.compiler.operations import SYMBOLS
from ctlc.compiler.program import Kernel
from ctlc.compiler.tensor_code import tensor_source

# An output by this name ends the loop that writes it, once it is positive for all states. So later turns must change
# nothing that matters for a state that has settled.
SETTLED = "settled"
_ARGUMENTS = ("states", "actions", "work", "numbers", "places", "step", "state_count", "action_count")
_RESERVED = ("inf", "nan", "row", "column", "dot", *_ARGUMENTS)
_FEW_COLUMNS = 2 * LONGEST_UNROLLED  # LLVM writes out a loop over so many


def decisions_source(kernels: Sequence[Kernel], root: str) -> str:
    parts = [
        '"""Policies as array code, which is exported, and as loops that are compiled to answer one state."""\n\n'
        "from math import inf, nan\n\n"
        f"from {root}.stdlib.runtime.device import Signature\n"
        f"from {root}.stdlib.runtime.policy.decision import Decision"
    ]
    entries = []
    for kernel in kernels:
        tree, name = lower(kernel, _RESERVED, True, 1), kernel.name
        parts += [_array_source(kernel), f'{name}_loops = """\n{_Printer(tree).source()}\n"""']
        private = [buffer.shape for buffer in tree.private]
        entries.append(f"    {name!r}: Decision({name}_kernel, {name}_loops, {private}, {kernel.signature()!r}),\n")
    return "\n\n\n".join([*parts, f"DECISIONS = {{\n{''.join(entries)}}}\n"])


def _array_source(kernel: Kernel) -> str:
    source = tensor_source(kernel, differentiable=True)
    if found := re.search(rf"^ +(\w+) = results\[{SETTLED!r}\]\n", source, re.MULTILINE):
        written = rf"( +){found[1]}\[\.\.\.\] = (.*)"
        source = re.sub(written, r"\1if (\2 > 0).all():\n\1    break", source.replace(found[0], ""))
    return source


class _Printer:
    """For `stdlib/runtime/policy/translation.py`. The function returns whether it has found finite actions.

    `places` holds the integers, then where each input starts in `numbers`, then each local array in `work`.
    """

    def __init__(self, tree: LoopTree) -> None:
        self._tree = tree

    def source(self) -> str:
        kernel = self._tree.kernel
        forms: dict[Buffer | str, str] = {
            name: "step" if name == "step" else "places[{}]" for name in kernel.integers()
        }
        forms |= {buffer: "numbers[places[{}]:]" for buffer in kernel.inputs() if buffer.level < Level.PATH}
        forms |= dict.fromkeys(self._tree.private, "work[places[{}]:]")
        body = [
            _zero_if_finite("states", "state_count"),
            "if dot != 0.0:\n    return False",
            *(f"{self._name(each)} = {form.format(n)}" for n, (each, form) in enumerate(forms.items())),
            *self._instructions(self._tree.body),
            _zero_if_finite("actions", "action_count"),
            "return dot == 0.0",
        ]
        return f"def loops({', '.join(_ARGUMENTS)}):\n{_indented(body)}"

    def _name(self, thing: Buffer | str) -> str:
        return self._tree.names.of(thing, thing if isinstance(thing, str) else thing.name)

    def _element(self, buffer: Buffer, index: str) -> str:
        if buffer.level == Level.PATH and buffer not in self._tree.private:
            return f"{'actions' if buffer in self._tree.kernel.outputs else 'states'}[{index}]"
        return f"{self._name(buffer)}[{index}]"

    def _instructions(self, body: Iterable[Instruction]) -> Iterator[str]:
        for each in body:
            match each:
                case Assign(variable, value) if value.op in ("add", "max", "min") and value.args[0] is variable:
                    yield f"{variable.data} = running_{value.op}({variable.data}, {self._text(value.args[1])})"
                case Assign(variable, value):
                    yield f"{variable.data} = {self._text(value)}"
                case Store(buffer, _, value) if buffer.name == SETTLED and buffer in self._tree.kernel.outputs:
                    yield f"if 0.0 < {self._text(value)}:\n    break"
                case Store(buffer, index, value):
                    yield f"{self._element(buffer, self._text(index))} = {self._text(value)}"
                case For(counter, count, inner, backwards):
                    turns = f"range({self._text(count)})"
                    yield f"for {self._name(counter.data)} in {f'reversed({turns})' if backwards else turns}:"
                    yield _indented(list(self._instructions(inner)) or ["pass"])
                case MatVec():
                    yield from self._product(each)
                case Fill():
                    yield "if 0 <= step:\n    return False  # random numbers are left to the back end's kernel"

    def _product(self, product: MatVec) -> Iterator[str]:
        """The innermost loop that remains a loop runs along the matrix's memory."""

        def element(block: Strided, *counters: str) -> str:
            moves = (f"{counter} * {self._text(step)}" for counter, step in zip(counters, block.strides, strict=True))
            return self._element(block.buffer, " + ".join([self._text(block.start), *moves]))

        rows, columns = (
            f"for {name} in range({self._text(getattr(product, f'{name}s'))}):" for name in ("row", "column")
        )
        term = f"{element(product.matrix, 'row', 'column')} * {element(product.vector, 'column')}"
        result, few = (
            element(product.result, "row"),
            product.columns.op == "const" and product.columns.data <= _FEW_COLUMNS,
        )
        if product.matrix.strides[0] is whole(1) and not few:
            yield from (rows, f"    {result} = 0.0", columns, f"    {rows}", f"        {result} = {result} + {term}")
        else:
            yield from (
                rows,
                "    dot = 0.0",
                f"    {columns}",
                f"        dot = running_add(dot, {term})",
                f"    {result} = dot",
            )

    def _text(self, node: Node) -> str:
        op, args = node.op, [self._text(arg) for arg in node.args]
        if op == "const":
            return repr(node.data)
        if op in ("local", "integer"):
            return node.data if op == "local" else self._name(node.data)
        if op == "load":
            return self._element(node.data, *args)
        if op in ("neg", "not"):
            return f"({'-' if op == 'neg' else 'not '}{args[0]})"
        if op in SYMBOLS and op not in ("floordiv", "mod"):
            return f"({args[0]} {SYMBOLS[op]} {args[1]})"
        return f"{op}({', '.join(args)})"


def _zero_if_finite(array: str, count: str) -> str:
    return f"dot = 0.0\nfor row in range({count}):\n    dot = running_add(dot, 0.0 * {array}[row])"


def _indented(lines: Iterable[str]) -> str:
    return textwrap.indent("\n".join(lines), "    ")
