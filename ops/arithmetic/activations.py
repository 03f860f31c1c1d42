"""Activations that a device rounds step by step. These are traced, as pointwise kernels are."""

from typing import cast

import numpy as np

from tensortap.ops.arithmetic.device import Device, on_device
from tensortap.ops.buffers import copy
from tensortap.ops.formats.floats import FP16
from tensortap.ops.pointwise.formulas import Term, combined
from tensortap.ops.pointwise.instructions import Opcode
from tensortap.ops.tensors import Array

_SIXTH = np.float32(np.float16(1 / 6))


@on_device("HardSwish")
def hard_swish(device: Device, x: Array) -> Array | None:
    match device.arithmetic.hard_swish:
        case "scale first":
            return cast("Array", _half(x * _SIXTH) * _half(x + 3).clip(0, 6))
        case "scale last":
            return _half(x * _half(x + 3).clip(0, 6)) * _SIXTH
        case "fused gate":
            return cast("Array", x * _half(x * _SIXTH + 0.5).clip(0, 1))
    return None


def _half(x: Array) -> Array:
    if isinstance(x, Term):
        return cast("Array", combined(Opcode.TO_FP16, x, np.inf))
    return FP16.round_in_place(copy(x))
