"""Operators that make a tensor from a shape, a range or indices."""

import math

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tensortap.ops.blocks import Block
from tensortap.ops.buffers import copy
from tensortap.ops.kernels.registry import op
from tensortap.ops.kernels.rules import Needs
from tensortap.ops.tensors import Array, TensorType, integers


def _filled_blocks(block: Block, shape: Array, **_: object) -> Needs:
    return (np.array(block.shape),)


@op("ConstantOfShape", blocks=_filled_blocks, settings=("shape",))
def constant_of_shape(shape: Array, *, value: Array | None = None) -> Array:
    filler = np.float32(0) if value is None else value.reshape(())
    return copy(np.broadcast_to(filler, integers(shape)))


@op("Range", settings=("start", "limit", "delta"))
def range_(start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Array:
    count = math.ceil((limit - start).item() / delta.item())
    return np.asarray(start.ravel() + np.arange(count).astype(start.dtype) * delta.ravel())


def _one_hot_blocks(
    block: Block, indices: TensorType, depth: Array, values: TensorType, *, axis: int = -1
) -> Needs | None:
    axis = normalize_axis_index(axis, indices.ndim + 1)
    spans = block.spans[:axis] + block.spans[axis + 1 :]
    return None if block.cuts(axis) else (Block(spans, indices.shape),)


@op("OneHot", blocks=_one_hot_blocks, settings=("depth",))
def one_hot(indices: Array, depth: Array, values: Array, *, axis: int = -1) -> Array:
    count, axis = int(depth.item()), normalize_axis_index(axis, indices.ndim + 1)
    chosen = np.expand_dims(indices.astype(np.int64), axis)
    classes = np.arange(count).reshape(-1, *(1,) * (indices.ndim - axis))
    hot = np.where(chosen < 0, chosen + count, chosen) == classes
    return np.asarray(np.where(hot, values[1], values[0]))
