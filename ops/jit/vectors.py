"""Vector registers and pointers for compiled loops.

Numba vectorises simple loops itself, but cannot hold a tile of sums in registers. These are LLVM's
own vectors, which it lowers for any processor. They take `+ - * /`, with a number on either side.
Nothing here checks bounds, and a pointer does not keep its array alive.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils, codegen, config

from tensortap.ops.jit.intrinsics import INT32, Call, VectorType, mangled, primitive

Vector: TypeAlias = Any
Pointer: TypeAlias = Any

# What Numba compiles for, and keeps a cache for.
_CHOSEN: str | None = config.CPU_FEATURES  # type: ignore[attr-defined]
_FEATURES = set((codegen.get_host_cpu_features() if _CHOSEN is None else _CHOSEN).split(","))
CONVERTS_FP16 = not _FEATURES.isdisjoint({"+f16c", "+fp-armv8"})
COMPUTES_FP16 = not _FEATURES.isdisjoint({"+avx512fp16", "+fullfp16"})

# In float32 values.
LANES = 16 if "+avx512f" in _FEATURES else 8
PAIR = 2 * LANES
CACHE_LINE = 16


@primitive(lambda _, x, index: types.CPointer(x.dtype))
def address(call: Call, x: Any, index: Any) -> Pointer:
    """Of a value in a contiguous array, or so many values on from a pointer."""
    kind = call.signature.args[0]
    if isinstance(kind, types.Array):
        x = call.context.make_array(kind)(call.context, call.builder, x).data
    return call.builder.gep(x, [index])


@primitive(lambda _, number, like: types.CPointer(like.dtype))
def pointer(call: Call, number: Any, _: Any) -> Pointer:
    """To what lies at a numeric address, with the type of the values of `like`."""
    return call.builder.inttoptr(number, call.result)


@primitive(lambda _, source, index, lanes: VectorType(source.dtype, lanes.literal_value))
def load(call: Call, source: Any, index: Any, _: Any) -> Vector:
    place = call.builder.bitcast(call.builder.gep(source, [index]), call.result.as_pointer())
    return call.builder.load(place, align=1)


@primitive(lambda _, target, index, vector: types.none)
def store(call: Call, target: Any, index: Any, vector: Any) -> None:
    place = call.builder.bitcast(call.builder.gep(target, [index]), vector.type.as_pointer())
    call.builder.store(vector, place, align=1)


@primitive(lambda _, source, count, lanes: VectorType(source.dtype, lanes.literal_value))
def load_part(call: Call, source: Any, count: Any, _: Any) -> Vector:
    """Only the first `count` values are read. The other lanes are 0."""
    name, mask = f"masked.load.{mangled(call.result)}.p0", call.mask(1, call.result)
    return call.llvm(name, call.result, source, INT32(1), mask, call.result(None))


@primitive(lambda _, target, count, vector: types.none)
def store_part(call: Call, target: Any, count: Any, vector: Any) -> None:
    name, mask = f"masked.store.{mangled(vector.type)}.p0", call.mask(1, vector.type)
    call.llvm(name, ir.VoidType(), vector, target, INT32(1), mask)


@primitive(lambda _, like, lanes: VectorType(like.dtype, lanes.literal_value))
def zeros(call: Call, *_: Any) -> Vector:
    """Of the type that a pointer points to."""
    return call.result(None)


@primitive(lambda _, source, index: types.none)
def prefetch(call: Call, source: Any, index: Any) -> None:
    """Any address is harmless."""
    place = call.builder.bitcast(call.builder.gep(source, [index]), cgutils.voidptr_t)
    call.llvm("prefetch.p0", ir.VoidType(), place, *map(INT32, (0, 3, 1)))


@primitive(lambda _, number, lanes: VectorType(number, lanes.literal_value))
def filled(call: Call, *_: Any) -> Vector:
    return call.spread(0, call.signature.return_type)


@primitive(lambda _, vector: VectorType(types.float64, vector.lanes))
def widened(call: Call, vector: Any) -> Vector:
    return vector if vector.type == call.result else call.builder.fpext(vector, call.result)


@primitive(lambda _, a, b, c: a)
def multiply_add(call: Call, *vectors: Any) -> Vector:
    """a * b + c, fused where the processor can."""
    return call.llvm(f"fmuladd.{mangled(call.result)}", call.result, *vectors)


@primitive(lambda _, vector: vector)
def through_fp16(call: Call, vector: Any) -> Vector:
    """Only where `CONVERTS_FP16`."""
    narrow = call.builder.fptrunc(vector, ir.VectorType(ir.HalfType(), vector.type.count))
    return call.builder.fpext(narrow, vector.type)


@primitive(lambda _, vector: VectorType(vector.dtype, vector.lanes // 2))
def even_lanes(call: Call, vector: Any) -> Vector:
    return call.shuffle(vector, [*range(0, vector.type.count, 2)])


@primitive(lambda _, vector: vector)
def magnitude(call: Call, vector: Any) -> Vector:
    return call.llvm(f"fabs.{mangled(call.result)}", call.result, vector)


@primitive(lambda _, a, b: a)
def only_second_zero(call: Call, a: Any, b: Any) -> Vector:
    """1 in those lanes, and 0 in the others."""
    builder, zero = call.builder, a.type(None)
    flags = builder.and_(builder.fcmp_ordered("!=", a, zero), builder.fcmp_ordered("==", b, zero))
    return builder.select(flags, a.type([1.0] * a.type.count), zero)


@primitive(lambda _, number, arguments: types.none)
def call_at(call: Call, number: Any, arguments: Any) -> None:
    """The C function at an address, whose parameters must have the types in the tuple."""
    values = cgutils.unpack_tuple(call.builder, arguments)
    kind = ir.FunctionType(ir.VoidType(), [value.type for value in values])
    call.builder.call(call.builder.inttoptr(number, kind.as_pointer()), values)


@primitive(lambda _: types.int64)
def ticks(call: Call) -> Any:
    """The processor's cycle counter, or 0 where it has none."""
    return call.llvm("readcyclecounter", call.result)


def _lanewise(combine: Callable[[Any, Any, Any], Any]) -> Callable[..., Any]:
    @primitive(lambda _, a, b: a if isinstance(a, VectorType) else b)
    def lanewise(call: Call, *_: Any) -> Vector:
        kind = call.signature.return_type
        return combine(call.builder, call.spread(0, kind), call.spread(1, kind))

    return lanewise


def _across(combine: Callable[[Any, Any, Any], Any]) -> Callable[..., Any]:
    @primitive(lambda _, vector: vector.dtype)
    def across(call: Call, vector: Any) -> Any:
        while half := vector.type.count // 2:
            parts = (call.shuffle(vector, [*range(at, at + half)]) for at in (0, half))
            vector = combine(call.builder, *parts)
        return call.builder.extract_element(vector, INT32(0))

    return across


def _lesser(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _greater(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


# Where either side is NaN, these two give the second.
lesser, greater = _lanewise(_lesser), _lanewise(_greater)
lane_sum, lane_min, lane_max = map(_across, (ir.IRBuilder.fadd, _lesser, _greater))


def _overload(instruction: Callable[..., Any], *operators: Callable[..., Any]) -> None:
    lanewise = _lanewise(instruction)

    def for_vectors(a: Any, b: Any) -> Callable[..., Any] | None:
        either = isinstance(a, VectorType) or isinstance(b, VectorType)
        return (lambda a, b: lanewise(a, b)) if either else None

    for each in operators:
        extending.overload(each, strict=False)(for_vectors)


_overload(ir.IRBuilder.fadd, operator.add, operator.iadd)
_overload(ir.IRBuilder.fsub, operator.sub)
_overload(ir.IRBuilder.fmul, operator.mul)
_overload(ir.IRBuilder.fdiv, operator.truediv)
