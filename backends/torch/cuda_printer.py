"""Loop tree to CUDA C. A thread runs one path through the whole kernel, and a block takes tile after tile of paths.

Every name from the kernel program ends in an underscore, which no keyword, macro or name of the headers does.
"""

from __future__ import annotations

import functools
import itertools
import math
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from ctlc.backends.torch.cuda_memory import Placement, size
from ctlc.compiler.graph import Buffer, Level, Node, extent, whole
from ctlc.compiler.loops import Assign, Fill, For, Instruction, MatVec, OuterSum, Store, Strided
from ctlc.compiler.operations import SYMBOLS, mul
from ctlc.compiler.program import LIVE, Loop

_TYPES = {"real": "real", "int": "whole", "bool": "bool"}
_SYMBOLS = SYMBOLS | {"and": "&&", "or": "||", "floordiv": "/"}
_PRECEDENCE = {"||": 1, "&&": 2, "==": 3, "!=": 3, "<": 3, "<=": 3, "+": 4, "-": 4, "*": 5, "/": 5, "%": 5}
_UNARY = 6
_FUNCTIONS = {"abs": "fabs", "min": "minimum", "max": "maximum", "mod": "modulo", "floordiv": "floor_divide"}
_LAUNCH = ["real* __restrict__ scratch", "real* __restrict__ totals"]
_LAUNCH += [f"whole {name}" for name in ("count", "first_path", "seed", "sweep")]
_MOST_RESERVED = 8  # terms of sums at once
_MOST_ROWS_AT_ONCE = 32
_LONGEST_UNROLLED, _LONGEST_OVERLAPPED = 400, 24  # instructions


def cuda_source(placement: Placement) -> str:
    """The text of NAME_kernel. `runtime/cuda.py` passes its arguments."""
    return _Printer(placement).source()


class _Printer:
    def __init__(self, placement: Placement) -> None:
        self._placement, self._tree, self._kernel = placement, placement.tree, placement.tree.kernel
        self._outer_counters = {each.counter for each in self._kernel.statements() if isinstance(each, Loop)}

    def source(self) -> str:
        kernel, placement = self._kernel, self._placement
        inputs = sorted(kernel.inputs(), key=lambda buffer: buffer.level == Level.PATH)
        arguments = [f"const real* __restrict__ {self._name(buffer)}" for buffer in inputs]
        arguments += [f"real* __restrict__ {self._name(buffer)}" for buffer in kernel.outputs]
        arguments += [*_LAUNCH, *(f"whole {self._name(name)}" for name in kernel.integers())]
        tile = [
            "const bool live = tile + threadIdx.x < count;",
            "const whole path = live ? tile + threadIdx.x : count - 1;  // padding repeats the last path",
            "const Philox philox{unsigned(first_path + path), unsigned(sweep), (unsigned long long)seed};",
            *(f"real {self._name(buffer)}[{size(buffer)}];" for buffer in placement.local),
            *self._instructions(self._tree.body),
        ]
        tiles = "for (whole tile = whole(blockIdx.x) * THREADS; tile < count; tile += whole(gridDim.x) * THREADS)"
        body = [*self._scratch(), *self._open_sums(), *_braced(tiles, tile), *self._close_sums()]
        dense = any(isinstance(each, MatVec | OuterSum) for each in self._tree.instructions())
        headers = ["philox", *(["sums"] if kernel.sums else []), *(["dense"] if dense else [])]
        head = f'extern "C" __global__ void __launch_bounds__(THREADS) {kernel.name}_kernel('
        lines = [
            *textwrap.wrap(kernel.summary, 116, initial_indent="// ", subsequent_indent="// "),
            *(f'#include "{header}.cuh"' for header in headers),
            "",
            *_braced(head + ",".join(f"\n        {each}" for each in arguments) + ")", body),
        ]
        return "\n".join(lines) + "\n"

    def _scratch(self) -> Iterator[str]:
        buffers = self._placement.scratch
        start = f"{{scratch + whole(blockIdx.x) * THREADS * ({self._total_size(buffers)}) + threadIdx.x}}"
        for buffer in buffers:
            yield f"const Column {self._name(buffer)} = {start};"
            start = f"{self._name(buffer)} + {self._size(buffer)}"

    def _open_sums(self) -> Iterator[str]:
        """The name of a sum holds its offset among the block's totals."""
        buffers, start = self._kernel.sums, "0"
        if buffers:
            yield f"Sums sums{{totals + whole(blockIdx.x) * ({self._total_size(buffers)}), 0, 0}};"
        for buffer in buffers:
            yield f"const whole {self._name(buffer)} = {start};"
            start = f"{self._name(buffer)} + {self._size(buffer)}"
        yield from (f"real {self._own(buffer)}[{size(buffer)}] = {{}};" for buffer in self._placement.own_sums)

    def _close_sums(self) -> Iterator[str]:
        for buffer in self._placement.own_sums:
            add = f"sums.reserve(1), sums.add({self._name(buffer)} + n, {self._own(buffer)}[n]);"
            yield from ("#pragma unroll", f"for (int n = 0; n < {size(buffer)}; ++n) {add}")
        if self._kernel.sums:
            yield "sums.flush();"

    def _name(self, thing: Buffer | str) -> str:
        return self._tree.names.of(thing, thing if isinstance(thing, str) else thing.name) + "_"

    def _own(self, buffer: Buffer) -> str:
        return self._tree.names.of(("own", buffer), f"own {buffer.name}") + "_"

    def _size(self, buffer: Buffer) -> str:
        return self._text(functools.reduce(mul, map(extent, buffer.shape), whole(1)))

    def _total_size(self, buffers: Iterable[Buffer]) -> str:
        return " + ".join(map(self._size, buffers))

    def _call(self, function: str, *args: object) -> str:
        return f"{function}({', '.join(self._text(arg) if isinstance(arg, Node) else str(arg) for arg in args)})"

    def _at(self, buffer: Buffer, index: Node) -> str:
        return self._name(buffer) + ("" if index is whole(0) else f" + {self._text(index, _PRECEDENCE['*'])}")

    def _start(self, block: Strided) -> str:
        return self._at(block.buffer, block.start)

    def _on_path(self, buffer: Buffer, index: Node) -> str:
        row = "" if index is whole(0) else f"{self._text(index, _PRECEDENCE['*'])} * count + "
        return f"{self._name(buffer)}[{row}path]"

    def _waits(self, each: Instruction) -> bool:
        """Whether an instruction leaves a term in shared memory."""
        summed = self._kernel.sums
        return isinstance(each, Store) and each.buffer in summed and each.buffer not in self._placement.own_sums

    def _instructions(self, body: Sequence[Instruction]) -> Iterator[str]:
        room = 0
        for n, each in enumerate(body):
            if self._waits(each):
                if not room:
                    straight = itertools.takewhile(lambda later: not isinstance(later, For), body[n:])
                    room = len(list(itertools.islice(filter(self._waits, straight), _MOST_RESERVED)))
                    yield f"sums.reserve({room});"
                room -= 1
            yield from self._loop(each) if isinstance(each, For) else [f"{self._statement(each)};"]

    def _loop(self, loop: For) -> Iterator[str]:
        counter, count = self._name(loop.counter.data), self._text(loop.count, _PRECEDENCE["+"])
        kind = "int" if loop.count.op == "const" else "whole"
        if loop.counter in self._outer_counters:
            yield "#pragma unroll 1"
        elif loop.count.op == "const" and loop.count.data <= 16 and _length([loop]) <= _LONGEST_UNROLLED:
            yield "#pragma unroll"
        elif _length(loop.body) <= _LONGEST_OVERLAPPED:
            yield "#pragma unroll 4"
        up, down = f"0; {counter} < {count}; ++{counter}", f"{count} - 1; {counter} >= 0; --{counter}"
        yield from _braced(f"for ({kind} {counter} = {down if loop.backwards else up})", self._instructions(loop.body))

    def _statement(self, instruction: Assign | Store | Fill | MatVec | OuterSum) -> str:
        match instruction:
            case Assign(variable, value, declares):
                return f"{f'{_TYPES[variable.kind]} ' if declares else ''}{self._text(variable)} = {self._text(value)}"
            case Store(buffer, index, value) if buffer in self._placement.own_sums:
                return f"{self._own(buffer)}[{self._text(index)}] += {self._text(value)}"
            case Store(buffer, index, value) if buffer in self._kernel.sums:
                return self._call("sums.add", self._at(buffer, index), value)
            case Store(buffer, index, value) if buffer in self._kernel.outputs:
                return f"if (live) {self._on_path(buffer, index)} = {self._text(value)}"
            case Store(buffer, index, value):
                return f"{self._name(buffer)}[{self._text(index)}] = {self._text(value)}"
            case Fill(buffer, law, stream, first_block, blocks, unless):
                call = self._call(f"fill_{law}<{blocks}>", self._name(buffer), "philox", f"{stream}u", first_block)
                return call if unless is whole(0) else f"if ({self._text(unless)} == 0) {call}"
            case MatVec(result, matrix, vector, rows, columns):
                operands = (self._start(result), self._start(matrix), *matrix.strides, self._start(vector))
                return self._call(f"matvec<{_rows_at_once(rows)}>", *operands, rows, columns)
            case OuterSum(result, left, right, rows, columns):
                into = (f"sums.totals + {self._start(result)}", result.strides[0])
                return self._call("outer_sum", *into, self._start(left), self._start(right), rows, columns)

    def _text(self, node: Node, tightness: int = 0) -> str:
        """An expression, in brackets if it binds less tightly than `tightness`."""
        op, args = node.op, node.args
        if op == "const":
            return _literal(node)
        if op in ("local", "integer"):
            return f"{node.data}_" if op == "local" else self._name(node.data)
        if op == "load":
            return self._load(node.data, args[0])
        if op in ("neg", "not"):
            text, own = f"{'-' if op == 'neg' else '!'}{self._text(args[0], _UNARY + 1)}", _UNARY
        elif op == "where":
            text, own = "{} ? {} : {}".format(*(self._text(arg, 1) for arg in args)), 0
        elif op in _SYMBOLS and (node.kind == "int" or op not in _FUNCTIONS):
            own = _PRECEDENCE[_SYMBOLS[op]]
            text = f"{self._text(args[0], own)} {_SYMBOLS[op]} {self._text(args[1], own + 1)}"
        else:
            return self._call("to_index" if op == "index" else _FUNCTIONS.get(op, op), *args)
        return f"({text})" if own < tightness else text

    def _load(self, buffer: Buffer, index: Node) -> str:
        if buffer == LIVE:
            return "real(live)"
        if buffer in self._placement.local and size(buffer) == 4 and index.op != "const":
            return self._call("pick", self._name(buffer), index)
        if buffer.level != Level.PATH or buffer in self._tree.private:
            return f"{self._name(buffer)}[{self._text(index)}]"
        return self._on_path(buffer, index)


def _literal(node: Node) -> str:
    value = node.data
    if node.kind != "real":
        return f"({value})" if value < 0 else str(value).lower()
    if math.isfinite(value):
        return f"real({value!r})"
    return "not_a_number()" if math.isnan(value) else "infinity()" if value > 0 else "(-infinity())"


def _length(body: Iterable[Instruction]) -> float:
    """The number of instructions once all loops are unrolled."""

    def one(each: Instruction) -> float:
        if not isinstance(each, For):
            return 1
        return each.count.data * _length(each.body) if each.count.op == "const" else math.inf

    return sum(map(one, body))


def _rows_at_once(rows: Node) -> int:
    """A multiple of 4 that covers the rows in the fewest passes, with the least to spare."""
    if rows.op != "const":
        return _MOST_ROWS_AT_ONCE
    passes = math.ceil(rows.data / _MOST_ROWS_AT_ONCE)
    return 4 * math.ceil(rows.data / passes / 4)


def _braced(head: str, body: Iterable[str]) -> list[str]:
    return [f"{head} {{", *(f"    {line}" for line in body), "}"]
