"""Vectors of fp16 values, with a fused multiply-add that gives the same bits on any processor.

One with fp16 arithmetic holds them as they are, and any other as float32. A sum that is rounded to
float32 and then to fp16 can be wrong only if the first rounding ends halfway between two fp16
values. That is rare, and is done again in float64, which is exact whenever that could matter.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from tensortap.ops.jit.intrinsics import Call, VectorType, mangled, primitive
from tensortap.ops.jit.vectors import COMPUTES_FP16, CONVERTS_FP16, LANES, Vector

HALF_STORAGE = np.dtype(np.uint16 if COMPUTES_FP16 else np.float32)
HALF_LANES = 4 * LANES if COMPUTES_FP16 else 2 * LANES
_STORED = types.uint16 if COMPUTES_FP16 else types.float32
_BELOW_HALFWAY = 0xFFF  # the bits of a float32 that are clear in every such value


def _of(element: Any, vector: Any) -> Any:
    return ir.VectorType(element, vector.type.count)


def _rounded(builder: Any, x: Any) -> Any:
    """From float64 to float32. Adding a multiple of its power of two pushes out the extra bits."""
    integers = _of(ir.IntType(64), x)
    power = builder.and_(builder.bitcast(x, integers), integers([0x7FF << 52] * integers.count))
    power = builder.bitcast(power, x.type)

    def number(value: float) -> Any:
        return x.type([value] * x.type.count)

    for order, bound in ((">", number(2.0**-14)), ("<", number(2.0**16))):
        power = builder.select(builder.fcmp_ordered(order, power, bound), power, bound)
    pusher = builder.fmul(power, number(1.5 * 2.0**42))
    x = builder.fsub(builder.fadd(x, pusher), pusher)
    x = builder.fmul(builder.fmul(x, number(2.0**1008)), number(2.0**-1008))  # 2**16 overflows
    return builder.fptrunc(x, _of(ir.FloatType(), x))


def _wide(builder: Any, x: Any) -> Any:
    return builder.fpext(x, _of(ir.DoubleType(), x))


@primitive(lambda _, vector: VectorType(_STORED, vector.lanes))
def to_halves(call: Call, vector: Any) -> Vector:
    """From float32."""
    if not CONVERTS_FP16:
        return _rounded(call.builder, _wide(call.builder, vector))
    halves = call.builder.fptrunc(vector, _of(ir.HalfType(), vector))
    return (call.builder.bitcast if COMPUTES_FP16 else call.builder.fpext)(halves, call.result)


@primitive(lambda _, vector: VectorType(types.float32, vector.lanes))
def from_halves(call: Call, vector: Any) -> Vector:
    """Every zero is positive, as it is after `_rounded`."""
    if COMPUTES_FP16:
        halves = call.builder.bitcast(vector, _of(ir.HalfType(), vector))
        vector = call.builder.fpext(halves, call.result)
    return call.builder.fadd(vector, call.result(None))


@primitive(lambda _, total, factor, vector: total)
def add_product(call: Call, total: Any, _: Any, vector: Any) -> Vector:
    """total + factor * vector, rounded once. The factor is one value, in its storage type."""
    builder, halves = call.builder, _of(ir.HalfType(), total)
    operands = call.spread(1, call.signature.return_type), vector, total
    if COMPUTES_FP16:
        given = (builder.bitcast(x, halves) for x in operands)
        return builder.bitcast(call.llvm(f"fma.v{halves.count}f16", halves, *given), call.result)

    def exactly() -> Any:
        a, b, c = (_wide(builder, x) for x in operands)
        return _rounded(builder, builder.fadd(builder.fmul(a, b), c))

    if not CONVERTS_FP16:
        return exactly()
    once = call.llvm(f"fmuladd.{mangled(call.result)}", call.result, *operands)
    twice = builder.fpext(builder.fptrunc(once, halves), call.result)
    result = cgutils.alloca_once_value(builder, twice)
    with builder.if_then(_may_be_halfway(builder, once, twice), likely=False):
        builder.store(exactly(), result)
    return builder.load(result)


def _may_be_halfway(builder: Any, x: Any, rounded: Any) -> Any:
    """In any lane."""
    integers, lanes = _of(ir.IntType(32), x), ir.IntType(x.type.count)
    low = builder.and_(builder.bitcast(x, integers), integers([_BELOW_HALFWAY] * integers.count))
    is_short = builder.icmp_unsigned("==", low, integers(None))
    found = builder.and_(is_short, builder.fcmp_ordered("!=", x, rounded))
    return builder.icmp_unsigned("!=", builder.bitcast(found, lanes), lanes(0))
