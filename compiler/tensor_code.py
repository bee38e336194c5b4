"""Kernel program to operations on whole arrays. Every real that differs between paths has a last dimension over them.

The code runs on any library that has the operations of `stdlib/runtime/numpy_kernels.py`.
"""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence

from ctlc.compiler import graph
from ctlc.compiler.array_code import PATHS, ArrayCode, dims, tuple_text
from ctlc.compiler.arrays import is_short
from ctlc.compiler.graph import ONE, Axis, Buffer, Level, Node, Size, walk
from ctlc.compiler.indexing import rewrite
from ctlc.compiler.naming import Names
from ctlc.compiler.operations import SYMBOLS
from ctlc.compiler.program import LIVE, Block, Effect, Kernel, Loop, Sample, Statement

_ARGUMENTS = ("xp", "inputs", "results", "sizes", "paths")
_LONGEST_INLINED = 90  # characters
Cell = tuple[Buffer, tuple[int, ...]]  # a local, and numbers along its short dimensions


def tensor_source(kernel: Kernel, differentiable: bool = False) -> str:
    """The functions NAME_kernel, which runs a chunk of paths, and NAME_memory.

    `differentiable` code copies what it reads from memory that is written again, since autograd keeps operands.
    """
    unpadded = rewrite(kernel.roots(), lambda old, _: ONE if old is graph.load(LIVE) else None)
    return _Printer(kernel.rewritten(unpadded), differentiable).source()


class _Printer:
    """A local that is always written whole is held in variables, which costs no copy. The others are in memory."""

    def __init__(self, kernel: Kernel, differentiable: bool) -> None:
        self.kernel, self.names = kernel, Names([*_ARGUMENTS, "range", "reversed", "float", "max"])
        self.widths: set[tuple[Size, ...]] = set()
        self.invariants: dict[Node, str] = {}
        self._samples = list(dict.fromkeys(each for each in kernel.statements() if isinstance(each, Sample)))
        drawn = {sample.draw.buffer for sample in self._samples}
        loads = [node for node in walk(kernel.roots()) if node.op == "load"]
        piecemeal = {effect.buffer for effect in kernel.effects() if not _fills_cell(effect)}
        piecemeal |= {node.data for node in loads if _cell(node.data, node.args) is None}
        self.held = {buffer for buffer in kernel.locals() if buffer not in drawn and buffer not in piecemeal}
        self._memory = [buffer for buffer in kernel.locals() if buffer not in drawn and buffer not in self.held]
        self.copied = set(self._memory if differentiable else ())
        places = [(effect.buffer, effect.part.indices) for effect in kernel.effects()]
        places += [(node.data, node.args) for node in loads]
        self._cells = list(dict.fromkeys(cell for b, index in places if b in self.held and (cell := _cell(b, index))))

    def name(self, thing: Buffer | str) -> str:
        return self.names.of(thing, thing if isinstance(thing, str) else thing.name)

    def variable(self, cell: Cell) -> str:
        return self.names.of(cell, " ".join([cell[0].name, *map(str, cell[1])]))

    def source(self) -> str:
        kernel = self.kernel
        integers = [f"{self.name(name)} = sizes[{name!r}]" for name in kernel.integers()]
        lines = [f'"""{kernel.summary}"""', *integers]
        for each in kernel.inputs():
            shape = self._shape(each.shape) if each.level == Level.PATH else tuple_text(self._sizes(each.shape))
            lines.append(f"{self.name(each)} = xp.shaped(inputs[{each.name!r}], {shape})")
        lines += [f"{self.name(each)} = results[{each.name!r}]" for each in (*kernel.outputs, *kernel.sums)]
        lines += [f"{self.name(each)} = xp.empty({self._shape(each.shape)})" for each in self._memory]
        for cell in self._cells:
            long = [size for size in cell[0].shape if not is_short(size)]
            lines.append(f"{self.variable(cell)} = xp.broadcast(0.0, {self._shape(long)})")
        for sample in self._samples:
            what = (sample.draw.law, sample.stream, sample.draw.buffer.shape, sample.stride, sample.step is not None)
            lines.append(f"{self._stream(sample)} = paths.stream{what!r}")
        lines += self._hoisted() + self._statements(kernel.body)
        kept = " + ".join(self._count(each.shape) for each in self._memory) or "0"
        widths = sorted(
            {"1", *map(self._count, self.widths), *(self._count(each.draw.buffer.shape) for each in self._samples)}
        )
        memory = ['"""Numbers that a path keeps, and the most in one tensor."""', *integers]
        memory.append(f"return {kept}, max({tuple_text(widths)})")
        return "\n\n\n".join(
            [
                f"def {kernel.name}_kernel({', '.join(_ARGUMENTS)}):\n{_indented(lines)}",
                f"def {kernel.name}_memory(sizes):\n{_indented(memory)}",
            ]
        )

    def _sizes(self, shape: Iterable[Size]) -> list[str]:
        return [self.name(size) if isinstance(size, str) else str(size) for size in shape]

    def _shape(self, shape: Iterable[Size]) -> str:
        return tuple_text([*self._sizes(shape), "paths.count"])

    def _count(self, shape: Iterable[Size]) -> str:
        return " * ".join(self._sizes(shape)) or "1"

    def _stream(self, sample: Sample) -> str:
        return self.names.of(sample, f"{sample.draw.buffer.name} stream")

    def _hoisted(self) -> list[str]:
        """Computes once the scalars that no statement changes. Constants too: torch is slower with Python's."""
        counters = {each.counter for each in self.kernel.statements() if isinstance(each, Loop)}
        fixed: dict[Node, None] = {}
        for node in walk(self.kernel.roots()):
            # An index that is not a number may be out of range where its statement is skipped.
            safe = node.op != "load" or all(isinstance(size, int) for size in node.data.shape)
            safe &= node.op != "load" or all(arg.op == "const" for arg in node.args)
            safe &= node.kind != "int" or node.op not in ("floordiv", "mod")
            if safe and not dims(node) and node not in counters and all(arg in fixed for arg in node.args):
                fixed[node] = None
        code = _Code(self, [])
        for node in fixed:
            if node.op == "const" and node.kind == "real":
                wish = f"{'minus' if node.data < 0 else 'number'} {abs(node.data):g}"
                code.know(node, code.bind(wish, f"xp.real({code.value(node)})"))
        self.invariants = {node: code.value(node) for node in fixed}
        return code.lines

    def _statements(self, body: Sequence[Statement]) -> list[str]:
        lines = []
        for each in body:
            if isinstance(each, Block):
                lines += self._block(each)
                continue
            code = _Code(self, [])
            if isinstance(each, Sample):
                step = code.value(each.step or graph.whole(0))
                lines += [*code.lines, f"{self.name(each.draw.buffer)} = {self._stream(each)}.at({step})"]
            else:
                counts = f"range({code.value(each.count)})"
                counts = f"reversed({counts})" if each.backwards else counts
                inner = _indented(self._statements(each.body) or ["pass"])
                lines += [*code.lines, f"for {self.name(each.counter.data)} in {counts}:", inner]
        return lines

    def _block(self, block: Block) -> list[str]:
        roots = [node for effect in block.effects for node in effect.nodes]
        code = _Code(self, roots)
        overwritten = {effect.buffer for effect in block.effects} & set(self._memory)
        endangered = graph.dependents(roots, overwritten)
        writes, variables = [], {}
        for effect in block.effects:
            buffer, part, value = effect.buffer, effect.part, effect.part.value
            if buffer in self.kernel.sums:
                code.add_into(self.name(buffer), part.indices, buffer.shape, False, code.over_paths(part))
                continue
            if cell := _cell(buffer, part.indices) if buffer in self.held else None:
                text = code.filled(value, (*(axis for index in part.indices for axis in index.axes), PATHS))
            else:
                subscript, found = code.subscript(part.indices, buffer.shape, True)
                text = code.aligned(value, found)
            # A load is a view, which a later write would change.
            if value.op == "load" and value.data in (self._memory if cell else overwritten):
                text = code.bind("kept", f"xp.copy({text})")
            elif (cell or value in endangered) and not text.isidentifier():
                text = code.bind(f"new {buffer.name}", text)
            if cell:
                variables[self.variable(cell)] = text
            else:
                writes.append(f"{self.name(buffer)}[{subscript or '...'}] = {text}")
        moves = [f"{', '.join(variables)} = {', '.join(variables.values())}"] if variables else []
        return code.lines + writes + moves


class _Code(ArrayCode):
    """The code of one block. A value that is used once gets no name, so that its memory is soon used again."""

    def __init__(self, printer: _Printer, roots: Sequence[Node]) -> None:
        super().__init__(printer.names, printer.name, printer.kernel.labels)
        self._printer = printer
        self._texts |= printer.invariants
        uses = Counter([*roots, *(arg for node in walk(roots) for arg in node.args)])
        self._once = {node for node, count in uses.items() if count == 1 and node not in self._labels}

    def know(self, node: Node, text: str) -> None:
        self._texts[node] = text

    def extent(self, axis: Axis) -> str:
        return "paths.count" if axis is PATHS else super().extent(axis)

    def over_paths(self, part: graph.Part) -> tuple[str, tuple[Axis, ...]]:
        """What an effect adds into a sum."""
        placed = {axis for index in part.indices for axis in index.axes}
        value, over = part.value, [*(axis for axis in part.over if axis not in placed), PATHS]
        while value.op == "sum" and value in self._once and value.data not in (*over, *placed):
            value, over = value.args[0], [value.data, *over]
        return self.summed(value, over)

    def _kept(self, node: Node, text: str) -> str:
        if node.level == Level.PATH:
            self._printer.widths.add(tuple(axis.size for axis in node.axes))
        if node in self._once and node.op != "index" and len(text) <= _LONGEST_INLINED:
            return f"({text})" if node.op in (*SYMBOLS, "neg", "not") and not self._fused(node) else text
        return super()._kept(node, text)

    def _fused(self, node: Node) -> tuple[Node, ...]:
        """The term and the two factors of term + a * b or term - a * b, which take one pass together."""
        if node.op not in ("add", "sub") or node.kind != "real":
            return ()
        for term, other in (node.args, node.args[::-1])[: 1 + (node.op == "add")]:
            alone = other.op == "mul" and other in self._once and other not in self._printer.invariants
            # torch has no vector code for a pass in which two operands are constant along the paths.
            if alone and sum(each.level < node.level for each in (term, *other.args)) < 2:
                return (term, *other.args)
        return ()

    def _operands(self, node: Node) -> Sequence[Node]:
        return self._fused(node) or super()._operands(node)

    def _compute(self, node: Node) -> str:
        if fused := self._fused(node):
            return f"xp.{node.op}_product({', '.join(self.aligned(each, dims(node)) for each in fused)})"
        if node.op == "load" and node.data in self._printer.copied:
            return f"xp.copy({super()._compute(node)})"
        return super()._compute(node)

    def _read(self, node: Node) -> tuple[str, Sequence[Node], Sequence[Size], Level]:
        if node.op == "load" and node.data in self._printer.held and (cell := _cell(node.data, node.args)):
            long = [dim for dim, size in enumerate(node.data.shape) if not is_short(size)]
            indices, sizes = [node.args[dim] for dim in long], [node.data.shape[dim] for dim in long]
            return self._printer.variable(cell), indices, sizes, Level.PATH
        return super()._read(node)


def _cell(buffer: Buffer, indices: Sequence[Node]) -> Cell | None:
    short = [index for index, size in zip(indices, buffer.shape, strict=True) if is_short(size)]
    return (buffer, tuple(index.data for index in short)) if all(index.op == "const" for index in short) else None


def _fills_cell(effect: Effect) -> bool:
    indices, shape = effect.part.indices, effect.buffer.shape
    long = [(index, size) for index, size in zip(indices, shape, strict=True) if not is_short(size)]
    spans = all(index.op == "axis" and index.data.size == size for index, size in long)
    return spans and len({index for index, _ in long}) == len(long) and _cell(effect.buffer, indices) is not None


def _indented(lines: Iterable[str]) -> str:
    return textwrap.indent("\n".join(lines), "    ")
