"""Convolution and transposed convolution, split mainly over samples and over output channels.

For a block of channels the rule replaces `group`, the number of groups, with a table: for each
group that the block touches, the span of that group's filters which it computes.
"""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tensortap.ops.blocks import Block
from tensortap.ops.buffers import contiguous, empty
from tensortap.ops.conv import windows
from tensortap.ops.conv.dense import convolve_dense
from tensortap.ops.conv.depthwise import convolve_planes
from tensortap.ops.conv.patches import scatter_product
from tensortap.ops.conv.windows import Ints, Window
from tensortap.ops.kernels.registry import op
from tensortap.ops.kernels.rules import Needs, channels, leading
from tensortap.ops.tensors import Array, Shape, TensorType

_MAX_DEPTHWISE_FILTERS = 4  # on one input channel; with more, a matrix product is quicker
_MIN_POSITIONS = 32  # fewer fill no tile of our loop, and go to BLAS
_Grouping = int | tuple[int, ...]  # the number of groups, or the rule's table, flattened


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
    groups = _grouping(group)
    attributes = (values and tuple(values) for values in (strides, dilations, pads))
    shape, window, parts, sources = _arrange(x.shape, w.shape, groups, auto_pad, *attributes)
    _check_bias(b, w)
    out = empty(shape, x.dtype)
    images, filters, planes = _flat(x), _flat(contiguous(w, x.dtype)), _flat(out)
    if window is None:
        for inputs, outputs, _ in parts:
            np.matmul(filters[outputs, :, 0], images[:, inputs], planes[:, outputs])
        return _add_bias(out, b)
    bias = np.zeros(len(w), x.dtype) if b is None else contiguous(b, x.dtype).reshape(-1)
    if sources is not None:
        convolve_planes(images, filters[:, 0], bias, sources, window, planes)
        return out
    for inputs, outputs, _ in parts:
        for sample in range(len(x)):
            given = images[sample, inputs], filters[outputs], bias[outputs]
            convolve_dense(*given, window, planes[sample, outputs])
    return out


def filters_of_groups(x: Array, w: Array, b: Array | None, group: Array | None) -> list[int]:
    """How many each group of a convolution has."""
    _check_bias(b, w)
    spans = _conv_spans(_grouping(group), x.shape, w.shape)
    return [stop - start for start, stop in spans.tolist()]


def _check_bias(b: Array | None, w: Array) -> None:
    if b is not None and b.size != len(w):
        raise ValueError(f"a bias of shape {b.shape} does not fit {len(w)} filters")


class _Arrangement(NamedTuple):
    """`window` is None for a plain matrix product. `sources` are depthwise filters' channels."""

    shape: Shape
    window: Window | None
    groups: tuple[tuple[slice, slice, slice], ...]
    sources: Array | None


@functools.lru_cache(maxsize=1024)
def _arrange(
    x: Shape,
    w: Shape,
    group: _Grouping,
    auto_pad: str,
    strides: Ints,
    dilations: Ints,
    pads: Ints,
) -> _Arrangement:
    window = windows.sliding(x[2:], w[2:], strides, dilations, pads, auto_pad)
    spans = _conv_spans(group, x, w)
    counts = spans[:, 1] - spans[:, 0]
    shape, volume = (x[0], w[0], *(axis.positions for axis in window)), windows.as_volume(window)
    if w[1] == 1 and counts.max() <= _MAX_DEPTHWISE_FILTERS:
        return _Arrangement(shape, volume, (), np.repeat(np.arange(len(counts)), counts))
    groups = tuple(_groups(spans, w[1]))
    if all(axis.is_pointwise for axis in window):
        positions = math.prod(x[2:])
        if positions < _MIN_POSITIONS or not w[1]:
            return _Arrangement(shape, None, groups, None)
        volume = windows.pointwise(positions)
    return _Arrangement(shape, volume, groups, None)


def _conv_transpose_blocks(
    block: Block,
    x: TensorType,
    w: TensorType,
    b: TensorType | None = None,
    group: Array | None = None,
    *,
    dilations: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
    **_: object,
) -> Needs | None:
    """Rows can be cut where each input row makes its own, as it does in most upsampling."""
    inputs, spans = _touched_groups(block, x, group)
    if block.cuts_from(2):
        taps, (start, stop) = w.shape[2], block.spans[2]
        is_plain = _first(strides, 1) == taps and _first(dilations, 1) == 1
        is_uncropped = not (output_shape or _first(pads, 0) or _first(output_padding, 0))
        is_whole = block.extent[2] == taps * x.shape[2] and not block.cuts_from(3)
        if not (is_plain and is_uncropped and is_whole) or start % taps or stop % taps:
            return None
        inputs = inputs.along(2, (start // taps, stop // taps))
    return inputs, Block.whole(w.shape).along(0, inputs.spans[1]), channels(block, b), spans


def _first(values: Ints, default: int) -> int:
    return values[0] if values else default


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
    groups = filter_groups(x, w, group)
    out = empty((len(x), groups[-1][1].stop, *(axis.length for axis in window)), x.dtype)
    images, planes, volume = _flat(x), _flat(out), windows.as_volume(window)
    planes[...] = 0 if b is None else b.reshape(-1, 1)
    for inputs, outputs, filters in groups:
        chosen = w[inputs, filters]
        matrix = chosen.reshape(len(chosen), -1).T
        for image, plane in zip(images[:, inputs], planes[:, outputs], strict=True):
            scatter_product(matrix, image, volume, plane)
    return out


def filter_groups(x: Array, w: Array, group: Array | None) -> list[tuple[slice, slice, slice]]:
    """Those of a transposed convolution, as `_groups` gives them."""
    spans = _filter_spans(_grouping(group), w.shape[1])
    if x.shape[1] != len(w) or len(w) % len(spans):
        raise ValueError(_mismatch(x.shape, w.shape, len(spans)))
    return [*_groups(spans, len(w) // len(spans))]


def _grouping(group: Array | None) -> _Grouping:
    if group is None:
        return 1
    return tuple(group.ravel().tolist()) if group.ndim else int(group)


def _conv_spans(group: _Grouping, x: Shape, w: Shape) -> Array:
    spans = _filter_spans(group, w[0] // group if isinstance(group, int) else w[0])
    if x[1] != len(spans) * w[1] or np.diff(spans).sum() != w[0]:
        raise ValueError(_mismatch(x, w, len(spans)))
    return spans


def _filter_spans(group: _Grouping, filters: int) -> Array:
    """`filters` is how many each group has, where no table says."""
    return np.reshape((0, filters) * group if isinstance(group, int) else group, (-1, 2))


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
        np.add(out, b.reshape(-1, *(1,) * (out.ndim - 2)), out)
    return out


def _mismatch(x: Shape, w: Shape, groups: int) -> str:
    return f"{x[1]} input channels do not fit weights {w} in {groups} group(s)"
