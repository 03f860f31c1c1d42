"""Operators that read or change a shape and leave the order of the values alone."""

import math

import numpy as np

from tensortap.ops.blocks import Block
from tensortap.ops.kernels.registry import op
from tensortap.ops.kernels.rules import Needs, broadcast, elementwise
from tensortap.ops.tensors import Array, TensorType, integers


def _same_run(block: Block, x: TensorType, *_: Array | None, **__: object) -> Needs | None:
    source = Block.of_run(block.offset, block.offset + block.size, x.shape)
    return None if source is None or x.size != math.prod(block.extent) else (source,)


def _reshape_blocks(block: Block, x: TensorType, shape: Array, **_: object) -> Needs | None:
    needs = _same_run(block, x)
    return needs and (*needs, np.array(block.shape))


@op("Reshape", blocks=_reshape_blocks, settings=("shape",), pointwise=True)
def reshape(x: Array, shape: Array, *, allowzero: int = 0) -> Array:
    lengths = enumerate(integers(shape))
    return x.reshape([n if n or allowzero else x.shape[axis] for axis, n in lengths])


@op("Flatten", blocks=_same_run, pointwise=True)
def flatten(x: Array, *, axis: int = 1) -> Array:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def _squeeze_blocks(block: Block, x: TensorType, axes: Array | None = None) -> Needs | None:
    if axes is None:  # named here, since a block has more axes of length 1 than its tensor
        axes = np.flatnonzero(np.equal(x.shape, 1))
    needs = _same_run(block, x)
    return needs and (*needs, axes)


@op("Squeeze", blocks=_squeeze_blocks, settings=("axes",))
def squeeze(x: Array, axes: Array | None = None) -> Array:
    return x.squeeze(None if axes is None else integers(axes))


@op("Unsqueeze", blocks=_same_run, settings=("axes",))
def unsqueeze(x: Array, axes: Array) -> Array:
    return np.expand_dims(x, integers(axes))


@op("Identity", blocks=elementwise, pointwise=True)
def identity(x: Array) -> Array:
    return x


def _expand_blocks(block: Block, x: TensorType, shape: Array) -> Needs:
    return broadcast(block, x), np.array(block.shape)


@op("Expand", blocks=_expand_blocks, settings=("shape",))
def expand(x: Array, shape: Array) -> Array:
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, integers(shape)))


@op("Shape")
def shape_of(x: Array, *, start: int = 0, end: int | None = None) -> Array:
    return np.array(x.shape[start:end], np.int64)


@op("Size")
def size_of(x: Array) -> Array:
    return np.array(x.size, np.int64)
