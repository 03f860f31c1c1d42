"""QOperator models and dynamic quantization. Sums of products stay in integers, and exact."""

from typing import Any

import numpy as np

from tensortap.pipeline.frontends.onnx.contrib.builder import Builder, Result, translates

_UINT8 = np.dtype(np.uint8)


@translates("DequantizeLinear")
def dequantize(b: Builder, x: str, scale: str, zero: str = "", *, axis: int = 1) -> str:
    return b.quantizing("DequantizeLinear", x, scale, zero, axis=axis)


@translates("QuantizeLinear")
def quantize(b: Builder, x: str, scale: str, zero: str = "", *, axis: int = 1) -> str:
    return b.quantizing("QuantizeLinear", x, scale, zero, axis=axis)


def _like_input(b: Builder, x: str, values: str, scale: str, zero: str) -> str:
    """Without a zero point, the codes have the type of those of `x`."""
    return quantize(b, values, scale, zero or b.constant(0, b.dtype(x, _UINT8)))


def _unary(op: str) -> None:
    @translates(f"QLinear{op}")
    def translation(
        b: Builder, x: str, scale: str, zero: str, y_scale: str, y_zero: str = "", **attributes: Any
    ) -> Result:
        values = dequantize(b, x, scale, zero)
        if is_last := attributes.pop("channels_last", 0):
            rank = (
                len(attributes["kernel_shape"]) + 2 if "kernel_shape" in attributes else b.rank(x)
            )
            values = b.emit("Transpose", values, perm=(0, rank - 1, *range(1, rank - 1)))
        values = b.emit(op, values, **attributes)
        if is_last:
            values = b.emit("Transpose", values, perm=(0, *range(2, rank), 1))
        return _like_input(b, x, values, y_scale, y_zero)


def _binary(op: str) -> None:
    @translates(f"QLinear{op}")
    def translation(
        b: Builder,
        x: str,
        x_scale: str,
        x_zero: str,
        y: str,
        y_scale: str,
        y_zero: str,
        scale: str,
        zero: str = "",
    ) -> Result:
        values = b.emit(op, dequantize(b, x, x_scale, x_zero), dequantize(b, y, y_scale, y_zero))
        return _like_input(b, x, values, scale, zero)


for _op in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid"):
    _unary(_op)
for _op in ("Add", "Mul"):
    _binary(_op)


@translates("QLinearSoftmax")
def softmax(
    b: Builder,
    x: str,
    scale: str,
    zero: str,
    y_scale: str,
    y_zero: str,
    *,
    opset: int,
    axis: int = -1,
) -> Result:
    values = dequantize(b, x, scale, zero)
    inner = b.join(b.lengths(x, axis), [-1]) if opset >= 13 else [-1, 1]
    columns = b.reshaped(b.emit("Flatten", values, axis=axis), [0], inner)
    rows = b.emit("Transpose", columns, perm=(0, 2, 1))
    shares = b.emit("Transpose", b.emit("Softmax", rows, axis=-1), perm=(0, 2, 1))
    return quantize(b, b.emit("Reshape", shares, b.emit("Shape", x)), y_scale, y_zero)


@translates("QLinearConcat")
def concat(b: Builder, scale: str, zero: str, *parts: str, axis: int) -> Result:
    if not parts or len(parts) % 3:
        raise ValueError("its inputs are not triples of codes, scale and zero point")
    values = (dequantize(b, *parts[at : at + 3]) for at in range(0, len(parts), 3))
    return quantize(b, b.emit("Concat", *values, axis=axis), scale, zero)


@translates("QGemm")
def gemm(
    b: Builder,
    x: str,
    x_scale: str,
    x_zero: str,
    y: str,
    y_scale: str,
    y_zero: str,
    bias: str = "",
    scale: str = "",
    zero: str = "",
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Result:
    pair = (
        b.emit("Transpose", m) if is_turned else m for m, is_turned in ((x, transA), (y, transB))
    )
    sums = b.plus(b.emit("MatMulInteger", *pair, x_zero, y_zero), bias)
    step = b.emit("Mul", b.emit("Mul", x_scale, b.constant(alpha, np.float32)), y_scale)
    values = b.emit("Mul", b.cast(sums, np.float32), step)
    return _like_input(b, x, values, scale, zero) if scale else values


@translates("MatMulIntegerToFloat")
def integer_matmul(
    b: Builder,
    x: str,
    y: str,
    x_scale: str,
    y_scale: str,
    x_zero: str = "",
    y_zero: str = "",
    bias: str = "",
) -> str:
    sums = b.cast(b.emit("MatMulInteger", x, y, x_zero, y_zero), b.dtype(y_scale))
    return b.plus(b.emit("Mul", sums, b.emit("Mul", x_scale, y_scale)), bias)


@translates("DynamicQuantizeMatMul")
def dynamic_matmul(
    b: Builder, x: str, y: str, y_scale: str, y_zero: str = "", bias: str = ""
) -> Result:
    codes, scale, zero = b.emit_several(3, "DynamicQuantizeLinear", x)
    return integer_matmul(b, codes, y, scale, y_scale, zero, y_zero, bias)
