"""Vision operators that move, join or reduce the pixels of HW, HWC and NHWC tensors.

Each has a kernel, a rule for its output's shape, and a block rule. Those that ONNX has under
another name borrow its kernel and its block rule.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from tensortap.ops.blocks import Block
from tensortap.ops.kernels.indexing import concat, concat_blocks
from tensortap.ops.kernels.rules import Needs
from tensortap.ops.kernels.tiles import copy_in_tiles
from tensortap.ops.kernels.transpose import transpose as permute
from tensortap.ops.kernels.transpose import transpose_blocks as permute_blocks
from tensortap.ops.tensors import Array, Shape, TensorType
from tensortap.ops.vision.pixels import real, saturated

Angle = Literal[90, 180, 270]
Side = Literal["height", "width"]
Axis = Literal[Side, "channel"]
Reduction = Literal["sum", "mean", "max", "min"]

_CHANNEL_COUNTS = (3, 4)


def position(axis: Axis, ndim: int) -> int:
    return ("height", "width", "channel").index(axis) + (ndim == 4)


def split(x: Array, *, output_count: int) -> tuple[Array, ...]:
    return tuple(np.split(x, output_count, -1))


def split_shape(x: Shape, *, output_count: int) -> Shape:
    if x[-1] not in _CHANNEL_COUNTS:
        raise ValueError(f"it takes 3 or 4 channels on the last axis, not {x[-1]}")
    if output_count != x[-1]:
        raise ValueError(f"it gives an output for each of {x[-1]} channels, not {output_count}")
    return (*x[:-1], 1)


def join(axis: Axis, *inputs: Array) -> Array:
    return concat(*inputs, axis=position(axis, inputs[0].ndim))


def join_shape(axis: Axis, *inputs: Shape) -> Shape:
    at = position(axis, len(inputs[0]))
    if len({(len(x), x[:at], x[at + 1 :]) for x in inputs}) > 1:
        raise ValueError(f"its inputs may differ only on the {axis} axis")
    total = sum(x[at] for x in inputs)
    if axis == "channel" and total not in _CHANNEL_COUNTS:
        raise ValueError(f"it takes 3 or 4 channels in all, not {total}")
    return (*inputs[0][:at], total, *inputs[0][at + 1 :])


def join_blocks(axis: Axis, block: Block, *inputs: TensorType) -> Needs | None:
    return concat_blocks(block, *inputs, axis=position(axis, inputs[0].ndim))


def tile(x: Array, spans: Array | None = None, *, repeats: Sequence[int]) -> Array:
    """`spans` comes from the block rule: the part to return of `x` repeated without end."""
    whole = Block.whole(tile_shape(x.shape, repeats=repeats)).spans
    for axis, span in reversed(list(enumerate(whole if spans is None else spans.tolist()))):
        if tuple(span) != (0, x.shape[axis]):
            x = x.take(np.arange(*span) % x.shape[axis], axis)
    return x


def tile_shape(x: Shape, *, repeats: Sequence[int]) -> Shape:
    if len(repeats) != len(x) or min(repeats) < 1:
        raise ValueError(f"repeats needs a count of at least 1 for each of the {len(x)} axes")
    return tuple(length * count for length, count in zip(x, repeats, strict=True))


def tile_blocks(block: Block, x: TensorType, **_: object) -> Needs:
    read, spans = [], []
    for (start, _stop), size, length in zip(block.spans, block.shape, x.shape, strict=True):
        first = start % length
        wraps = first + size > length
        read.append((0, length) if wraps else (first, first + size))
        spans.append((first, first + size) if wraps else (0, size))
    return Block(tuple(read), x.shape), np.array(spans)


def rotate(x: Array, *, angle: Angle = 90) -> Array:
    """Clockwise."""
    return copy_in_tiles(np.rot90(x, -angle // 90))


def rotate_shape(x: Shape, *, angle: Angle = 90) -> Shape:
    return x if angle == 180 else (x[1], x[0], *x[2:])


def rotate_blocks(block: Block, x: TensorType, *, angle: Angle = 90) -> Needs:
    for _ in range(angle // 90):  # turn the block back, a quarter at a time
        rows, (left, right), *channels = block.spans
        width = block.extent[1]
        block = Block(((width - right, width - left), rows, *channels), rotate_shape(block.extent))
    return (block,)


def transpose(x: Array, *, axes: Sequence[int] = ()) -> Array:
    return permute(x, perm=axes)


def transpose_shape(x: Shape, *, axes: Sequence[int] = ()) -> Shape:
    if axes and sorted(axes) != list(range(len(x))):
        raise ValueError(f"axes must name each of 0 to {len(x) - 1} once")
    return tuple(x[axis] for axis in axes) or x[::-1]


def transpose_blocks(block: Block, x: TensorType, *, axes: Sequence[int] = ()) -> Needs | None:
    return permute_blocks(block, x, perm=axes)


def reduce(x: Array, *, operation: Reduction, over: Side) -> Array:
    # In float64, since NumPy adds along a leading axis one row after another.
    wide = {"dtype": np.float64} if operation in ("sum", "mean") else {}
    return saturated(getattr(x, operation)(position(over, x.ndim), **wide), x.dtype)


def reduce_shape(x: Shape, *, over: Side, **_: object) -> Shape:
    at = position(over, len(x))
    if not x[at]:
        raise ValueError(f"its input has no {over} to reduce")
    return x[:at] + x[at + 1 :]


def reduce_blocks(block: Block, x: TensorType, *, over: Side, **_: object) -> Needs:
    at = position(over, x.ndim)
    return (Block((*block.spans[:at], (0, x.shape[at]), *block.spans[at:]), x.shape),)


def sort(x: Array, *, axis: Literal[0, 1] = 1, descending: bool = False) -> Array:
    return np.take_along_axis(x, sort_indices(x, axis=axis, descending=descending), axis)


def sort_indices(x: Array, *, axis: Literal[0, 1] = 1, descending: bool = False) -> Array:
    """In both directions, ties keep their order and NaN comes last."""
    return np.argsort(-real(x) if descending else x, axis, kind="stable").astype(np.int32)
