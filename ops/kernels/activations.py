"""Activation functions."""

import math
from typing import Any

import numpy as np

from tensortap.ops.buffers import copy
from tensortap.ops.kernels.elementwise import apply
from tensortap.ops.kernels.registry import op
from tensortap.ops.kernels.rules import elementwise
from tensortap.ops.pointwise.assembly import on_machine
from tensortap.ops.pointwise.formulas import output_for
from tensortap.ops.pointwise.instructions import Opcode
from tensortap.ops.tensors import FLOAT32, Array


@op("Clip", blocks=elementwise, pointwise=True)
def clip(x: Array, min: Array | None = None, max: Array | None = None) -> Array:
    bounds: list[Any] = [None if b is None else b.astype(x.dtype).reshape(()) for b in (min, max)]
    return x.clip(bounds[0], bounds[1], out=output_for(x))


@op("Relu", blocks=elementwise, pointwise=True)
def relu(x: Array) -> Array:
    # With both bounds, clip runs several times as fast as np.maximum against a scalar.
    return clip(x, np.array(0), np.array(np.inf) if x.dtype.kind == "f" else None)


@op("HardSigmoid", blocks=elementwise, pointwise=True)
def hard_sigmoid(x: Array, *, alpha: float = 0.2, beta: float = 0.5) -> Array:
    out = apply(np.multiply, x, np.array(alpha, x.dtype))
    out += beta
    return out.clip(0, 1, out=out)


@op("Sigmoid", blocks=elementwise, pointwise=True)
def sigmoid(x: Array) -> Array:
    if x.dtype == FLOAT32:
        return on_machine(Opcode.SIGMOID, x)
    out = apply(np.negative, x)
    np.exp(out, out=out)
    out += 1
    np.reciprocal(out, out=out)
    return out


@op("HardSwish", blocks=elementwise, pointwise=True)
def hard_swish(x: Array) -> Array:
    return _gated(x, hard_sigmoid(x, alpha=1 / 6))


@op("Swish", blocks=elementwise, pointwise=True)
def swish(x: Array, *, alpha: float = 1.0) -> Array:
    return _gated(x, sigmoid(x if alpha == 1 else x * alpha))


@op("Softplus", blocks=elementwise)
def softplus(x: Array) -> Array:
    out = apply(np.copysign, x, np.array(-1, x.dtype))  # so that exp never overflows
    np.log1p(np.exp(out, out=out), out=out)
    out += relu(x)
    return out


@op("Mish", blocks=elementwise)
def mish(x: Array) -> Array:
    """tanh(softplus(x)) is n / (n + 2), where n = e * (e + 2) and e = exp(x)."""
    e = clip(x, np.array(-np.inf), np.array(20))  # from there on the ratio rounds to 1
    np.exp(e, out=e)
    n = _gated(e, apply(np.add, e, np.array(2, x.dtype)))
    n /= np.add(n, 2, out=e)
    return _gated(x, n)


@op("Softsign", blocks=elementwise)
def softsign(x: Array) -> Array:
    return apply(np.divide, x, np.abs(x) + 1)


def _gated(x: Array, gate: Array) -> Array:
    gate *= x
    return gate


@op("PRelu", since=7, blocks=elementwise, pointwise=True)
def parametric_relu(x: Array, slope: Array) -> Array:
    # A sum of the two sides is far quicker than a choice between them, whose branch is random.
    out = _below_zero(x)
    out *= slope
    out += relu(x)
    return out


@op("LeakyRelu", blocks=elementwise, pointwise=True)
def leaky_relu(x: Array, *, alpha: float = 0.01) -> Array:
    return parametric_relu(x, np.array(alpha, x.dtype))


@op("Elu", blocks=elementwise)
def elu(x: Array, *, alpha: float = 1.0) -> Array:
    out = _below_zero(x)
    np.expm1(out, out=out)
    out *= alpha
    out += relu(x)
    return out


@op("Selu", blocks=elementwise)
def selu(x: Array, *, alpha: float = 1.6732632, gamma: float = 1.0507010) -> Array:
    return _gated(np.array(gamma, x.dtype), elu(x, alpha=alpha))


@op("Celu", blocks=elementwise)
def celu(x: Array, *, alpha: float = 1.0) -> Array:
    return apply(np.add, relu(x), alpha * np.expm1(_below_zero(x) / alpha))


@op("ThresholdedRelu", blocks=elementwise)
def thresholded_relu(x: Array, *, alpha: float = 1.0) -> Array:
    return np.where(x > alpha, x, 0)


def _below_zero(x: Array) -> Array:
    return clip(x, np.array(-np.inf) if x.dtype.kind == "f" else None, np.array(0))


@op("Erf", blocks=elementwise, pointwise=True)
def erf(x: Array) -> Array:
    if x.dtype == FLOAT32:
        return on_machine(Opcode.ERF, x)
    return copy(np.vectorize(math.erf, otypes=[np.float64])(x), x.dtype)


@op("Gelu", blocks=elementwise, pointwise=True)
def gelu(x: Array, *, approximate: str = "none") -> Array:
    if approximate == "tanh":
        gate = apply(np.square, x)
        gate *= 0.044715 * math.sqrt(2 / math.pi)
        gate += math.sqrt(2 / math.pi)
        np.tanh(_gated(x, gate), out=gate)
    else:
        gate = erf(apply(np.multiply, x, np.array(math.sqrt(0.5), x.dtype)))
    gate += 1
    gate *= 0.5
    return _gated(x, gate)


@op("SwiGLU", blocks=elementwise, pointwise=True)
def swish_gated(a: Array, b: Array, *, alpha: float = 1.0) -> Array:
    return apply(np.multiply, swish(a, alpha=alpha), b)


@op("GeGLU", blocks=elementwise, pointwise=True)
def gelu_gated(a: Array, b: Array, *, approximate: str = "none") -> Array:
    return apply(np.multiply, gelu(a, approximate=approximate), b)
