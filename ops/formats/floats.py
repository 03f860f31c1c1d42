"""Floating-point formats."""

import functools
import math
from typing import NamedTuple

import ml_dtypes
import numpy as np

from tensortap.ops.blocks import Block
from tensortap.ops.jit.compiled import compiled
from tensortap.ops.jit.scalars import to_bf16, to_fp16
from tensortap.ops.tensors import BFLOAT16, FLOAT16, FLOAT32, Array, DType

_DTYPES = {"fp32": FLOAT32, "fp16": FLOAT16, "bf16": BFLOAT16}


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


FP32, FP16, BF16 = FLOAT_FORMATS = tuple(map(FloatFormat, _DTYPES))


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


_LOOPS = {"fp16": _round_to_fp16, "bf16": _round_to_bf16}
