"""The table of the domain `tensortap.vision`. See docs/vision.md."""

import math
from functools import partial
from typing import get_args

import numpy as np

from tensortap.ops.kernels.registry import op
from tensortap.ops.kernels.rules import along_axis
from tensortap.ops.tensors import DType
from tensortap.ops.vision import geometry, pixels
from tensortap.ops.vision.schema import UINT8, VisionOp

DOMAIN = "tensortap.vision"


def _wrapping(ufunc: np.ufunc) -> VisionOp:
    return VisionOp(partial(pixels.in_own_type, ufunc), ufunc.nin)


def _bitwise(ufunc: np.ufunc) -> VisionOp:
    return VisionOp(partial(pixels.in_own_type, ufunc), 2, dtypes=(UINT8,))


def _saturating(ufunc: np.ufunc) -> VisionOp:
    return VisionOp(partial(pixels.of_reals, ufunc), ufunc.nin)


def _joining(axis: geometry.Axis, *ranks: int) -> VisionOp:
    shape, blocks = partial(geometry.join_shape, axis), partial(geometry.join_blocks, axis)
    return VisionOp(partial(geometry.join, axis), None, shape, blocks, ranks=ranks)


def _wider(a: DType, b: DType, **_: object) -> DType:
    return np.result_type(a, b)


def _wider_with_scale(a: DType, b: DType, *, scale: float | None = None) -> DType:
    if a != b and scale is None:
        raise ValueError("its inputs must have one type, unless the attribute scale is given")
    return _wider(a, b)


def _clipped(x: DType, *, min: float = -math.inf, max: float = math.inf) -> DType:
    if min > max:
        raise ValueError(f"min ({min:g}) is above max ({max:g})")
    return x


def _converted(x: DType, *, dtype: str) -> DType:
    if x == pixels.named_type(dtype):
        raise ValueError(f"its input is already {x}")
    return pixels.named_type(dtype)


VISION_OPS = {
    "Abs": _wrapping(np.abs),
    "AbsDiff": VisionOp(pixels.absolute_difference, 2),
    "Add": _wrapping(np.add),
    "AddWeighted": VisionOp(pixels.add_weighted, 2),
    "BitwiseAnd": _bitwise(np.bitwise_and),
    "BitwiseOr": _bitwise(np.bitwise_or),
    "BitwiseXor": _bitwise(np.bitwise_xor),
    "Clip": VisionOp(pixels.clip, dtype=_clipped),
    "Compare": VisionOp(pixels.compare, 2),
    "ConvertTo": VisionOp(
        pixels.convert_to,
        dtype=_converted,
        dtypes=tuple(map(pixels.named_type, get_args(pixels.TypeName))),
    ),
    "Divide": VisionOp(pixels.divide, 2, dtype=_wider),
    "Exp": _saturating(np.exp),
    "Hstack": _joining("width", 2, 3, 4),
    "Log": _saturating(np.log),
    "Max": _wrapping(np.maximum),
    "Merge": _joining("channel", 3, 4),
    "Min": _wrapping(np.minimum),
    "Multiply": VisionOp(pixels.multiply, 2, dtype=_wider_with_scale),
    "Pow": _saturating(np.power),
    "Reduce": VisionOp(
        geometry.reduce, 1, geometry.reduce_shape, geometry.reduce_blocks, ranks=(2, 3, 4)
    ),
    "Rescale": VisionOp(pixels.rescale),
    "Rotate": VisionOp(
        geometry.rotate, 1, geometry.rotate_shape, geometry.rotate_blocks, ranks=(2, 3)
    ),
    "ScaleAdd": VisionOp(pixels.scale_add, 2),
    "Sort": VisionOp(geometry.sort, blocks=along_axis, ranks=(2,)),
    "SortIdx": VisionOp(
        geometry.sort_indices,
        blocks=along_axis,
        dtype=lambda x, **_: np.dtype(np.int32),
        ranks=(2,),
    ),
    "Split": VisionOp(geometry.split, 1, geometry.split_shape, along_axis, ranks=(3, 4)),
    "Sqr": _saturating(np.square),
    "Sqrt": _saturating(np.sqrt),
    "Subtract": _wrapping(np.subtract),
    "ThresholdBinary": VisionOp(pixels.threshold_binary),
    "Tile": VisionOp(geometry.tile, 1, geometry.tile_shape, geometry.tile_blocks),
    "Transpose": VisionOp(
        geometry.transpose, 1, geometry.transpose_shape, geometry.transpose_blocks
    ),
    "Vstack": _joining("height", 2, 3, 4),
}

for _name, _op in VISION_OPS.items():
    op(_name, domain=DOMAIN, blocks=_op.blocks, types=_op.types)(_op.kernel)
