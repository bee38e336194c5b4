"""Operator overloading over llvmlite's builder, so that code which emits IR reads like the maths it computes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar, cast

from llvmlite import ir
from numba.core import cgutils

BIT, INT32, INT64 = ir.IntType(1), ir.IntType(32), ir.IntType(64)
FLOAT32, FLOAT64 = ir.FloatType(), ir.DoubleType()
_CACHE_LINE = 64  # bytes

Emit = TypeVar("Emit", bound=Callable[..., Any])


def bit_width(element: ir.Type) -> int:
    return element.width if isinstance(element, ir.IntType) else 32 if element == FLOAT32 else 64


def _shaped(element: ir.Type, count: int) -> ir.Type:
    return ir.VectorType(element, count) if count else element


def _mangled(kind: ir.Type) -> str:
    if isinstance(kind, ir.VectorType):
        return f"v{kind.count}{_mangled(kind.element)}"
    if isinstance(kind, ir.PointerType):
        return "p0"
    return f"{'i' if isinstance(kind, ir.IntType) else 'f'}{bit_width(kind)}"


def _call(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _arithmetic(real: str, whole: str, reflected: bool = False) -> Callable[[Value, Value | float], Value]:
    def method(self: Value, other: Value | float) -> Value:
        left, right = (self.like(other), self) if reflected else (self, self.like(other))
        return Value(self.builder, getattr(self.builder, real if self.is_real else whole)(left.ir, right.ir))

    return method


def _comparison(symbol: str) -> Callable[[Value, Value | float], Value]:
    def method(self: Value, other: Value | float) -> Value:
        builder = self.builder
        real = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
        return Value(builder, (real if self.is_real else builder.icmp_signed)(symbol, self.ir, self.like(other).ir))

    return method


class Value:
    """A scalar (count 0) or a vector of reals, integers or truth values.

    Each operator rounds once and is never contracted, because range reductions rely on that.
    Integers compare as signed, but divide and shift right as unsigned.
    """

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder, self.ir = builder, value
        self.count: int = getattr(value.type, "count", 0)
        self.element: ir.Type = value.type.element if self.count else value.type
        self.is_real = not isinstance(self.element, ir.IntType)
        self.width = bit_width(self.element)

    __add__, __radd__ = _arithmetic("fadd", "add"), _arithmetic("fadd", "add", True)
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", True)
    __mul__, __rmul__ = _arithmetic("fmul", "mul"), _arithmetic("fmul", "mul", True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", ""), _arithmetic("fdiv", "", True)
    __floordiv__, __mod__ = _arithmetic("", "udiv"), _arithmetic("frem", "urem")
    __and__, __or__, __xor__ = _arithmetic("", "and_"), _arithmetic("", "or_"), _arithmetic("", "xor")
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "lshr")
    __lt__, __le__, __gt__, __ge__ = _comparison("<"), _comparison("<="), _comparison(">"), _comparison(">=")
    equals, differs = _comparison("=="), _comparison("!=")

    def __neg__(self) -> Value:
        return Value(self.builder, self.builder.fneg(self.ir)) if self.is_real else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        return self.intrinsic("fabs")

    def __bool__(self) -> bool:
        raise TypeError("a value is known only when the kernel runs")

    def like(self, other: Value | float) -> Value:
        """`other` with this value's type."""
        if isinstance(other, Value):
            return other.to(self.element).broadcast(self.count)
        return constant(self.builder, self.element, other, self.count)

    def to(self, element: ir.Type, signed: bool = True) -> Value:
        """The same numbers in another element type."""
        if element == self.element:
            return self
        signed, wider = signed and self.width > 1, bit_width(element) > self.width
        if isinstance(element, ir.IntType):
            name = "fptosi" if self.is_real else "trunc" if not wider else "sext" if signed else "zext"
        else:
            name = ("fpext" if wider else "fptrunc") if self.is_real else "sitofp" if signed else "uitofp"
        return Value(self.builder, getattr(self.builder, name)(self.ir, _shaped(element, self.count)))

    def view(self, element: ir.Type) -> Value:
        """The same bits in another element type."""
        count = self.count * self.width // bit_width(element)
        return Value(self.builder, self.builder.bitcast(self.ir, _shaped(element, count)))

    @property
    def bits(self) -> Value:
        return self.view(ir.IntType(self.width))

    def broadcast(self, count: int) -> Value:
        if self.count == count:
            return self
        builder = self.builder
        one = builder.insert_element(ir.Constant(ir.VectorType(self.element, 1), ir.Undefined), self.ir, INT32(0))
        return Value(builder, builder.shuffle_vector(one, one, ir.Constant(ir.VectorType(INT32, count), None)))

    def shuffle(self, lanes: Iterable[int], other: Value | None = None) -> Value:
        """The given lanes of this vector followed by `other`."""
        second = self if other is None else other
        return Value(self.builder, self.builder.shuffle_vector(self.ir, second.ir, _indices(tuple(lanes))))

    def lane(self, index: int) -> Value:
        return Value(self.builder, self.builder.extract_element(self.ir, INT32(index)))

    def any(self) -> Value:
        packed = self.builder.bitcast(self.ir, ir.IntType(self.count))
        return Value(self.builder, packed).differs(0)

    def intrinsic(self, name: str, *others: Value | float) -> Value:
        """An LLVM intrinsic whose operands and result all have this value's type."""
        operands = [self.ir, *(self.like(other).ir for other in others)]
        return Value(
            self.builder, _call(self.builder, f"llvm.{name}.{_mangled(self.ir.type)}", self.ir.type, *operands)
        )

    def contractible(self) -> Value:
        """Let the operation that made this value become half of a fused multiply-add."""
        if self.is_real:
            self.ir.flags.append("contract")
        return self

    def muladd(self, factor: Value | float, term: Value | float) -> Value:
        """self * factor + term, fused where the processor can."""
        return self.intrinsic("fmuladd", factor, term)

    def fma(self, factor: Value | float, term: Value | float) -> Value:
        """self * factor + term with one rounding, even where that takes a library call."""
        return self.intrinsic("fma", factor, term)

    def copysign(self, sign: Value) -> Value:
        return self.intrinsic("copysign", sign)

    def at_most(self, bound: Value | float) -> Value:
        """One instruction on x86. A NaN stays, and a NaN bound is ignored."""
        return select(self > bound, bound, self)

    def at_least(self, bound: Value | float) -> Value:
        return select(self < bound, bound, self)

    def polynomial(self, coefficients: Sequence[float]) -> Value:
        """Horner's rule; the constant term comes first."""
        total = self.like(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            total = total.muladd(self, coefficient)
        return total


@functools.cache
def _indices(lanes: tuple[int, ...]) -> ir.Constant:
    return ir.Constant(ir.VectorType(INT32, len(lanes)), list(lanes))


def constant(builder: ir.IRBuilder, element: ir.Type, number: float, count: int = 0) -> Value:
    scalar = element(int(number) if isinstance(element, ir.IntType) else float(number))
    if not count:
        return Value(builder, scalar)
    # llvmlite would format each lane on its own, which shows in the compile time.
    vector = ir.FormattedConstant(element, f"<{', '.join([str(scalar)] * count)}>")
    vector.type = ir.VectorType(element, count)
    return Value(builder, vector)


def integers(builder: ir.IRBuilder, numbers: Iterable[int]) -> Value:
    return Value(builder, _indices(tuple(numbers)))


def select(mask: Value, yes: Value | float, no: Value | float) -> Value:
    model = yes if isinstance(yes, Value) else no
    assert isinstance(model, Value)
    return Value(mask.builder, mask.builder.select(mask.ir, model.like(yes).ir, model.like(no).ir))


class Pointer:
    """The address of an element of an array."""

    def __init__(self, builder: ir.IRBuilder, address: ir.Value, element: ir.Type) -> None:
        self.builder, self.ir, self.element = builder, address, element
        self.itemsize = bit_width(element) // 8

    def __add__(self, offset: Value | int) -> Pointer:
        index = offset.ir if isinstance(offset, Value) else INT64(offset)
        return Pointer(self.builder, self.builder.gep(self.ir, [index]), self.element)

    def _as(self, kind: ir.Type) -> ir.Value:
        return self.builder.bitcast(self.ir, kind.as_pointer())

    def view(self, element: ir.Type) -> Pointer:
        return Pointer(self.builder, self._as(element), element)

    # Accesses promise no alignment: it costs nothing when they have it, and does not crash when they do not.
    def load(self, count: int = 0) -> Value:
        return Value(self.builder, self.builder.load(self._as(_shaped(self.element, count)), align=self.itemsize))

    def store(self, value: Value) -> None:
        self.builder.store(value.ir, self._as(value.ir.type), align=self.itemsize)

    def prefetch(self, count: int = 1, writing: bool = False) -> None:
        """Start to bring `count` elements into the cache. No address can fault."""
        for offset in range(0, count, _CACHE_LINE // self.itemsize):
            keep_near, data = INT32(3), INT32(1)
            address = (self + offset)._as(ir.IntType(8))
            _call(self.builder, "llvm.prefetch.p0", ir.VoidType(), address, INT32(int(writing)), keep_near, data)

    def clear(self, count: Value) -> None:
        cgutils.memset(self.builder, self.ir, (count * self.itemsize).ir, 0)

    def add_where(self, mask: Value, value: Value) -> None:
        """Add `value` to memory, touching only the lanes of `mask`."""
        kind, builder = value.ir.type, self.builder
        place, suffix = (self._as(kind), INT32(self.itemsize), mask.ir), f"{_mangled(kind)}.p0"
        old = Value(builder, _call(builder, f"llvm.masked.load.{suffix}", kind, *place, value.like(0).ir))
        _call(builder, f"llvm.masked.store.{suffix}", ir.VoidType(), (old + value).ir, *place)

    def gather(self, indices: Value) -> Value:
        builder, count = self.builder, indices.count
        offsets = indices.to(INT64) * self.itemsize + Value(builder, builder.ptrtoint(self.ir, INT64))
        addresses = builder.inttoptr(offsets.ir, ir.VectorType(self.ir.type, count))
        every, zero = constant(builder, BIT, 1, count).ir, constant(builder, self.element, 0, count).ir
        name = f"llvm.masked.gather.{_mangled(zero.type)}.v{count}p0"
        return Value(builder, _call(builder, name, zero.type, addresses, INT32(self.itemsize), every, zero))


class Variable:
    """A value that loops and branches may replace. LLVM keeps it in a register."""

    def __init__(self, initial: Value) -> None:
        self.builder = initial.builder
        self.address = cgutils.alloca_once(self.builder, initial.ir.type)
        self.set(initial)

    def get(self) -> Value:
        return Value(self.builder, self.builder.load(self.address))

    def set(self, value: Value) -> None:
        self.builder.store(value.ir, self.address)


@contextmanager
def loop(builder: ir.IRBuilder, start: Value | int, stop: Value | int, step: int = 1) -> Iterator[Value]:
    """A loop over range(start, stop, step) that LLVM leaves rolled: its body is already as wide as it should be."""
    index = Variable(constant(builder, INT64, 0).like(start))
    head, body, end = (builder.append_basic_block(name) for name in ("head", "body", "end"))
    builder.branch(head)
    builder.position_at_end(head)
    builder.cbranch((index.get() < stop).ir, body, end)
    builder.position_at_end(body)
    yield index.get()
    index.set(index.get() + step)
    module = builder.module
    # A loop's metadata must name itself; the placeholder keeps llvmlite from sharing the node.
    hints = module.add_metadata([f"loop {len(module.metadata)}"])
    hints.operands = (hints, module.add_metadata(["llvm.loop.unroll.disable"]))
    builder.branch(head).set_metadata("llvm.loop", hints)
    builder.position_at_end(end)


def align_stack(function: ir.Function) -> None:
    """LLVM would leave spilled vectors straddling cache lines."""
    function.attributes.alignstack = _CACHE_LINE


def lane_by_lane(emit: Callable[..., Value], *vectors: Value) -> Value:
    """Apply scalar code, such as a call to the C library, to each lane in a loop."""
    builder, count = vectors[0].builder, vectors[0].count
    copies = [Pointer(builder, Variable(vector).address, vector.element).view(vector.element) for vector in vectors]
    with loop(builder, 0, count) as lane:
        (copies[0] + lane).store(emit(*((copy + lane).load() for copy in copies)))
    return copies[0].load(count)


def subroutine(*attributes: str, results: int = 1) -> Callable[[Emit], Emit]:
    """Emit the decorated code once a module, as an internal function, and call that.

    Its results have the type of its first argument. One that has results must be pure, so LLVM merges equal calls.
    """

    def decorate(emit: Emit) -> Emit:
        def define(module: ir.Module, name: str, arguments: Sequence[Value | Pointer]) -> None:
            kinds = [argument.ir.type for argument in arguments]
            result = ir.LiteralStructType([kinds[0]] * results) if results else ir.VoidType()
            function = ir.Function(module, ir.FunctionType(result, kinds), name)
            function.linkage = "internal"
            align_stack(function)
            for attribute in ("nounwind", *attributes, *(["readnone"] if results else [])):
                function.attributes.add(attribute)
            builder = ir.IRBuilder(function.append_basic_block("entry"))
            parameters = [
                Pointer(builder, inner, outer.element) if isinstance(outer, Pointer) else Value(builder, inner)
                for inner, outer in zip(function.args, arguments, strict=True)
            ]
            values = emit(*parameters)
            if results:
                builder.ret(
                    cgutils.make_anonymous_struct(builder, [v.ir for v in (values if results > 1 else [values])])
                )
            else:
                builder.ret_void()

        @functools.wraps(emit)
        def call(*arguments: Value | Pointer) -> Any:
            builder = arguments[0].builder
            shapes = (_mangled(a.element if isinstance(a, Pointer) else a.ir.type) for a in arguments)
            name = ".".join(["lanes", emit.__name__, *shapes])
            if name not in builder.module.globals:
                define(builder.module, name, arguments)
            packed = builder.call(builder.module.globals[name], [argument.ir for argument in arguments])
            values = tuple(Value(builder, builder.extract_value(packed, i)) for i in range(results))
            return values[0] if results == 1 else values or None

        return cast(Emit, call)

    return decorate
