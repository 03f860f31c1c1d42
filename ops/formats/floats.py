"""Floating-point formats."""

import functools
import math
from typing import NamedTuple

import ml_dtypes
import numpy as np

from tensortap.ops.blocks import Block
from tensortap.ops.jit.compiled import compiled
from tensortap.ops.jit.scalars import to_bf16, to_fp16, to_tf32
from tensortap.ops.tensors import BFLOAT16, FLOAT16, FLOAT32, Array, DType

_DTYPES = {"fp32": FLOAT32, "fp16": FLOAT16, "bf16": BFLOAT16, "tf32": FLOAT32}


class FloatFormat(NamedTuple):
    """With `saturate`, a value past the range becomes the largest one, and not infinity."""

    name: str
    saturate: bool = False

    @property
    def dtype(self) -> DType:
        return _DTYPES[self.name]

    @property
    def largest(self) -> float:
        return largest_of(self.dtype)

    @property
    def overflow(self) -> float:
        return self.largest if self.saturate else math.inf

    def round_in_place(self, x: Array, block: Block | None = None) -> Array:
        """Round a contiguous float32 array to nearest even. NaN stays NaN."""
        if self.name in _LOOPS:
            _LOOPS[self.name](x.reshape(-1), np.float32(self.overflow))
        return x


FP32, FP16, BF16, TF32 = map(FloatFormat, _DTYPES)
FLOAT_FORMATS = FP32, FP16, BF16  # those that a model or a flag can name


@functools.cache
def largest_of(dtype: DType) -> float:
    return float(ml_dtypes.finfo(dtype).max)


@compiled
def _round_to_fp16(values: Array, overflow: np.float32) -> None:
    for i in range(values.size):
        values[i] = to_fp16(values[i], overflow)


@compiled
def _round_to_bf16(values: Array, overflow: np.float32) -> None:
    for i in range(values.size):
        values[i] = to_bf16(values[i], overflow)


@compiled
def _round_to_tf32(values: Array, _: np.float32) -> None:
    for i in range(values.size):
        values[i] = to_tf32(values[i])


_LOOPS = {"fp16": _round_to_fp16, "bf16": _round_to_bf16, "tf32": _round_to_tf32}
