"""Convolution and transposed convolution, split over samples and over output channels.

For a block of channels the rule replaces `group`, the number of groups, with a table: for each
group that the block touches, the span of that group's filters which it computes.
"""

import math
from collections.abc import Iterator

import numpy as np

from tensortap.ops import windows
from tensortap.ops.blocks import Block
from tensortap.ops.buffers import empty
from tensortap.ops.compiled import readonly
from tensortap.ops.depthwise import convolve_planes
from tensortap.ops.patches import gather_product, scatter_product
from tensortap.ops.registry import op
from tensortap.ops.rules import Needs, channels, leading
from tensortap.ops.tensors import Array, TensorType
from tensortap.ops.windows import Ints, Window

_MOST_DEPTHWISE_FILTERS = 4  # on one input channel; with more, a matrix product is quicker


def _touched_groups(block: Block, x: TensorType, group: Array | None) -> tuple[Block, Array]:
    groups = 1 if group is None else int(group)
    inputs, filters = x.shape[1] // groups, block.extent[1] // groups
    start, stop = block.spans[1]
    first, end = start // filters, math.ceil(stop / filters)
    spans = np.clip([start, stop] - np.arange(first, end)[:, None] * filters, 0, filters)
    return leading(block, x, 1).along(1, (first * inputs, end * inputs)), spans


def conv_blocks(
    block: Block,
    x: TensorType,
    w: TensorType,
    b: TensorType | None = None,
    group: Array | None = None,
    **_: object,
) -> Needs | None:
    if block.cuts_from(2):
        return None
    inputs, spans = _touched_groups(block, x, group)
    return inputs, Block.whole(w.shape).along(0, block.spans[1]), channels(block, b), spans


@op("Conv", blocks=conv_blocks, settings=("group",))
def conv(
    x: Array,
    w: Array,
    b: Array | None = None,
    group: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    window = windows.sliding(x.shape[2:], w.shape[2:], strides, dilations, pads, auto_pad)
    spans = _filter_spans(group, len(w) // (1 if group is None or group.ndim else int(group)))
    counts = spans[:, 1] - spans[:, 0]
    if x.shape[1] != len(spans) * w.shape[1] or counts.sum() != len(w):
        raise ValueError(_mismatch(x, w, len(spans)))
    out = empty((len(x), len(w), *(axis.positions for axis in window)), x.dtype)
    images, planes, volume = _flat(readonly(x)), _flat(out), windows.as_volume(window)
    if w.shape[1] == 1 and counts.max() <= _MOST_DEPTHWISE_FILTERS:
        sources = np.repeat(np.arange(len(counts)), counts)
        convolve_planes(images, w.reshape(len(w), -1), sources, volume, planes)
    else:
        for inputs, outputs, _ in _groups(spans, w.shape[1]):
            _dense(images[:, inputs], _flat(w[outputs]), volume, planes[:, outputs])
    return _add_bias(out, b)


def _dense(images: Array, w: Array, window: Window, planes: Array) -> None:
    filters, inputs, taps = w.shape
    unit_stride = all(axis.stride == 1 for axis in window)
    if taps == 1 and unit_stride and not any(axis.before or axis.after for axis in window):
        np.matmul(w[:, :, 0], images, out=planes)
    elif unit_stride and 2 * filters <= inputs and np.isfinite(w).all():
        # With few filters, the patches of the output are far smaller than those of the input.
        # This way never multiplies the padding, which matters only to a non-finite weight.
        mirrored = w[:, :, ::-1].transpose(0, 2, 1).reshape(filters * taps, inputs)
        inverse = tuple(
            a._replace(length=a.positions, positions=a.length, before=a.reach - 1 - a.before)
            for a in window
        )
        _scatter_samples(mirrored, images, inverse, planes)
    else:
        for image, out in zip(images, planes, strict=True):
            gather_product(w.reshape(filters, -1), image, window, out)


def _conv_transpose_blocks(
    block: Block,
    x: TensorType,
    w: TensorType,
    b: TensorType | None = None,
    group: Array | None = None,
    **_: object,
) -> Needs | None:
    if block.cuts_from(2):
        return None
    inputs, spans = _touched_groups(block, x, group)
    return inputs, Block.whole(w.shape).along(0, inputs.spans[1]), channels(block, b), spans


@op("ConvTranspose", blocks=_conv_transpose_blocks, settings=("group",))
def conv_transpose(
    x: Array,
    w: Array,
    b: Array | None = None,
    group: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    window = windows.transposed(
        x.shape[2:], w.shape[2:], strides, dilations, pads, auto_pad, output_padding, output_shape
    )
    spans = _filter_spans(group, w.shape[1])
    if x.shape[1] != len(w) or len(w) % len(spans):
        raise ValueError(_mismatch(x, w, len(spans)))
    out = empty((len(x), int(np.diff(spans).sum()), *(axis.length for axis in window)), x.dtype)
    images, planes, volume = _flat(readonly(x)), _flat(out), windows.as_volume(window)
    for inputs, outputs, filters in _groups(spans, len(w) // len(spans)):
        chosen = w[inputs, filters]
        _scatter_samples(
            chosen.reshape(len(chosen), -1).T, images[:, inputs], volume, planes[:, outputs]
        )
    return _add_bias(out, b)


def _scatter_samples(filters: Array, images: Array, window: Window, planes: Array) -> None:
    for image, out in zip(images, planes, strict=True):
        out.fill(0)
        scatter_product(filters, image, window, out)


def _filter_spans(group: Array | None, filters: int) -> Array:
    if group is not None and group.ndim:
        return group
    return np.tile([0, filters], (1 if group is None else int(group), 1))


def _groups(spans: Array, inputs: int) -> Iterator[tuple[slice, slice, slice]]:
    """Each group's input channels, its output channels, and which of its filters those are."""
    done = 0
    for index, (start, stop) in enumerate(spans.tolist()):
        outputs = slice(done, done + stop - start)
        yield slice(index * inputs, (index + 1) * inputs), outputs, slice(start, stop)
        done = outputs.stop


def _flat(x: Array) -> Array:
    return x.reshape(*x.shape[:2], math.prod(x.shape[2:]))


def _add_bias(out: Array, b: Array | None) -> Array:
    if b is not None:
        out += b.reshape(-1, *(1,) * (out.ndim - 2))
    return out


def _mismatch(x: Array, w: Array, groups: int) -> str:
    return f"{x.shape[1]} input channels do not fit weights {w.shape} in {groups} group(s)"
