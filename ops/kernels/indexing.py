"""Operators that select, join or part along an axis."""

import math

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tensortap.ops.blocks import Block
from tensortap.ops.buffers import empty
from tensortap.ops.kernels.registry import op
from tensortap.ops.kernels.rules import Needs, whole_axes
from tensortap.ops.tensors import Array, Shape, TensorType, integers


def concat_blocks(block: Block, *inputs: TensorType, axis: int) -> Needs:
    needs, origin = [], 0
    for x in inputs:
        start, stop = (min(max(end - origin, 0), x.shape[axis]) for end in block.spans[axis])
        needs.append(Block(block.spans, x.shape).along(axis, (start, stop)))
        origin += x.shape[axis]
    return tuple(needs)


@op("Concat", since=4, blocks=concat_blocks)
def concat(*inputs: Array, axis: int) -> Array:
    shape = list(inputs[0].shape)
    shape[axis] = sum(x.shape[axis] for x in inputs)
    return np.concatenate(inputs, axis, out=empty(tuple(shape), inputs[0].dtype))


def _split_blocks(
    block: Block, x: TensorType, split: Array | None = None, *, axis: int = 0, **_: object
) -> Needs | None:
    return whole_axes(block, x, axis)


@op("Split", since=2, blocks=_split_blocks, settings=("split",))
def split(
    x: Array, split: Array | None = None, *, output_count: int, axis: int = 0, num_outputs: int = 0
) -> tuple[Array, ...]:
    if split is None:
        split = np.full(output_count, math.ceil(x.shape[axis] / output_count))
    return tuple(np.split(x, np.cumsum(split[:-1]), axis))


def _ranges(
    shape: Shape, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None
) -> list[range]:
    """The indices that a Slice takes on each axis."""
    ranges = [range(length) for length in shape]
    chosen = range(starts.size) if axes is None else integers(axes)
    strides = (1,) * starts.size if steps is None else integers(steps)
    for axis, start, end, step in zip(
        chosen, integers(starts), integers(ends), strides, strict=True
    ):
        # Going backwards from before the first element, ONNX takes that element and Python none.
        ranges[axis] = ranges[axis][max(start, -shape[axis]) : end : step]
    return ranges


def _slice_blocks(block: Block, x: TensorType, *settings: Array) -> Needs:
    ranges = _ranges(x.shape, *settings)
    taken = [indices[slice(*span)] for indices, span in zip(ranges, block.spans, strict=True)]
    source = Block(tuple((min(r[0], r[-1]), max(r[0], r[-1]) + 1) for r in taken), x.shape)
    # What is left is to step through that box from one of its ends to the other.
    strides = np.array([indices.step if len(indices) > 1 else 1 for indices in taken])
    past_the_end = np.sign(strides) * (np.array(source.shape) + 1)
    return source, np.where(strides > 0, 0, -1), past_the_end, np.arange(x.ndim), strides


@op("Slice", blocks=_slice_blocks, settings=("starts", "ends", "axes", "steps"))
def slice_(
    x: Array, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None
) -> Array:
    ranges = _ranges(x.shape, starts, ends, axes, steps)
    return x[tuple(slice(r.start, r.stop if r.stop >= 0 else None, r.step) for r in ranges)]


def _gather_blocks(block: Block, x: TensorType, indices: TensorType, *, axis: int = 0) -> Needs:
    first = normalize_axis_index(axis, x.ndim)
    stop = first + indices.ndim
    spans = (*block.spans[:first], (0, x.shape[axis]), *block.spans[stop:])
    return Block(spans, x.shape), Block(block.spans[first:stop], indices.shape)


@op("Gather", blocks=_gather_blocks)
def gather(x: Array, indices: Array, *, axis: int = 0) -> Array:
    return np.asarray(x.take(indices, axis))
