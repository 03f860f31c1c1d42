"""What the strip machine can do with its registers. Only what a run uses is ever compiled."""

from collections.abc import Callable
from enum import IntEnum, auto

import numpy as np

from tensortap.ops.jit import scalars
from tensortap.ops.jit.compiled import Addressed
from tensortap.ops.jit.errors import compare_strip
from tensortap.ops.jit.scan import finish, scan_strip
from tensortap.ops.jit.vectors import (
    CONVERTS_FP16,
    PAIR,
    Pointer,
    filled,
    greater,
    lesser,
    load,
    store,
    through_fp16,
)


class Opcode(IntEnum):
    FETCH = auto()
    STORE = auto()
    SCAN = auto()
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    CLIP_LOW = auto()
    CLIP_HIGH = auto()
    SQRT = auto()
    ERF = auto()
    SIGMOID = auto()
    TO_FP16 = auto()
    TO_BF16 = auto()
    TO_TF32 = auto()
    TO_INTEGER = auto()
    COMPARE = auto()


FUNCTIONS: dict[Opcode, Addressed] = {}

_STRIP, _SUMS = "CPointer(float32)", "CPointer(float64)"
# A register whose strip is one value throughout holds one vector of it, and has the mask 0. Only
# arithmetic can meet such a first operand, since only it broadcasts.
_POINTWISE = f"{_STRIP}, {_STRIP}, {_STRIP}, int64, int64, int64"


def _runs(opcode: Opcode, parameters: str = _POINTWISE) -> Callable[[Callable[..., None]], None]:
    return lambda function: FUNCTIONS.update({opcode: Addressed(parameters, function)})


@_runs(Opcode.SCAN, f"{_STRIP}, {_STRIP}, {_STRIP}, {_SUMS}, int64, int64, int64")
def _scan(
    x: Pointer, rises: Pointer, upcoming: Pointer, sums: Pointer, count: int, start: int, size: int
) -> None:
    scan_strip(x, count, start == 0, True, rises, sums, upcoming)
    if start + count == size:
        finish(sums, size)


@_runs(Opcode.COMPARE, f"{_STRIP}, {_STRIP}, {_SUMS}, int64")
def _compare(reference: Pointer, other: Pointer, sums: Pointer, count: int) -> None:
    compare_strip(reference, other, count, sums)


@_runs(Opcode.ADD)
def _add(x: Pointer, y: Pointer, out: Pointer, count: int, x_mask: int, y_mask: int) -> None:
    for i in range(0, count, PAIR):
        store(out, i, load(x, i & x_mask, PAIR) + load(y, i & y_mask, PAIR))


@_runs(Opcode.SUBTRACT)
def _subtract(x: Pointer, y: Pointer, out: Pointer, count: int, x_mask: int, y_mask: int) -> None:
    for i in range(0, count, PAIR):
        store(out, i, load(x, i & x_mask, PAIR) - load(y, i & y_mask, PAIR))


@_runs(Opcode.MULTIPLY)
def _multiply(x: Pointer, y: Pointer, out: Pointer, count: int, x_mask: int, y_mask: int) -> None:
    for i in range(0, count, PAIR):
        store(out, i, load(x, i & x_mask, PAIR) * load(y, i & y_mask, PAIR))


@_runs(Opcode.DIVIDE)
def _divide(x: Pointer, y: Pointer, out: Pointer, count: int, x_mask: int, y_mask: int) -> None:
    for i in range(0, count, PAIR):
        store(out, i, load(x, i & x_mask, PAIR) / load(y, i & y_mask, PAIR))


@_runs(Opcode.CLIP_LOW)
def _clip_low(x: Pointer, y: Pointer, out: Pointer, count: int, _: int, __: int) -> None:
    bound, is_nan = filled(y[0], PAIR), np.isnan(y[0])
    for i in range(0, count, PAIR):
        store(out, i, bound if is_nan else greater(bound, load(x, i, PAIR)))


@_runs(Opcode.CLIP_HIGH)
def _clip_high(x: Pointer, y: Pointer, out: Pointer, count: int, _: int, __: int) -> None:
    bound, is_nan = filled(y[0], PAIR), np.isnan(y[0])
    for i in range(0, count, PAIR):
        store(out, i, bound if is_nan else lesser(bound, load(x, i, PAIR)))


@_runs(Opcode.SQRT)
def _sqrt(x: Pointer, y: Pointer, out: Pointer, count: int, _: int, __: int) -> None:
    for i in range(count):
        out[i] = np.sqrt(x[i])


@_runs(Opcode.ERF)
def _erf(x: Pointer, y: Pointer, out: Pointer, count: int, _: int, __: int) -> None:
    for i in range(count):
        out[i] = scalars.erf(x[i])


@_runs(Opcode.SIGMOID)
def _sigmoid(x: Pointer, y: Pointer, out: Pointer, count: int, _: int, __: int) -> None:
    for i in range(count):
        out[i] = scalars.sigmoid(x[i])


@_runs(Opcode.TO_FP16)
def _to_fp16(x: Pointer, y: Pointer, out: Pointer, count: int, _: int, __: int) -> None:
    overflow = y[0]
    if CONVERTS_FP16:
        for i in range(0, count, PAIR):
            store(out, i, through_fp16(lesser(overflow, greater(-overflow, load(x, i, PAIR)))))
    else:
        for i in range(count):
            out[i] = scalars.to_fp16(x[i], overflow)


@_runs(Opcode.TO_BF16)
def _to_bf16(x: Pointer, y: Pointer, out: Pointer, count: int, _: int, __: int) -> None:
    overflow = y[0]
    for i in range(count):
        out[i] = scalars.to_bf16(x[i], overflow)


@_runs(Opcode.TO_TF32)
def _to_tf32(x: Pointer, y: Pointer, out: Pointer, count: int, _: int, __: int) -> None:
    for i in range(count):
        out[i] = scalars.to_tf32(x[i])


@_runs(Opcode.TO_INTEGER)
def _to_integer(x: Pointer, y: Pointer, out: Pointer, count: int, _: int, __: int) -> None:
    for i in range(count):
        out[i] = np.rint(x[i])
