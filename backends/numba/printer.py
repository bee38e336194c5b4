"""Loop tree to numba source. Every real is a tile of SIMD lanes, one for each path."""

from __future__ import annotations

import functools
import math
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from ctlc.compiler import arrays
from ctlc.compiler.graph import Buffer, Level, Node, extent, load, walk, whole
from ctlc.compiler.indexing import rewrite
from ctlc.compiler.loops import Assign, Fill, For, Instruction, LoopTree, MatVec, OuterSum, Store, Strided
from ctlc.compiler.lowering import lower
from ctlc.compiler.operations import FUNCTIONS, SYMBOLS, mul
from ctlc.compiler.program import LIVE, Block, Kernel, put

_RENAMED = {"min": "minimum", "max": "maximum", "pow": "power", "abs": "absolute"}
_ELEMENTARY = {_RENAMED.get(op, op) for op in (*FUNCTIONS, "floordiv", "mod")}
_IN_LANES = {"absolute", "sqrt", "floor", "minimum", "maximum"}
_PRIMITIVES = {
    "dense": {"matvec", "outer_sum", "clear"},
    "elementary": _ELEMENTARY - _IN_LANES,
    "lanes": _IN_LANES
    | {"where", "whole", "first", "splat", "spread", "load", "store", "load_paths", "store_paths"}
    | {"tile_size", "live", "accumulate", "fold", "claim"},
    "philox": {"fill_normal", "fill_uniform"},
}
_FIXED_ARGUMENTS = ("sums", "scratch", "partial", "quota", "chunk", "count", "stride", "first_path", "seed", "sweep")
_LOCALS = ("_", "turn", "begin", "end", "tile", "work")
_RESERVED = {"inf", "nan", "range", "QUEUE", "kernel", *_LOCALS, *_FIXED_ARGUMENTS}.union(*_PRIMITIVES.values())
_PRECEDENCE = {"<": 1, "<=": 1, "==": 1, "!=": 1, "|": 2, "&": 3, "+": 4, "-": 4, "*": 5, "/": 5, "//": 5, "%": 5}
_UNARY = 6
_WORDS_AHEAD = 16  # four Philox blocks a call keep the multipliers busy
_WORK_TILES = 64  # what outer_sum needs


def emit(kernels: Sequence[Kernel], root: str) -> dict[str, str]:
    kernels = [_gathering_from_scratch(kernel) for kernel in kernels]
    runtime = f"{root}.backends.numba.runtime"
    trees = (lower(kernel, _RESERVED, dense=True, words_ahead=_WORDS_AHEAD) for kernel in kernels)
    lines = [
        '"""SIMD kernels. Each real value holds one number for every path of a tile.\n\n'
        'A kernel imports its primitives only when it is to be compiled, since they import numba.\n"""',
        "",
        "from math import inf, nan",
        "",
        f"from {runtime}.cpu import QUEUE, Cpu, CpuKernel",
        f"from {root}.stdlib.runtime.device import Signature",
        *(_Printer(tree).source(runtime) for tree in trees),
        "\n\nKERNELS = {",
        *(f"    {k.name!r}: CpuKernel({k.name}_kernel, {k.name}_memory, {k.signature()!r})," for k in kernels),
        "}",
        "\n\ndef open_device(name):\n    return Cpu(KERNELS, name)\n",
    ]
    return {"kernels.py": "\n".join(lines)}


def _gathering_from_scratch(kernel: Kernel) -> Kernel:
    """Lanes can each read at an index of their own only in scratch, so path inputs read that way are copied there."""
    inputs = set(kernel.inputs())
    copies = {
        node.data: Buffer(f"{node.data.name} copy", node.data.shape, Level.PATH)
        for node in walk(kernel.roots())
        if node.op == "load" and node.data in inputs and node.data.level == Level.PATH
        if any(index.level == Level.PATH for index in node.args)
    }
    if not copies:
        return kernel

    def from_copy(old: Node, new: Node) -> Node | None:
        return load(copies[old.data], new.args) if old.op == "load" and old.data in copies else None

    changed = kernel.rewritten(rewrite(kernel.roots(), from_copy))
    effects = [effect for buffer, copy in copies.items() for effect in put(copy, arrays.read(buffer))]
    changed.body.insert(0, Block(tuple(effects)))
    return changed


class _Printer:
    def __init__(self, tree: LoopTree) -> None:
        self._tree, self._kernel = tree, tree.kernel
        self._used = {"tile_size", "claim"}
        stored = {each.buffer for each in tree.instructions() if isinstance(each, Store)}
        self._accumulated = [buffer for buffer in self._kernel.sums if buffer in stored]

    def source(self, runtime: str) -> str:
        kernel, private = self._kernel, self._tree.private
        inputs = sorted(kernel.inputs(), key=lambda buffer: buffer.level == Level.PATH)
        integers = [self._name(name) for name in kernel.integers()]
        arguments = [*map(self._name, [*inputs, *kernel.outputs]), *_FIXED_ARGUMENTS, *integers]
        folds = [
            self._call("fold", "sums", self._name(each), "partial", self._partial(each), self._size(each))
            for each in self._accumulated
        ]
        width = " + ".join(map(self._size, kernel.sums))
        row = f"QUEUE + turn * ({width})"
        chunk = [
            "turn = claim(sums)",
            "begin = turn * chunk",
            "if begin >= count:",
            "    return False",
            "end = count if begin + chunk > count else begin + chunk",
            *self._offsets({self._name(buffer): buffer for buffer in kernel.sums}, start=row),
            *([self._call("clear", "sums", self._name(kernel.sums[0]), width)] if kernel.sums else []),
            "for tile in range(begin, end, tile_size(scratch)):",
            *_indented(self._instructions(self._tree.body)),
            *folds,
        ]
        body = [
            *self._offsets({self._name(buffer): buffer for buffer in private}, "work"),
            *self._offsets({self._partial(buffer): buffer for buffer in self._accumulated}),
            "for _ in range(quota):",
            *_indented(chunk),
            "return True",
        ]
        tiles = " + ".join([*map(self._size, private), str(_WORK_TILES)])
        vectors = " + ".join(map(self._size, self._accumulated)) or "0"
        used = {module: ", ".join(sorted(names & self._used)) for module, names in _PRIMITIVES.items()}
        definition = [
            f'"""{kernel.summary}"""',
            *(f"from {runtime}.{module} import {names}" for module, names in used.items() if names),
            f"\ndef kernel({', '.join(arguments)}):",
            *_indented(body),
            "\nreturn kernel",
        ]
        return "\n".join(
            [
                f"\n\ndef {kernel.name}_kernel():",
                *_indented(definition),
                f"\n\ndef {kernel.name}_memory({', '.join(integers)}):",
                '    """Tiles of scratch, and native vectors of partial sums."""',
                f"    return {tiles}, {vectors}",
            ]
        )

    def _offsets(self, buffers: dict[str, Buffer], end: str | None = None, start: str = "0") -> Iterator[str]:
        """Lays buffers out one after another: each one's name holds its offset."""
        offset = start
        for name, buffer in buffers.items():
            yield f"{name} = {offset}"
            offset = f"{name} + {self._size(buffer)}"
        if end and any(isinstance(each, OuterSum) for each in self._tree.instructions()):
            yield f"{end} = {offset}"

    def _name(self, thing: Buffer | str) -> str:
        return self._tree.names.of(thing, thing if isinstance(thing, str) else thing.name)

    def _partial(self, buffer: Buffer) -> str:
        return self._tree.names.of(("partial", buffer), f"{buffer.name} partial")

    def _size(self, buffer: Buffer) -> str:
        return self._text(functools.reduce(mul, map(extent, buffer.shape), whole(1)))

    def _call(self, function: str, *args: object) -> str:
        self._used.add(function)
        return f"{function}({', '.join(self._text(arg) if isinstance(arg, Node) else str(arg) for arg in args)})"

    def _at(self, base: str, index: Node) -> str:
        return base if index is whole(0) else f"{base} + {self._text(index, _PRECEDENCE['+'])}"

    def _start(self, block: Strided) -> str:
        return self._at(self._name(block.buffer), block.start)

    def _on_path(self, index: Node) -> str:
        return "tile" if index is whole(0) else f"{self._text(index, _PRECEDENCE['*'])} * stride + tile"

    def _instructions(self, body: Iterable[Instruction]) -> Iterator[str]:
        for each in body:
            match each:
                case Assign(variable, value):
                    yield f"{variable.data} = {self._lanes(value)}"
                case Store():
                    yield self._store(each)
                case For(counter, count, inner, backwards):
                    limits = f"{self._text(count)} - 1, -1, -1" if backwards else self._text(count)
                    yield f"for {self._name(counter.data)} in range({limits}):"
                    yield from _indented(list(self._instructions(inner)) or ["pass"])
                case Fill(buffer, law, stream, first_block, blocks, unless):
                    where = (self._name(buffer), blocks, first_block, "first_path + tile", stream, "sweep", "seed")
                    call = self._call(f"fill_{law}", "scratch", *where)
                    yield from [call] if unless is whole(0) else [f"if {self._text(unless)} == 0:", f"    {call}"]
                case MatVec(result, matrix, vector, rows, columns):
                    left = (self._name(matrix.buffer), matrix.start, *matrix.strides)
                    yield self._call(
                        "matvec", "scratch", self._start(result), *left, self._start(vector), rows, columns
                    )
                case OuterSum(result, a, b, rows, columns):
                    into = ("sums", self._start(result), result.strides[0])
                    yield self._call(
                        "outer_sum", *into, "scratch", self._start(a), self._start(b), rows, columns, "work"
                    )

    def _store(self, store: Store) -> str:
        buffer, index, value = store.buffer, store.index, self._lanes(store.value)
        if buffer in self._kernel.sums:
            return self._call("accumulate", "partial", self._at(self._partial(buffer), index), value)
        if buffer in self._kernel.outputs:
            return self._call("store_paths", self._name(buffer), self._on_path(index), value)
        return self._call("store", "scratch", self._at(self._name(buffer), index), value)

    def _lanes(self, node: Node) -> str:
        return self._call("splat", "scratch", node) if node.op == "const" else self._text(node)

    def _text(self, node: Node, tightness: int = 0) -> str:
        """An expression, in brackets if it binds less tightly than `tightness`."""
        op, args = node.op, node.args
        if op == "const":
            return repr(node.data) if node.data >= 0 or math.isnan(node.data) else f"({node.data!r})"
        if op in ("local", "integer"):
            return node.data if op == "local" else self._name(node.data)
        if op == "load":
            return self._load(node.data, args[0])
        if op in ("neg", "not"):
            return f"{'-' if op == 'neg' else '~'}{self._text(args[0], _UNARY)}"
        if op in SYMBOLS and (node.kind == "int" or op not in _ELEMENTARY):
            own = _PRECEDENCE[SYMBOLS[op]]
            text = f"{self._text(args[0], own)} {SYMBOLS[op]} {self._text(args[1], own + 1)}"
            return f"({text})" if own < tightness else text
        if op == "real":
            return self._call("splat", "scratch", *args)
        if op == "index":
            return self._call("whole" if node.level == Level.PATH else "first", *args)
        return self._call(_RENAMED.get(op, op), *args)

    def _load(self, buffer: Buffer, index: Node) -> str:
        if buffer == LIVE:
            return self._call("live", "scratch", "end - tile")
        if buffer.level != Level.PATH:
            return self._call("spread", self._name(buffer), index)
        if buffer in self._tree.private:
            return self._call("load", "scratch", self._at(self._name(buffer), index))
        return self._call("load_paths", self._name(buffer), self._on_path(index))


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (textwrap.indent(line, "    ") for line in lines)
