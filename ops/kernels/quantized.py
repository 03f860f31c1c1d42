"""Quantization, and the products of quantized tensors.

A scale or a zero point is one value, a vector along an axis, or a value for each run of
`block_size` along an axis. Integer products run on BLAS in float64, where they are exact.
"""

import math
from typing import Any

import ml_dtypes
import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from onnx import helper

from tensortap.ops.blocks import Block
from tensortap.ops.buffers import copy
from tensortap.ops.conv.windows import Ints
from tensortap.ops.kernels.cast import convert, is_narrow
from tensortap.ops.kernels.conv import conv, conv_blocks
from tensortap.ops.kernels.elementwise import apply
from tensortap.ops.kernels.matmul import matmul, matmul_blocks
from tensortap.ops.kernels.registry import op
from tensortap.ops.kernels.rules import Needs, broadcast
from tensortap.ops.tensors import FLOAT32, Array, DType, TensorType

Term = TensorType | Array | None
_UINT8: DType = np.dtype(np.uint8)


def _spread(term: Array, x: Array, axis: int, block_size: int = 0) -> Array:
    """A scale or a zero point, ready to broadcast against `x`."""
    term = term.astype(FLOAT32) if is_narrow(term.dtype) else term
    if term.size == 1:
        return term.reshape(())
    axis = normalize_axis_index(axis, x.ndim)
    if block_size:
        return term.take(np.arange(x.shape[axis]) // block_size, axis)
    return term.reshape(-1, *(1,) * (x.ndim - axis - 1)) if term.ndim == 1 else term


def _part(block: Block, term: Term, axis: int) -> Block | None:
    """What a block uses of a scale or a zero point."""
    if term is None or term.size == 1:
        return None
    return Block((block.spans[axis],), term.shape) if term.ndim == 1 else broadcast(block, term)


def _to_codes(steps: Array, zero_point: Array, dtype: DType, saturate: int = 1) -> Array:
    """Rounds `steps`, which it overwrites, and holds them to the type's range."""
    if "int" not in dtype.name:
        # Subtracting keeps the sign of a zero, which adding 0 would lose.
        return convert(np.asarray(steps - (0 - zero_point)), dtype, saturate)
    limits = ml_dtypes.iinfo(dtype)
    np.rint(steps, out=steps)
    steps += zero_point
    np.clip(steps, limits.min, limits.max, out=steps)
    return copy(steps, dtype)


def _centred(x: Array, zero_point: Array | None, axis: int) -> Array:
    out = copy(x, np.float64)
    if zero_point is not None:
        out -= _spread(zero_point, x, axis)
    return out


def _linear_blocks(
    block: Block, x: TensorType, *terms: Term, axis: int = 1, block_size: int = 0, **_: object
) -> Needs | None:
    if not block_size:
        return block, *(_part(block, term, axis) for term in terms)
    if block.cuts(axis):
        return None
    runs = block.along(axis, (0, math.ceil(x.shape[axis] / block_size)))
    return block, *(_part(runs, term, axis) for term in terms)


@op("QuantizeLinear", blocks=_linear_blocks, settings=("scale",))
def quantize(
    x: Array,
    scale: Array,
    zero_point: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Array:
    if zero_point is None:
        dtype = helper.tensor_dtype_to_np_dtype(output_dtype) if output_dtype else _UINT8
        zero_point = np.zeros((), dtype)
    divided_in = helper.tensor_dtype_to_np_dtype(precision) if precision else FLOAT32
    operands = (y.astype(divided_in, copy=False) for y in (x, _spread(scale, x, axis, block_size)))
    steps = apply(np.divide, *operands).astype(FLOAT32, copy=False)
    return _to_codes(steps, _spread(zero_point, x, axis, block_size), zero_point.dtype, saturate)


@op("DequantizeLinear", blocks=_linear_blocks, settings=("scale",))
def dequantize(
    x: Array,
    scale: Array,
    zero_point: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Array:
    out = copy(x, FLOAT32)
    if zero_point is not None:
        out -= _spread(zero_point, x, axis, block_size)
    out *= _spread(scale, x, axis, block_size)
    return out


@op("DynamicQuantizeLinear", outputs=3)
def quantize_by_range(x: Array) -> tuple[Array, Array, Array]:
    """It runs whole, since the scale comes from all the values."""
    low, high = x.min(initial=0), x.max(initial=0)
    scale = np.array((high - low) / 255 if high != low else 1, FLOAT32)
    zero_point = _to_codes(np.array(-low / scale), np.array(0), _UINT8)
    return quantize(x, scale, zero_point), scale, zero_point


def _matmul_integer_blocks(
    block: Block, a: TensorType, b: TensorType, a_zero: Term = None, b_zero: Term = None
) -> Needs | None:
    needs = matmul_blocks(block, a, b)
    return needs and (*needs, _part(block, a_zero, -2), _part(block, b_zero, -1))


def _exact_product(a: Array, b: Array, a_zero: Array | None, b_zero: Array | None) -> Array:
    return matmul(_centred(a, a_zero, -2), _centred(b, b_zero, -1))


@op("MatMulInteger", blocks=_matmul_integer_blocks)
def matmul_integer(
    a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None
) -> Array:
    return copy(_exact_product(a, b, a_zero, b_zero), np.int32)


def _linear_matmul_blocks(
    block: Block, a: TensorType, a_scale: Term, a_zero: Term, b: TensorType, *terms: Term
) -> Needs | None:
    needs = matmul_blocks(block, a, b)
    if needs is None:
        return None
    rows = (_part(block, term, -2) for term in (a_scale, a_zero, *terms[2:]))
    columns = (_part(block, term, -1) for term in terms[:2])
    return needs[0], next(rows), next(rows), needs[1], *columns, *rows


@op("QLinearMatMul", blocks=_linear_matmul_blocks, settings=("a_scale", "b_scale", "scale"))
def linear_matmul(
    a: Array,
    a_scale: Array,
    a_zero: Array,
    b: Array,
    b_scale: Array,
    b_zero: Array,
    scale: Array,
    zero_point: Array,
) -> Array:
    steps = copy(_exact_product(a, b, a_zero, b_zero), FLOAT32)
    steps *= _spread(a_scale, steps, -2) * _spread(b_scale, steps, -1) / _spread(scale, steps, -2)
    return _to_codes(steps, _spread(zero_point, steps, -2), zero_point.dtype)


def _conv_integer_blocks(
    block: Block,
    x: TensorType,
    w: TensorType,
    x_zero: Term = None,
    w_zero: Term = None,
    group: Array | None = None,
    **_: object,
) -> Needs | None:
    needs = conv_blocks(block, x, w, None, group)
    return needs and (*needs[:2], None, _part(block, w_zero, 1), needs[3])


@op("ConvInteger", blocks=_conv_integer_blocks, settings=("group",))
def conv_integer(
    x: Array,
    w: Array,
    x_zero: Array | None = None,
    w_zero: Array | None = None,
    group: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    window: Any = {"auto_pad": auto_pad, "dilations": dilations, "pads": pads, "strides": strides}
    sums = conv(_centred(x, x_zero, 1), _centred(w, w_zero, 0), None, group, **window)
    return copy(sums, np.int32)


def _linear_conv_blocks(
    block: Block,
    x: TensorType,
    x_scale: Term,
    x_zero: Term,
    w: TensorType,
    w_scale: Term,
    w_zero: Term,
    scale: Term,
    zero_point: Term,
    bias: TensorType | None = None,
    group: Array | None = None,
    **_: object,
) -> Needs | None:
    needs = conv_blocks(block, x, w, bias, group)
    terms = (_part(block, term, 1) for term in (w_scale, w_zero, scale, zero_point))
    return needs and (needs[0], None, None, needs[1], *terms, *needs[2:])


@op("QLinearConv", blocks=_linear_conv_blocks, settings=("x_scale", "w_scale", "scale", "group"))
def linear_conv(
    x: Array,
    x_scale: Array,
    x_zero: Array,
    w: Array,
    w_scale: Array,
    w_zero: Array,
    scale: Array,
    zero_point: Array,
    bias: Array | None = None,
    group: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    window: Any = {"auto_pad": auto_pad, "dilations": dilations, "pads": pads, "strides": strides}
    sums = conv_integer(x, w, x_zero, w_zero, group, **window)
    if bias is not None:
        sums += _spread(bias, sums, 1)
    steps = copy(sums, FLOAT32)
    steps *= x_scale.reshape(()) * _spread(w_scale, steps, 1) / _spread(scale, steps, 1)
    return _to_codes(steps, _spread(zero_point, steps, 1), zero_point.dtype)
