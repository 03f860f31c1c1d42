"""Softmax, its logarithm, and Hardmax."""

import functools
import math
from collections.abc import Callable

import numpy as np

from tensortap.ops.blocks import Block
from tensortap.ops.buffers import empty
from tensortap.ops.jit.compiled import compiled_sum, inlined, readonly
from tensortap.ops.jit.scalars import exp_of_negative
from tensortap.ops.kernels.elementwise import apply
from tensortap.ops.kernels.registry import op
from tensortap.ops.kernels.rules import Needs, along_axis
from tensortap.ops.tensors import FLOAT32, Array, TensorType

_VALUES_IN_CACHE = 4096


@inlined
def _exp_of_negatives(values: Array) -> None:
    for i in range(values.size):
        values[i] = exp_of_negative(values[i])


@inlined
def _in_order(bits: np.int32) -> np.int32:
    """Maps a float's bits to an integer of the same order, and back. Integer maxima vectorise."""
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@compiled_sum
def _softmax_rows(rows: Array, bits: Array, out: Array) -> None:
    count, length = rows.shape
    step = max(1, _VALUES_IN_CACHE // length)
    for first in range(0, count, step):
        stop = min(first + step, count)
        for row in range(first, stop):
            highest = _in_order(bits[row, 0])
            for i in range(length):
                highest = max(highest, _in_order(bits[row, i]))
            peak = np.int32(_in_order(highest)).view(np.float32)
            for i in range(length):
                out[row, i] = rows[row, i] - peak
        _exp_of_negatives(out[first:stop].reshape(-1))
        for row in range(first, stop):
            total = np.float32(0)
            for i in range(length):
                total += out[row, i]
            share = np.float32(1) / total
            for i in range(length):
                out[row, i] *= share


@op("Softmax", since=13, blocks=along_axis)
def softmax(x: Array, *, axis: int = -1) -> Array:
    if x.dtype == FLOAT32 and x.size and math.prod(x.shape[axis:]) == x.shape[axis]:
        rows = readonly(x).reshape(-1, x.shape[axis])
        out = empty(rows.shape, x.dtype)
        _softmax_rows(rows, rows.view(np.int32), out)
        return out.reshape(x.shape)
    out = _below_peak(x, axis)
    np.exp(out, out=out)
    out /= out.sum(axis, keepdims=True)
    return out


@op("LogSoftmax", since=13, blocks=along_axis)
def log_softmax(x: Array, *, axis: int = -1) -> Array:
    out = _below_peak(x, axis)
    # The peak's own 1 stays out of the sum, or it would swallow the small terms.
    peaks, weights = out == 0, apply(np.exp, out)
    weights -= peaks
    ties = peaks.sum(axis, x.dtype, keepdims=True) - 1
    out -= np.log1p(weights.sum(axis, keepdims=True) + ties)
    return out


@op("Hardmax", since=13, blocks=along_axis)
def hardmax(x: Array, *, axis: int = -1) -> Array:
    out = np.zeros_like(x)
    if x.size:
        np.put_along_axis(out, x.argmax(axis, keepdims=True), 1, axis)
    return out


def _below_peak(x: Array, axis: int) -> Array:
    return apply(np.subtract, x, x.max(axis, keepdims=True, initial=-np.inf))


def _from_axis(block: Block, x: TensorType, *, axis: int = 1) -> Needs | None:
    return None if block.cuts_from(axis) else (block,)


def _flattened(kernel: Callable[[Array], Array], x: Array, *, axis: int = 1) -> Array:
    """Before opset 13, these take all the axes from `axis` on as one."""
    return kernel(x.reshape(*x.shape[:axis], math.prod(x.shape[axis:]))).reshape(x.shape)


op("Softmax", blocks=_from_axis)(functools.partial(_flattened, softmax))
op("LogSoftmax", blocks=_from_axis)(functools.partial(_flattened, log_softmax))
op("Hardmax", blocks=_from_axis)(functools.partial(_flattened, hardmax))
