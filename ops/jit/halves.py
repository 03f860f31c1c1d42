"""Vectors of fp16 values, with a fused multiply-add that gives the same bits on any processor.

One with fp16 arithmetic holds them as they are. Any other holds them as float64, where a product
plus a term is exact whenever that could change how it rounds.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from tensortap.ops.jit.intrinsics import Call, VectorType, primitive
from tensortap.ops.jit.vectors import COMPUTES_FP16, LANES, Vector

HALF_STORAGE = np.dtype(np.uint16 if COMPUTES_FP16 else np.float64)
HALF_LANES = 4 * LANES if COMPUTES_FP16 else LANES
_STORED = types.uint16 if COMPUTES_FP16 else types.float64


def _of(element: Any, vector: Any) -> Any:
    return ir.VectorType(element, vector.type.count)


def _rounded(builder: Any, x: Any) -> Any:
    """As `scalars.to_fp16`: adding a multiple of its own power of two pushes out the extra bits."""
    integers = _of(ir.IntType(64), x)
    power = builder.and_(builder.bitcast(x, integers), integers([0x7FF << 52] * integers.count))
    power = builder.bitcast(power, x.type)

    def number(value: float) -> Any:
        return x.type([value] * x.type.count)

    for order, bound in ((">", number(2.0**-14)), ("<", number(2.0**16))):
        power = builder.select(builder.fcmp_ordered(order, power, bound), power, bound)
    pusher = builder.fmul(power, number(1.5 * 2.0**42))
    x = builder.fsub(builder.fadd(x, pusher), pusher)
    return builder.fmul(builder.fmul(x, number(2.0**1008)), number(2.0**-1008))  # 2**16 overflows


@primitive(lambda _, vector: VectorType(_STORED, vector.lanes))
def to_halves(call: Call, vector: Any) -> Vector:
    """From float32."""
    if COMPUTES_FP16:
        halves = call.builder.fptrunc(vector, _of(ir.HalfType(), vector))
        return call.builder.bitcast(halves, call.result)
    return _rounded(call.builder, call.builder.fpext(vector, call.result))


@primitive(lambda _, vector: VectorType(types.float32, vector.lanes))
def from_halves(call: Call, vector: Any) -> Vector:
    """Every zero is positive, as it is after `_rounded`."""
    if not COMPUTES_FP16:
        return call.builder.fptrunc(vector, call.result)
    halves = call.builder.bitcast(vector, _of(ir.HalfType(), vector))
    return call.builder.fadd(call.builder.fpext(halves, call.result), call.result(None))


@primitive(lambda _, total, factor, vector: total)
def add_product(call: Call, total: Any, _: Any, vector: Any) -> Vector:
    """total + factor * vector, rounded once. The factor is one value, in its storage type."""
    builder, factor = call.builder, call.spread(1, call.signature.return_type)
    if not COMPUTES_FP16:
        return _rounded(builder, builder.fadd(builder.fmul(factor, vector), total))
    kind = _of(ir.HalfType(), total)
    operands = (builder.bitcast(x, kind) for x in (factor, vector, total))
    return builder.bitcast(call.llvm(f"fma.v{kind.count}f16", kind, *operands), call.result)
