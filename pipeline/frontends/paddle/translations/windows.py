"""Convolution and pooling."""

from typing import Any

from tensortap.ops.kernels.adaptive_pool import DOMAIN
from tensortap.pipeline.frontends.paddle.builder import Builder, translates
from tensortap.pipeline.frontends.paddle.translations.layout import (
    channels_first,
    in_own_layout,
    is_channels_last,
)


def _pads(op: Builder, axes: int) -> list[int] | None:
    """All the starts, then all the ends, where Paddle has them in pairs. None is SAME."""
    given = op.integers("paddings", default=[0] * axes)
    explicit = given * 2 if len(given) == axes else given[::2] + given[1::2]
    algorithms = {"EXPLICIT": explicit, "VALID": [0] * 2 * axes, "SAME": None}
    return op.choice("padding_algorithm", algorithms, "EXPLICIT")


@translates("conv2d", "conv3d", "depthwise_conv2d")
def _conv(op: Builder) -> str:
    axes = op.rank("Filter") - 2
    window: dict[str, Any] = {"auto_pad": "SAME_UPPER"}  # under which Paddle ignores dilations
    if pads := _pads(op, axes):
        window = {"pads": pads, "dilations": op.integers("dilations", default=[1] * axes)}
    return _convolve(op, "Conv", strides=op.integers("strides"), **window)


@translates("conv2d_transpose", "conv3d_transpose", "depthwise_conv2d_transpose")
def _conv_transpose(op: Builder) -> str:
    kernel, strides = op.dims("Filter")[2:], op.integers("strides")
    axes = len(kernel)
    pads, dilations = _pads(op, axes), op.integers("dilations", default=[1] * axes)
    if pads is None:
        pads, dilations = _same_pads(op, kernel, strides), [1] * axes
    extra = op.integers("output_padding", default=()) or [0] * axes
    if sizes := op.integers("output_size", default=()):
        # The size lies within one stride of the natural one, so the input's length is not needed.
        extra = [
            (size - dilations[i] * (kernel[i] - 1) - 1 + pads[i] + pads[axes + i]) % strides[i]
            for i, size in enumerate(sizes)
        ]
    return _convolve(
        op, "ConvTranspose", strides=strides, pads=pads, dilations=dilations, output_padding=extra
    )


def _same_pads(op: Builder, kernel: tuple[int, ...], strides: list[int]) -> list[int]:
    """Paddle pads a transposed convolution as it would a forward one of the same input."""
    lengths = op.dims("Input")[1:-1] if is_channels_last(op) else op.dims("Input")[2:]
    totals = []
    for length, taps, stride in zip(lengths, kernel, strides, strict=True):
        if length < 0 and stride > 1:
            raise ValueError("its SAME padding needs an input of fixed size")
        totals.append(max(taps - (length % stride or stride), 0))
    return [total // 2 for total in totals] + [total - total // 2 for total in totals]


def _convolve(op: Builder, primitive: str, **window: Any) -> str:
    x, group = channels_first(op, "Input"), max(op.integer("groups", default=1), 1)
    out = op.emit(primitive, x, op.input("Filter"), op.optional("Bias"), group=group, **window)
    return in_own_layout(op, out, "Input")


@translates("pool2d", "pool3d", "max_pool2d_with_index")
def _pool(op: Builder) -> str:
    name = op.choice("pooling_type", {"max": "MaxPool", "avg": "AveragePool"}, "max")
    x, size, adaptive = channels_first(op), op.integers("ksize"), op.flag("adaptive")
    if op.flag("global_pooling") or (adaptive and set(size) == {1}):
        out = op.emit(f"Global{name}", x)
    elif adaptive:
        out = op.emit(f"Adaptive{name}", x, domain=DOMAIN, output_shape=size)
    else:
        out = op.emit(name, x, kernel_shape=size, **_pool_window(op, name, size))
    return in_own_layout(op, out)


def _pool_window(op: Builder, name: str, kernel: list[int]) -> dict[str, Any]:
    strides, pads, axes = op.integers("strides"), _pads(op, len(kernel)), len(kernel)
    window: dict[str, Any] = {"strides": strides}
    counts_padding = name == "AveragePool" and not op.flag("exclusive", True)
    if counts_padding:
        window["count_include_pad"] = 1
    if pads is None:
        return window | {"auto_pad": "SAME_UPPER"}
    if not op.flag("ceil_mode"):
        return window | {"pads": pads}
    ends = [end + stride - 1 for end, stride in zip(pads[axes:], strides, strict=True)]
    if counts_padding or all(end < taps for end, taps in zip(ends, kernel, strict=True)):
        return window | {"pads": pads, "ceil_mode": 1}
    # Paddle keeps a last window that starts in the padding, and ONNX's ceil_mode drops it.
    return window | {"pads": pads[:axes] + ends}
