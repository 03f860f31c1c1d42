"""What ONNX Runtime's optimisers fuse: activations, norms, and products with what follows them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensortap.pipeline.frontends.onnx.contrib.builder import END, Builder, Result, translates

_PARAMETERS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"), ()),
    **dict.fromkeys(("Elu", "LeakyRelu", "ThresholdedRelu"), ("alpha",)),
    **dict.fromkeys(("HardSigmoid", "ParametricSoftplus", "ScaledTanh"), ("alpha", "beta")),
    "Selu": ("alpha", "gamma"),
}


@translates("Gelu")
@translates("BiasGelu")
def gelu(b: Builder, x: str, bias: str = "") -> Result:
    value = b.plus(x, bias)
    return _gated(b, x, value, b.emit("Erf", b.emit("Mul", value, b.like(math.sqrt(0.5), x))))


@translates("FastGelu")
def fast_gelu(b: Builder, x: str, bias: str = "") -> Result:
    value, slope = b.plus(x, bias), math.sqrt(2 / math.pi)
    bend = b.emit("Mul", b.emit("Mul", value, value), b.like(0.044715 * slope, x))
    return _gated(b, x, value, b.emit("Tanh", b.emit("Mul", value, b.plus(bend, b.like(slope, x)))))


def _gated(b: Builder, like: str, value: str, sign: str) -> str:
    return b.emit("Mul", b.emit("Mul", b.plus(sign, b.like(1, like)), b.like(0.5, like)), value)


@translates("QuickGelu")
def quick_gelu(b: Builder, x: str, *, alpha: float = 1.702) -> Result:
    return b.emit("Mul", x, b.emit("Sigmoid", b.emit("Mul", x, b.like(alpha, x))))


@translates("SkipLayerNormalization")
def skip_layer_norm(
    b: Builder,
    x: str,
    skip: str,
    gain: str,
    offset: str = "",
    bias: str = "",
    *,
    epsilon: float = 1e-12,
) -> Result:
    total = b.plus(x, skip, bias)
    return (
        b.emit("LayerNormalization", total, gain, offset, epsilon=float(epsilon)),
        None,
        None,
        total,
    )


@translates("SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    b: Builder, x: str, skip: str, gain: str, bias: str = "", *, epsilon: float = 1e-12
) -> Result:
    total = b.plus(x, skip, bias)
    return (
        b.emit("SimplifiedLayerNormalization", total, gain, epsilon=float(epsilon)),
        None,
        None,
        total,
    )


@translates("EmbedLayerNormalization")
def embed_layer_norm(
    b: Builder,
    ids: str,
    segments: str,
    word_table: str,
    position_table: str,
    segment_table: str,
    gain: str,
    offset: str,
    mask: str = "",
    positions: str = "",
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> Result:
    places = b.emit("Gather", position_table, positions or b.counting(b.lengths(ids, 1)))
    kinds = segments and b.emit("Gather", segment_table, segments)
    total = b.plus(b.emit("Gather", word_table, ids), places, kinds)
    counted = b.emit("Equal", mask, b.constant(1, np.int32)) if mask else b.emit("Sub", ids, ids)
    lengths = b.over("ReduceSum", b.cast(counted, np.int32), 1, keepdims=0)
    return b.emit("LayerNormalization", total, gain, offset, epsilon=float(epsilon)), lengths, total


@translates("FusedConv")
def fused_conv(
    b: Builder,
    x: str,
    filters: str,
    bias: str = "",
    addend: str = "",
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **window: Any,
) -> Result:
    total = b.plus(b.emit("Conv", x, filters, bias, **window), addend)
    if activation == "Clip":
        low, high = activation_params
        return b.emit("Clip", total, b.like(low, x), b.like(high, x))
    if activation == "HardSwish":
        return b.emit("Mul", total, b.emit("HardSigmoid", total, alpha=1 / 6, beta=0.5))
    parameters = dict(zip(_parameters(activation), activation_params, strict=True))
    return b.emit(activation, total, **parameters) if activation else total


@translates("FusedGemm")
def fused_gemm(
    b: Builder, x: str, y: str, bias: str = "", *, activation: str = "", **attributes: Any
) -> Result:
    given = {
        name: attributes.pop(f"activation_{name}", None) for name in ("alpha", "beta", "gamma")
    }
    parameters = {name: given[name] for name in _parameters(activation) if given[name] is not None}
    product = b.emit("Gemm", x, y, bias, **attributes)
    return b.emit(activation, product, **parameters) if activation else product


def _parameters(activation: str) -> Sequence[str]:
    if activation and activation not in _PARAMETERS:
        raise ValueError(f"it has the unknown activation {activation!r}")
    return _PARAMETERS.get(activation, ())


@translates("FusedMatMul")
def fused_matmul(b: Builder, x: str, y: str, *, alpha: float = 1.0, **flags: int) -> Result:
    operands = []
    for side, tensor in zip("AB", (x, y), strict=True):
        is_vector = b.rank(tensor, 2) == 1
        if flags.pop(f"transBatch{side}", 0):
            batch, rows = b.lengths(tensor, 1, -1), b.lengths(tensor, 0)
            moved = b.emit(
                "Transpose", b.reshaped(tensor, rows, [-1], b.lengths(tensor, -1)), perm=(1, 0, 2)
            )
            tensor = b.reshaped(moved, batch, rows, b.lengths(tensor, -1))
        if flags.pop(f"trans{side}", 0) and not is_vector:
            turned = b.emit(
                "Transpose", b.reshaped(tensor, [-1], b.lengths(tensor, -2, END)), perm=(0, 2, 1)
            )
            tensor = b.reshaped(turned, b.lengths(tensor, 0, -2), b.lengths(turned, 1, END))
        operands.append(tensor)
    if flags:
        raise ValueError(f"it has the unknown attribute {min(flags)!r}")
    product = b.emit("MatMul", *operands)
    return product if alpha == 1 else b.emit("Mul", product, b.like(alpha, x))
