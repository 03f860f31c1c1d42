"""Operators that ONNX Runtime runs in ONNX's domain, though ONNX has no schema for them.

Its optimiser writes SimplifiedLayerNormalization. Old converters wrote the others.
"""

from collections.abc import Sequence

import numpy as np

from tensortap.ops.kernels.activations import softplus
from tensortap.ops.kernels.norm import rms_norm, trailing_blocks
from tensortap.ops.kernels.registry import op
from tensortap.ops.kernels.rules import elementwise, same_type
from tensortap.ops.tensors import Array

op("SimplifiedLayerNormalization", blocks=trailing_blocks, types=same_type)(rms_norm)


@op("ImageScaler", types=same_type)
def image_scaler(x: Array, *, bias: Sequence[float], scale: float = 1.0) -> Array:
    if x.ndim != 4 or len(bias) != x.shape[1]:
        raise ValueError(f"it takes an NCHW image with {len(bias)} channels, one for each bias")
    return np.asarray(x * scale + np.array(bias, x.dtype)[:, None, None])


@op("Affine", blocks=elementwise, types=same_type)
def affine(x: Array, *, alpha: float = 1.0, beta: float = 0.0) -> Array:
    return x * alpha + beta


@op("ScaledTanh", blocks=elementwise, types=same_type)
def scaled_tanh(x: Array, *, alpha: float, beta: float) -> Array:
    return np.asarray(alpha * np.tanh(beta * x))


@op("ParametricSoftplus", blocks=elementwise, types=same_type)
def parametric_softplus(x: Array, *, alpha: float, beta: float) -> Array:
    return alpha * softplus(beta * x)
