"""Low-precision number formats, emulated by rounding float32 values in place."""

from collections.abc import Callable
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from tensortap.ops.compiled import compiled
from tensortap.ops.tensors import BFLOAT16, FLOAT16, Array, DType

_FP16_MAX = np.float32(np.finfo(np.float16).max)
_BF16_MAX = np.float32(ml_dtypes.finfo(BFLOAT16).max)


@dataclass(frozen=True, slots=True, eq=False)
class Format:
    name: str
    dtype: DType
    largest: float
    _loop: Callable[[Array, np.float32], None]

    def round_in_place(self, x: Array, saturate: bool) -> None:
        """Round a contiguous float32 array to nearest even. NaN stays NaN."""
        self._loop(x.reshape(-1), np.float32(self.largest if saturate else np.inf))

    def __reduce__(self) -> str:
        return self.name.upper()  # by reference, or a worker would compile its own copy of the loop


@compiled
def _round_to_fp16(values: Array, overflow: np.float32) -> None:
    # Adding 2**13 times a value's own power of two pushes out the 13 bits that fp16 lacks, and the
    # adder rounds them to nearest even. Holding that power at 2**-14 gives the subnormals.
    for i in range(values.size):
        size = np.abs(values[i])
        exponent = np.int32(np.float32(size).view(np.int32) & 0x7F800000)
        exponent = min(max(exponent, np.int32(113 << 23)), np.int32(143 << 23))
        pusher = np.int32(exponent + (13 << 23)).view(np.float32)
        size = (size + pusher) - pusher
        values[i] = np.copysign(overflow if size > _FP16_MAX else size, values[i])


@compiled
def _round_to_bf16(values: Array, overflow: np.float32) -> None:
    for i in range(values.size):
        value = values[i]
        bits = np.float32(value).view(np.uint32)
        rounded = np.uint32((bits + 0x7FFF + ((bits >> 16) & 1)) & 0xFFFF0000).view(np.float32)
        if np.abs(rounded) > _BF16_MAX:
            rounded = np.copysign(overflow, value)
        values[i] = value if np.isnan(value) else rounded


FP16 = Format("fp16", FLOAT16, float(_FP16_MAX), _round_to_fp16)
BF16 = Format("bf16", BFLOAT16, float(_BF16_MAX), _round_to_bf16)
FORMATS = (FP16, BF16)
