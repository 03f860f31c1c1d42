"""Convolution and pooling."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensortap.pipeline.frontends.paddle.builder import Builder, translates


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
        pads, dilations = _same_pads(op, "Input", kernel, strides), [1] * axes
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


def _same_pads(op: Builder, slot: str, kernel: Sequence[int], strides: list[int]) -> list[int]:
    """Paddle pads even a transposed convolution as it would a forward one of the same input."""
    lengths = op.dims(slot)[1:-1] if op.is_channels_last() else op.dims(slot)[2:]
    totals = []
    for length, taps, stride in zip(lengths, kernel, strides, strict=True):
        if length < 0 and stride > 1:
            raise ValueError("its SAME padding needs an input of fixed size")
        totals.append(max(taps - (length % stride or stride), 0))
    return [total // 2 for total in totals] + [total - total // 2 for total in totals]


def _convolve(op: Builder, primitive: str, **window: Any) -> str:
    x, group = op.channels_first("Input"), max(op.integer("groups", default=1), 1)
    out = op.emit(primitive, x, op.input("Filter"), op.optional("Bias"), group=group, **window)
    return op.in_own_layout(out, "Input")


@translates("pool2d", "pool3d", "max_pool2d_with_index")
def _pool(op: Builder) -> str:
    name = op.choice("pooling_type", {"max": "MaxPool", "avg": "AveragePool"}, "max")
    x, size, adaptive = op.channels_first(), op.integers("ksize"), op.flag("adaptive")
    if op.flag("global_pooling") or (adaptive and set(size) == {1}):
        out = op.emit(f"Global{name}", x)
    elif adaptive:
        out = x
        for axis, count in enumerate(size, start=2):
            out = _adaptive_pool(op, out, axis, count, name == "MaxPool")
    elif name == "AveragePool" and not op.flag("exclusive", True):
        out = _inclusive_average(op, x, size)
    else:
        out = op.emit(name, x, kernel_shape=size, **_pool_window(op, size))
    return op.in_own_layout(out)


def _adaptive_pool(op: Builder, x: str, axis: int, count: int, is_max: bool) -> str:
    """Along one axis. The windows may overlap, and differ in length, so each is gathered."""
    if count < 1:
        raise ValueError(f"it cannot pool to the size {count}")
    zero, one, parts = (op.constant(number, np.int64) for number in (0, 1, count))
    length = op.emit("Shape", x, start=axis, end=axis + 1)
    before = op.emit("Mul", op.constant(np.arange(count)[:, None], np.int64), length)
    first = op.emit("Div", before, parts)
    last = op.emit("Div", op.emit("Add", before, op.emit("Sub", length, one)), parts)
    sizes = op.emit("Add", op.emit("Sub", last, first), one)
    steps = op.emit("Range", zero, op.emit("ReduceMax", sizes, keepdims=0), one)
    windows = op.emit("Gather", x, op.emit("Min", op.emit("Add", first, steps), last), axis=axis)
    if is_max:
        return op.emit("ReduceMax", windows, [axis + 1], keepdims=0)
    shape = [count, -1, *[1] * (op.rank() - 1 - axis)]
    inside = op.emit("Reshape", op.emit("Less", steps, sizes), shape)
    shares = op.emit("Div", windows, op.cast(op.emit("Reshape", sizes, shape), op.dtype()))
    return op.emit(
        "ReduceSum", op.emit("Where", inside, shares, op.constant(0)), [axis + 1], keepdims=0
    )


def _ends(op: Builder, pads: list[int], strides: list[int]) -> list[int]:
    """The padding at the ends that has the effect of Paddle's ceil_mode, where that is set."""
    pairs = zip(pads[len(strides) :], strides, strict=True)
    return [end + (stride - 1) * op.flag("ceil_mode") for end, stride in pairs]


def _pool_window(op: Builder, kernel: list[int]) -> dict[str, Any]:
    strides, pads = op.integers("strides"), _pads(op, len(kernel))
    if pads is None:
        return {"strides": strides, "auto_pad": "SAME_UPPER"}
    ends = _ends(op, pads, strides)
    if all(end < taps for end, taps in zip(ends, kernel, strict=True)):
        return {"strides": strides, "pads": pads, "ceil_mode": int(op.flag("ceil_mode"))}
    # Paddle keeps a last window that starts in the padding, and ONNX's ceil_mode drops it.
    return {"strides": strides, "pads": pads[: len(kernel)] + ends}


def _inclusive_average(op: Builder, x: str, kernel: list[int]) -> str:
    """Paddle counts the padding at an axis's end only as far as there is padding at its start."""
    strides, axes = op.integers("strides"), len(kernel)
    pads = _pads(op, axes) or _same_pads(op, "X", kernel, strides)
    starts, ends = pads[:axes], _ends(op, pads, strides)
    window = {"kernel_shape": kernel, "strides": strides}
    counted = [min(pair) for pair in zip(starts, ends, strict=True)]
    if counted == ends:
        return op.emit("AveragePool", x, pads=starts + ends, count_include_pad=1, **window)
    rest = [end - part for end, part in zip(ends, counted, strict=True)]
    padded = op.emit("Pad", x, [0, 0, *starts, 0, 0, *counted])
    return op.emit("AveragePool", padded, pads=[0] * axes + rest, **window)
