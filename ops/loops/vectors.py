"""Vector registers and pointers for compiled loops.

Numba vectorises simple loops itself, but cannot hold a tile of sums in registers. These are LLVM's
own vectors, which it lowers for any processor. They take `+ - * /`, with a number on either side.
Nothing here checks bounds, and a pointer does not keep its array alive.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils, codegen, config

Vector: TypeAlias = Any
Pointer: TypeAlias = Any

# What Numba compiles for, and keeps a cache for.
_CHOSEN: str | None = config.CPU_FEATURES  # type: ignore[attr-defined]
_FEATURES = set((codegen.get_host_cpu_features() if _CHOSEN is None else _CHOSEN).split(","))
CONVERTS_FP16 = not _FEATURES.isdisjoint({"+f16c", "+fp-armv8"})

# In float32 values.
LANES = 16 if "+avx512f" in _FEATURES else 8
PAIR = 2 * LANES
CACHE_LINE = 16

_INT32 = ir.IntType(32)


class _VectorType(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"{lanes} x {dtype}")


@extending.register_model(_VectorType)
class _VectorModel(extending.models.PrimitiveModel):
    def __init__(self, models: Any, kind: _VectorType) -> None:
        element = models.lookup(kind.dtype).get_value_type()
        super().__init__(models, kind, ir.VectorType(element, kind.lanes))  # type: ignore[no-untyped-call]


class _Call:
    """A call of a primitive, while its instructions are written."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.context, self.builder, self.signature = context, builder, signature
        self.values, self.result = values, context.get_value_type(signature.return_type)

    def spread(self, position: int, kind: _VectorType) -> Any:
        """An argument as a vector. A number fills every lane."""
        value, given = self.values[position], self.signature.args[position]
        if isinstance(given, _VectorType):
            return value
        number = self.context.cast(self.builder, value, given, kind.dtype)
        unset = self.context.get_value_type(kind)(ir.Undefined)
        return self.shuffle(self.builder.insert_element(unset, number, _INT32(0)), [0] * kind.lanes)

    def shuffle(self, vector: Any, lanes: list[int]) -> Any:
        order = ir.VectorType(_INT32, len(lanes))(lanes)
        return self.builder.shuffle_vector(vector, vector, order)

    def mask(self, count: Any, kind: Any) -> Any:
        numbers = ir.VectorType(_INT32, kind.count)(list(range(kind.count)))
        return self.builder.icmp_signed(
            "<", numbers, self.spread(1, _VectorType(types.int32, kind.count))
        )

    def llvm(self, name: str, result: Any, *values: Any) -> Any:
        kind = ir.FunctionType(result, [value.type for value in values])
        function = cgutils.get_or_insert_function(self.builder.module, kind, f"llvm.{name}")
        return self.builder.call(function, values)


def _mangled(kind: Any) -> str:
    return f"v{kind.count}{kind.element.intrinsic_name}"


def _primitive(result: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """`result` maps the arguments' types to the result's, and names the parameters."""

    def define(write: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(result, assigned=())
        def typed(context: Any, *kinds: Any) -> Any:
            return result(context, *kinds)(*kinds), lambda *call: write(_Call(*call), *call[-1])

        typed.__name__ = write.__name__
        defined: Callable[..., Any] = extending.intrinsic(prefer_literal=True)(typed)
        return defined

    return define


@_primitive(lambda _, x, index: types.CPointer(x.dtype))
def address(call: _Call, x: Any, index: Any) -> Pointer:
    """Of a value in a contiguous array, or so many values on from a pointer."""
    kind = call.signature.args[0]
    if isinstance(kind, types.Array):
        x = call.context.make_array(kind)(call.context, call.builder, x).data
    return call.builder.gep(x, [index])


@_primitive(lambda _, source, index, lanes: _VectorType(source.dtype, lanes.literal_value))
def load(call: _Call, source: Any, index: Any, _: Any) -> Vector:
    place = call.builder.bitcast(call.builder.gep(source, [index]), call.result.as_pointer())
    return call.builder.load(place, align=1)


@_primitive(lambda _, target, index, vector: types.none)
def store(call: _Call, target: Any, index: Any, vector: Any) -> None:
    place = call.builder.bitcast(call.builder.gep(target, [index]), vector.type.as_pointer())
    call.builder.store(vector, place, align=1)


@_primitive(lambda _, source, count, lanes: _VectorType(source.dtype, lanes.literal_value))
def load_part(call: _Call, source: Any, count: Any, _: Any) -> Vector:
    """Only the first `count` values are read. The other lanes are 0."""
    name, mask = f"masked.load.{_mangled(call.result)}.p0", call.mask(count, call.result)
    return call.llvm(name, call.result, source, _INT32(1), mask, call.result(None))


@_primitive(lambda _, target, count, vector: types.none)
def store_part(call: _Call, target: Any, count: Any, vector: Any) -> None:
    name, mask = f"masked.store.{_mangled(vector.type)}.p0", call.mask(count, vector.type)
    call.llvm(name, ir.VoidType(), vector, target, _INT32(1), mask)


@_primitive(lambda _, like, lanes: _VectorType(like.dtype, lanes.literal_value))
def zeros(call: _Call, *_: Any) -> Vector:
    """Of the type that a pointer points to."""
    return call.result(None)


@_primitive(lambda _, source, index: types.none)
def prefetch(call: _Call, source: Any, index: Any) -> None:
    """Any address is harmless."""
    place = call.builder.bitcast(call.builder.gep(source, [index]), cgutils.voidptr_t)
    call.llvm("prefetch.p0", ir.VoidType(), place, *map(_INT32, (0, 3, 1)))


@_primitive(lambda _, number, lanes: _VectorType(number, lanes.literal_value))
def filled(call: _Call, *_: Any) -> Vector:
    return call.spread(0, call.signature.return_type)


@_primitive(lambda _, vector: _VectorType(types.float64, vector.lanes))
def widened(call: _Call, vector: Any) -> Vector:
    return vector if vector.type == call.result else call.builder.fpext(vector, call.result)


@_primitive(lambda _, a, b, c: a)
def multiply_add(call: _Call, *vectors: Any) -> Vector:
    """a * b + c, fused where the processor can."""
    return call.llvm(f"fmuladd.{_mangled(call.result)}", call.result, *vectors)


@_primitive(lambda _, vector: vector)
def through_fp16(call: _Call, vector: Any) -> Vector:
    """Only where `CONVERTS_FP16`."""
    narrow = call.builder.fptrunc(vector, ir.VectorType(ir.HalfType(), vector.type.count))
    return call.builder.fpext(narrow, vector.type)


@_primitive(lambda _, vector: _VectorType(vector.dtype, vector.lanes // 2))
def even_lanes(call: _Call, vector: Any) -> Vector:
    return call.shuffle(vector, [*range(0, vector.type.count, 2)])


@_primitive(lambda _: types.int64)
def ticks(call: _Call) -> Any:
    """The processor's cycle counter, or 0 where it has none."""
    return call.llvm("readcyclecounter", call.result)


def _lanewise(combine: Callable[[Any, Any, Any], Any]) -> Callable[..., Any]:
    @_primitive(lambda _, a, b: a if isinstance(a, _VectorType) else b)
    def lanewise(call: _Call, *_: Any) -> Vector:
        kind = call.signature.return_type
        return combine(call.builder, call.spread(0, kind), call.spread(1, kind))

    return lanewise


def _across(combine: Callable[[Any, Any, Any], Any]) -> Callable[..., Any]:
    @_primitive(lambda _, vector: vector.dtype)
    def across(call: _Call, vector: Any) -> Any:
        while half := vector.type.count // 2:
            parts = (call.shuffle(vector, [*range(at, at + half)]) for at in (0, half))
            vector = combine(call.builder, *parts)
        return call.builder.extract_element(vector, _INT32(0))

    return across


def _lesser(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _greater(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


# Where either side is NaN, these two give the second.
lesser, greater = _lanewise(_lesser), _lanewise(_greater)
lane_sum, lane_min, lane_max = map(_across, (ir.IRBuilder.fadd, _lesser, _greater))


def _overload(instruction: Callable[..., Any], *operators: Callable[..., Any]) -> None:
    primitive = _lanewise(instruction)

    def for_vectors(a: Any, b: Any) -> Callable[..., Any] | None:
        either = isinstance(a, _VectorType) or isinstance(b, _VectorType)
        return (lambda a, b: primitive(a, b)) if either else None

    for each in operators:
        extending.overload(each, strict=False)(for_vectors)


_overload(ir.IRBuilder.fadd, operator.add, operator.iadd)
_overload(ir.IRBuilder.fsub, operator.sub)
_overload(ir.IRBuilder.fmul, operator.mul)
_overload(ir.IRBuilder.fdiv, operator.truediv)
