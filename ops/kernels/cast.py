"""Conversions between number types."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from tensortap.ops.blocks import Block
from tensortap.ops.buffers import contiguous
from tensortap.ops.kernels.registry import op
from tensortap.ops.kernels.rules import Needs, elementwise
from tensortap.ops.tensors import Array, DType, TensorType, compute_dtype

_SATURATING = frozenset(
    helper.tensor_dtype_to_np_dtype(getattr(TensorProto, f"FLOAT8{name}"))
    for name in ("E4M3FN", "E4M3FNUZ", "E5M2", "E5M2FNUZ")
)
_EXPONENT_ONLY = helper.tensor_dtype_to_np_dtype(TensorProto.FLOAT8E8M0)


def is_narrow(dtype: DType) -> bool:
    """True of float8 and the formats below a byte, which NumPy knows only through ml_dtypes."""
    return dtype.itemsize == 1 and dtype.kind not in "biu"


def convert(x: Array, dtype: DType, saturate: int = 1, round_mode: str = "up") -> Array:
    if is_narrow(x.dtype):
        x = x.astype(np.float32)  # holds them all, and not every pair has a conversion of its own
    if dtype == _EXPONENT_ONLY:
        return numpy_helper.to_float8e8m0(x, bool(saturate), round_mode)
    if saturate and dtype in _SATURATING:
        return np.asarray(numpy_helper.saturate_cast(x, dtype))
    return contiguous(x, dtype)


@op("Cast", since=6, blocks=elementwise, when=lambda given: given["to"] != TensorProto.STRING)
def cast(x: Array, *, to: int, saturate: int = 1, round_mode: str = "up") -> Array:
    return convert(x, helper.tensor_dtype_to_np_dtype(to), saturate, round_mode)


def _cast_like_blocks(block: Block, x: TensorType, like: TensorType, **_: object) -> Needs:
    return block, np.empty(0, compute_dtype(like.dtype))


@op("CastLike", blocks=_cast_like_blocks)
def cast_like(x: Array, like: Array, *, saturate: int = 1, round_mode: str = "up") -> Array:
    return convert(x, like.dtype, saturate, round_mode)
