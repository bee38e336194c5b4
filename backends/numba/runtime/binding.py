"""numba's types for lanes, and the decorator that turns code which emits IR into a function that kernels can call."""

import enum
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.typing.templates import AbstractTemplate, Signature, infer_global, signature
from numba.extending import lower_builtin, models, register_model

from .emitter import BIT, FLOAT32, FLOAT64, INT32, Emit, Pointer, Value, align_stack
from .machine import lane_count


class Kind(enum.Flag):
    """What a primitive takes or returns. A plain number given for lanes is put in every lane."""

    NOTHING = 0
    REAL = enum.auto()
    WHOLE = enum.auto()
    MASK = enum.auto()
    INDEX = enum.auto()  # a plain integer
    NUMBER = enum.auto()  # a plain number, left as a scalar
    ARRAY = enum.auto()
    OUTPUT = enum.auto()  # an array that is written to


NOTHING, REAL, WHOLE, MASK = Kind.NOTHING, Kind.REAL, Kind.WHOLE, Kind.MASK
INDEX, NUMBER, ARRAY, OUTPUT = Kind.INDEX, Kind.NUMBER, Kind.ARRAY, Kind.OUTPUT
_ELEMENTS = {types.float32: FLOAT32, types.float64: FLOAT64}


class Lanes(types.Type):
    """One value for each path of a tile. The precision sets how many there are, for masks and integers too."""

    def __init__(self, kind: Kind, precision: types.Float) -> None:
        self.kind, self.precision = kind, precision
        self.element = {REAL: _ELEMENTS[precision], WHOLE: INT32, MASK: BIT}[kind]
        self.count = lane_count(precision.name)
        super().__init__(f"{kind.name}_lanes({precision})".lower())


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(lanes.element, lanes.count))


_LANES = {(kind, precision): Lanes(kind, precision) for kind in (REAL, WHOLE, MASK) for precision in _ELEMENTS}


def _accept(kind: Kind, given: types.Type) -> types.Type | None:
    """The type in which an argument is passed, or None if it is not of this kind."""
    if isinstance(given, Lanes):
        return given if given.kind in kind else None
    if isinstance(given, types.CPointer):
        return given if given.dtype in _ELEMENTS and kind & (ARRAY | OUTPUT) else None
    if isinstance(given, types.Array):
        flat = given.ndim == 1 and given.layout == "C" and given.dtype in _ELEMENTS
        return given if flat and (ARRAY in kind or (OUTPUT in kind and given.mutable)) else None
    if isinstance(given, types.Boolean):
        return types.boolean if kind & (MASK | REAL) else None
    if isinstance(given, types.Integer):
        return types.intp if kind & (INDEX | WHOLE | REAL) else None
    return types.float64 if isinstance(given, types.Float) and REAL in kind else None


def _precisions(arguments: Sequence[types.Type]) -> set[types.Type]:
    carriers = [each for each in arguments if isinstance(each, Lanes | types.Array | types.CPointer)]
    return {each.precision if isinstance(each, Lanes) else each.dtype for each in carriers}


def _match(result: Kind, parameters: Sequence[Kind], arguments: Sequence[types.Type]) -> Signature | None:
    if len(arguments) != len(parameters):
        return None
    passed = [_accept(kind, given) for kind, given in zip(parameters, arguments, strict=True)]
    precisions = _precisions(passed)
    if None in passed or len(precisions) != 1:
        return None
    plain = types.intp if result is INDEX else types.none
    return signature(_LANES.get((result, precisions.pop()), plain), *passed)


def _lower(
    emit: Callable[..., Any], parameters: Sequence[Kind], context: Any, builder: Any, call: Signature, values: Any
) -> ir.Value:
    align_stack(builder.function)
    (precision,) = _precisions(call.args)
    operands: list[Value | Pointer] = []
    for kind, given, value in zip(parameters, call.args, values, strict=True):
        if isinstance(given, types.Array | types.CPointer):
            data = context.make_array(given)(context, builder, value).data if isinstance(given, types.Array) else value
            operands.append(Pointer(builder, data, _ELEMENTS[precision]))
        elif lanes := _LANES.get((kind, precision)):
            operands.append(Value(builder, value).to(lanes.element).broadcast(lanes.count))
        else:
            operands.append(Value(builder, value))
    result = emit(*operands)
    return context.get_dummy_value() if result is None else result.ir


def _declare(function: Callable[..., Any], match: Callable[[Sequence[types.Type]], Signature | None]) -> None:
    class Template(AbstractTemplate):
        key = function
        # numba tries the templates of the specific target first, which spares lanes its many slow ones for `+`.
        metadata = {"target": "cpu"}

        def generic(self, arguments: Sequence[types.Type], keywords: Any) -> Signature | None:
            return None if keywords else match(arguments)

    infer_global(function, types.Function(Template))


def primitive(*parameters: Kind, returns: Kind = REAL) -> Callable[[Emit], Emit]:
    """Let kernels call the decorated function. Other primitives can still call it, to emit its code."""

    def decorate(emit: Emit) -> Emit:
        _declare(emit, lambda arguments: _match(returns, parameters, arguments))
        lower_builtin(emit, types.VarArg(types.Any))(lambda *call: _lower(emit, parameters, *call))
        return emit

    return decorate


def define_operator(
    function: Callable[..., Any], emit: Callable[..., Value], arity: int, results: dict[Kind, Kind]
) -> None:
    """Extend one of Python's operators to lanes. `results` maps the kind of the operands to that of the result."""

    def operand_kind(arguments: Sequence[types.Type]) -> Kind:
        return next((argument.kind for argument in arguments if isinstance(argument, Lanes)), NOTHING)

    def match(arguments: Sequence[types.Type]) -> Signature | None:
        kind = operand_kind(arguments)
        return _match(results[kind], [kind] * arity, arguments) if kind in results else None

    def lower(context: Any, builder: Any, call: Signature, values: Any) -> ir.Value:
        return _lower(emit, [operand_kind(call.args)] * arity, context, builder, call, values)

    _declare(function, match)
    lower_builtin(function, *[Lanes] * arity)(lower)
    if arity == 2:
        for plain in (types.Number, types.Boolean):
            lower_builtin(function, Lanes, plain)(lower)
            lower_builtin(function, plain, Lanes)(lower)
