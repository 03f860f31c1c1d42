"""Activation functions."""

import math

import numpy as np

from tensortap.ops.blocks import Block
from tensortap.ops.buffers import empty
from tensortap.ops.compiled import compiled, readonly
from tensortap.ops.kernels.elementwise import apply
from tensortap.ops.registry import op
from tensortap.ops.rules import Needs, elementwise
from tensortap.ops.tensors import FLOAT32, Array, TensorType


@op("Clip", blocks=elementwise)
def clip(x: Array, min: Array | None = None, max: Array | None = None) -> Array:
    low, high = (None if bound is None else bound.astype(x.dtype).flat[0] for bound in (min, max))
    out = empty(x.shape, x.dtype)
    np.clip(x, low, high, out=out)
    return out


@op("Relu", blocks=elementwise)
def relu(x: Array) -> Array:
    # With both bounds, clip runs several times as fast as np.maximum against a scalar.
    return clip(x, np.array(0), np.array(np.inf) if x.dtype.kind == "f" else None)


@op("HardSigmoid", blocks=elementwise)
def hard_sigmoid(x: Array, *, alpha: float = 0.2, beta: float = 0.5) -> Array:
    out = apply(np.multiply, x, np.array(alpha, x.dtype))
    out += beta
    np.clip(out, 0, 1, out=out)
    return out


@op("Sigmoid", blocks=elementwise)
def sigmoid(x: Array) -> Array:
    out = apply(np.negative, x)
    np.exp(out, out=out)
    out += 1
    np.reciprocal(out, out=out)
    return out


# A minimax fit of erf(x) / x as a ratio of polynomials in x**2 on [0, 4], good to 2.5e-8.
_ERF_NUMERATOR = np.array(
    [1.98679473e-06, 0.000284563467, 0.00388325075, 0.0531014594, 0.193542933, 1.12837914], FLOAT32
)
_ERF_DENOMINATOR = np.array(
    [3.74201749e-05, 0.00118554784, 0.0152070657, 0.115349115, 0.504855515, 1.0], FLOAT32
)
_ERF_SATURATES = np.float32(3.92)  # from here on, erf rounds to 1


@compiled
def _erf(values: Array, out: Array) -> None:
    one = np.float32(1)
    for i in range(values.size):
        x = values[i]
        above, below = _ERF_NUMERATOR[0], _ERF_DENOMINATOR[0]
        for power in range(1, _ERF_NUMERATOR.size):
            above = above * (x * x) + _ERF_NUMERATOR[power]
            below = below * (x * x) + _ERF_DENOMINATOR[power]
        y = x * above / below
        out[i] = np.copysign(one, x) if np.abs(x) > _ERF_SATURATES or np.abs(y) > one else y


@op("Erf", blocks=elementwise)
def erf(x: Array) -> Array:
    out = empty(x.shape, x.dtype)
    if x.dtype == FLOAT32:
        _erf(readonly(x).reshape(-1), out.reshape(-1))
    else:
        out[...] = np.vectorize(math.erf, otypes=[np.float64])(x)
    return out


def _along_axis(block: Block, x: TensorType, *, axis: int = -1) -> Needs | None:
    return None if block.cuts(axis) else (block,)


@op("Softmax", since=13, blocks=_along_axis)
def softmax(x: Array, *, axis: int = -1) -> Array:
    out = apply(np.subtract, x, x.max(axis, keepdims=True, initial=-np.inf))
    np.exp(out, out=out)
    out /= out.sum(axis, keepdims=True)
    return out


def _from_axis(block: Block, x: TensorType, *, axis: int = 1) -> Needs | None:
    return None if block.cuts_from(axis) else (block,)


@op("Softmax", blocks=_from_axis)
def flattened_softmax(x: Array, *, axis: int = 1) -> Array:
    """Before opset 13, Softmax takes all the axes from `axis` on as one."""
    return softmax(x.reshape(*x.shape[:axis], math.prod(x.shape[axis:]))).reshape(x.shape)
