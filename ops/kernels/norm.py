"""Normalisation."""

import math

import numpy as np

from tensortap.ops.blocks import Block
from tensortap.ops.buffers import empty
from tensortap.ops.conv import windows
from tensortap.ops.jit.compiled import compiled_sum, readonly
from tensortap.ops.kernels.elementwise import apply
from tensortap.ops.kernels.pool import pool_window
from tensortap.ops.kernels.registry import Attributes, op
from tensortap.ops.kernels.rules import Needs, along_axis, broadcast, same_type, whole_axes
from tensortap.ops.tensors import Array, TensorType


def _per_channel(block: Block, x: TensorType, *terms: TensorType, **_: object) -> Needs | None:
    if x.ndim < 2:
        return None
    return block, *(Block(block.spans[1 : 1 + term.ndim], term.shape) for term in terms)


def _for_inference(given: Attributes) -> bool:
    return not given.get("training_mode")


@op("BatchNormalization", since=7, blocks=_per_channel, when=_for_inference, pointwise=True)
def batch_norm(
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Array:
    """There are parameters for each channel or, without `spatial`, for each value of a sample."""
    features = (x.shape[1:2] if spatial else x.shape[1:]) or (1,)
    gain = scale / np.sqrt(variance + epsilon)
    if not mean.shape == gain.shape == bias.shape == features:
        raise ValueError(f"it needs parameters of shape {features}, not {mean.shape}")
    shape = (*features, *(1,) * (x.ndim - 1 - len(features)))
    out = apply(np.subtract, x, mean.astype(x.dtype).reshape(shape))
    out *= gain.astype(x.dtype).reshape(shape)
    out += bias.astype(x.dtype).reshape(shape)
    return out


@compiled_sum
def _standardise_rows(rows: Array, epsilon: float, centre: bool, out: Array, terms: Array) -> None:
    for row in range(rows.shape[0]):
        values, total, squares = rows[row], 0.0, 0.0
        if centre:
            for i in range(values.size):
                total += values[i]
        terms[0, row] = total / values.size
        mean = terms[0, row]
        for i in range(values.size):
            deviation = np.float64(values[i] - mean)
            squares += deviation * deviation
        terms[1, row] = 1 / np.sqrt(squares / values.size + epsilon)
        gain = terms[1, row]
        for i in range(values.size):
            out[row, i] = (values[i] - mean) * gain


def _standardise(
    x: Array, axis: int, epsilon: float, centre: bool = True
) -> tuple[Array, Array, Array]:
    """Over the axes from `axis` on: the result, the mean, and one over the deviation."""
    outer, inner = x.shape[:axis], x.shape[axis:]
    rows = readonly(x).reshape(math.prod(outer), math.prod(inner))
    out, terms = empty(rows.shape, x.dtype), np.empty((2, len(rows)), x.dtype)
    _standardise_rows(rows, epsilon, centre, out, terms)
    mean, gain = terms.reshape(2, *outer, *(1,) * len(inner))
    return out.reshape(x.shape), mean, gain


def trailing_blocks(
    block: Block, x: TensorType, *terms: TensorType | None, axis: int = -1, **_: object
) -> Needs | None:
    return None if block.cuts_from(axis) else (block, *(broadcast(block, t) for t in terms))


@op("LayerNormalization", blocks=trailing_blocks, outputs=3)
def layer_norm(
    x: Array,
    scale: Array,
    bias: Array | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Array, Array, Array]:
    out, mean, gain = _standardise(x, axis, epsilon)
    out *= scale
    if bias is not None:
        out += bias
    return out, mean, gain


@op("RMSNormalization", blocks=trailing_blocks)
def rms_norm(
    x: Array, scale: Array, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Array:
    out, _, _ = _standardise(x, axis, epsilon, centre=False)
    out *= scale
    return out


def _instance_blocks(block: Block, x: TensorType, *terms: TensorType, **_: object) -> Needs | None:
    return None if block.cuts_from(2) else _per_channel(block, x, *terms)


@op("InstanceNormalization", blocks=_instance_blocks)
def instance_norm(x: Array, scale: Array, bias: Array, *, epsilon: float = 1e-5) -> Array:
    return group_norm(x, scale, bias, np.array(x.shape[1]), epsilon=epsilon)


def _group_blocks(
    block: Block, x: TensorType, scale: TensorType, bias: TensorType, groups: Array, **_: object
) -> Needs | None:
    size, (start, stop) = x.shape[1] // int(groups), block.spans[1]
    if block.cuts_from(2) or not size or start % size or stop % size:
        return None
    terms = Block(
        ((start * scale.size // x.shape[1], stop * scale.size // x.shape[1]),), scale.shape
    )
    return block, terms, terms, np.array((stop - start) // size)


# ONNX withdrew the form of opset 18, and has no rule for its shape. ONNX Runtime still runs it.
@op("GroupNormalization", blocks=_group_blocks, settings=("num_groups",), types=same_type)
@op("GroupNormalization", since=21, blocks=_group_blocks, settings=("num_groups",))
def group_norm(
    x: Array,
    scale: Array,
    bias: Array,
    num_groups: Array,
    *,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Array:
    """There is a scale for each channel or, before opset 21, for each group."""
    groups, sample = int(num_groups), math.prod(x.shape[1:])
    if x.shape[1] % groups or scale.size not in (groups, x.shape[1]):
        raise ValueError(f"{x.shape[1]} channels do not fit {groups} groups, {scale.size} scales")
    out, _, _ = _standardise(x.reshape(len(x), groups, sample // groups), 2, epsilon)
    planes = out.reshape(len(x), scale.size, sample // scale.size)
    planes *= scale[:, None]
    planes += bias[:, None]
    return planes.reshape(x.shape)


@op("LpNormalization", blocks=along_axis)
def lp_norm(x: Array, *, axis: int = -1, p: int = 2) -> Array:
    norm = np.linalg.norm(x, p, axis, keepdims=True)
    return apply(np.divide, x, np.where(norm == 0, 1, norm))


@op("Normalizer", domain="ai.onnx.ml")
def normalizer(x: Array, *, norm: str = "MAX") -> Array:
    """MAX is the largest value, not the largest magnitude that `onnx.reference` takes."""
    x = x.astype(np.float32)
    if norm != "MAX":
        return lp_norm(x, p={"L1": 1, "L2": 2}[norm])
    peak = x.max(-1, keepdims=True)
    return apply(np.divide, x, np.where(peak == 0, 1, peak))


def _across_channels(block: Block, x: TensorType, **_: object) -> Needs | None:
    return whole_axes(block, x, 1)


@op("LRN", blocks=_across_channels)
def local_response_norm(
    x: Array, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Array:
    window = windows.sliding(x.shape[1:2], (size,), None, None, None, "SAME_UPPER")
    sums = pool_window(np.add, 0, apply(np.square, x)[:, None], window)[:, 0]
    return apply(np.divide, x, (bias + alpha / size * sums) ** beta)
