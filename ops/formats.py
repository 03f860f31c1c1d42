"""Low-precision number formats, emulated by rounding float32 values in place."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tensortap.ops.compiled import compiled
from tensortap.ops.formulas import Term, combined
from tensortap.ops.loops.scalars import BF16_MAX, FP16_MAX, to_bf16, to_fp16
from tensortap.ops.strips import Opcode
from tensortap.ops.tensors import BFLOAT16, FLOAT16, Array, DType


@dataclass(frozen=True, slots=True, eq=False)
class Format:
    name: str
    dtype: DType
    largest: float
    _loop: Callable[[Array, np.float32], None]
    _opcode: Opcode

    def round_in_place(self, x: Array, saturate: bool) -> None:
        """Round a contiguous float32 array to nearest even. NaN stays NaN."""
        self._loop(x.reshape(-1), np.float32(self.largest if saturate else np.inf))

    def round_term(self, x: Term, saturate: bool) -> Term:
        """A run has one kind of overflow, so what is already rounded stays as it is."""
        if x.formula.opcode == self._opcode:
            return x
        return combined(self._opcode, x, self.largest if saturate else np.inf)

    def __reduce__(self) -> str:
        return self.name.upper()  # by reference, or a worker would compile its own copy of the loop


@compiled
def _round_to_fp16(values: Array, overflow: np.float32) -> None:
    for i in range(values.size):
        values[i] = to_fp16(values[i], overflow)


@compiled
def _round_to_bf16(values: Array, overflow: np.float32) -> None:
    for i in range(values.size):
        values[i] = to_bf16(values[i], overflow)


FP16 = Format("fp16", FLOAT16, float(FP16_MAX), _round_to_fp16, Opcode.TO_FP16)
BF16 = Format("bf16", BFLOAT16, float(BF16_MAX), _round_to_bf16, Opcode.TO_BF16)
FORMATS = (FP16, BF16)
