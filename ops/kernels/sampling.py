"""Operators that read an image at fractional positions."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from tensortap.ops.blocks import Block
from tensortap.ops.conv.windows import Ints, sliding
from tensortap.ops.kernels.registry import Attributes, op
from tensortap.ops.kernels.resize import cubic_filter, linear_filter
from tensortap.ops.kernels.rules import Needs, leading
from tensortap.ops.tensors import Array, TensorType

_FILTERS = {"cubic": (cubic_filter, range(-1, 3)), "linear": (linear_filter, range(2))}


def _grid_blocks(block: Block, x: TensorType, grid: TensorType, **_: object) -> Needs | None:
    return None if block.cuts_from(2) else (leading(block, x, 2), leading(block, grid, 1))


def _reflected(at: Array, low: float, high: float) -> Array:
    span = high - low
    return np.asarray(high - np.abs((at - low) % (2 * span) - span)) if span else at * 0 + low


def _neighbours(
    at: Array, length: int, mode: str, padding: str, align_corners: int
) -> Iterator[tuple[Array, Array]]:
    """On one axis, each neighbour's indices and weights. `at` runs from -1 to 1 over the image."""
    low, high = (0.0, length - 1.0) if align_corners else (-0.5, length - 0.5)
    at = low + (at + 1) / 2 * (high - low)
    if mode == "nearest":
        taps = [(np.rint(at), np.ones_like(at))]
    else:
        weigh, shifts = _FILTERS[mode]
        taps = [(tap, weigh(np.abs(tap - at))) for tap in (np.floor(at) + n for n in shifts)]
    for tap, weight in taps:
        if padding == "reflection":
            tap = _reflected(tap, low, high)
        elif padding == "zeros":
            weight = weight * ((tap >= 0) & (tap < length))
        yield np.nan_to_num(tap).clip(0, length - 1).astype(np.intp), weight


def _known_modes(given: Attributes) -> bool:
    return given.get("mode", "linear").removeprefix("bi") in ("nearest", *_FILTERS)


@op("GridSample", blocks=_grid_blocks, when=_known_modes)
def grid_sample(
    x: Array,
    grid: Array,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Array:
    image, points = x.shape[2:], math.prod(grid.shape[1:-1])
    planes = x.reshape(*x.shape[:2], math.prod(image))
    out = np.zeros((*x.shape[:2], points), np.result_type(x, np.float32))
    places = grid.reshape(len(grid), points, len(image))[..., ::-1]  # the grid lists x first
    per_axis = (
        _neighbours(places[..., axis], length, mode.removeprefix("bi"), padding_mode, align_corners)
        for axis, length in enumerate(image)
    )
    for corner in itertools.product(*per_axis):
        indices, weights = zip(*corner, strict=True)
        flat, weight = np.ravel_multi_index(indices, image), np.prod(weights, axis=0)
        for sample in range(len(x)):
            out[sample] += planes[sample].take(flat[sample], axis=1) * weight[sample]
    return out.reshape(*x.shape[:2], *grid.shape[1:-1])


def _deformed_blocks(
    block: Block,
    x: TensorType,
    w: TensorType,
    shifts: TensorType,
    bias: TensorType | None = None,
    mask: TensorType | None = None,
    **_: object,
) -> Needs | None:
    x_part, shifts_part, mask_part = (
        None if y is None else leading(block, y, 1) for y in (x, shifts, mask)
    )
    return None if block.cuts_from(1) else (x_part, None, shifts_part, None, mask_part)


@op("DeformConv", blocks=_deformed_blocks)
def deform_conv(
    x: Array,
    w: Array,
    shifts: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    *,
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    offset_group: int = 1,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    """A tap at a time: its shifted positions are sampled, and multiplied by its weights."""
    window = sliding(x.shape[2:], w.shape[2:], strides, dilations, pads, "NOTSET")
    positions, parts = tuple(axis.positions for axis in window), len(x) * offset_group
    shifts = shifts.reshape(parts, -1, len(window), *positions)
    out = np.zeros((len(x), group, len(w) // group, math.prod(positions)), x.dtype)
    for number, tap in enumerate(np.ndindex(*w.shape[2:])):
        places = zip(
            window,
            np.indices(positions, np.float64),  # so that a whole place survives its scaling
            tap,
            shifts[:, number].swapaxes(0, 1),
            strict=True,
        )
        grid = [
            (2 * (at * a.stride + (k * a.dilation - a.before) + shift) + 1) / a.length - 1
            for a, at, k, shift in places
        ]
        seen = grid_sample(x.reshape(parts, -1, *x.shape[2:]), np.stack(grid[::-1], -1))
        if mask is not None:
            seen *= mask.reshape(parts, -1, 1, *positions)[:, number]
        out += w[..., *tap].reshape(*out.shape[1:3], -1) @ seen.reshape(
            *out.shape[:2], -1, out.shape[3]
        )
    out = out.reshape(len(x), len(w), *positions)
    return out if bias is None else np.asarray(out + bias.reshape(-1, *(1,) * len(positions)))


def _roi_blocks(block: Block, x: TensorType, *per_roi: TensorType, **_: object) -> Needs | None:
    if block.cuts_from(2):
        return None
    planes = Block.whole(x.shape).along(1, block.spans[1])
    return planes, *(leading(block, operand, 1) for operand in per_roi)


def _bin_weights(start: float, span: float, bins: int, ratio: int, length: int) -> Array:
    """On one axis, each pixel's weight in the mean of each bin's evenly spaced points."""
    points = ratio if ratio > 0 else max(math.ceil(span / bins), 0)
    at = start + (np.arange(bins * points) + 0.5) * span / (bins * max(points, 1))
    weights = linear_filter(np.abs(at.clip(0, length - 1)[:, None] - np.arange(length)))
    weights[(at < -1) | (at > length)] = 0
    return np.asarray(weights.reshape(bins, points, length).sum(axis=1) / max(points, 1))


def _roi_align(
    x: Array,
    rois: Array,
    samples: Array,
    *,
    coordinate_transformation_mode: str,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Array:
    """The mean of bilinear samples is separable: a product with a matrix on either side."""
    out = np.empty((len(rois), x.shape[1], output_height, output_width), x.dtype)
    centred = coordinate_transformation_mode == "half_pixel"
    corners = rois * spatial_scale - (0.5 if centred else 0)
    spans = np.maximum(corners[:, 2:] - corners[:, :2], -np.inf if centred else 1)
    for roi, ((left, top), (width, height)) in enumerate(zip(corners[:, :2], spans, strict=True)):
        down = _bin_weights(top, height, output_height, sampling_ratio, x.shape[2])
        across = _bin_weights(left, width, output_width, sampling_ratio, x.shape[3])
        rows, columns = (np.flatnonzero(weights.any(axis=0)) for weights in (down, across))
        patch = x[samples[roi]][:, rows[:, None], columns]
        out[roi] = down[:, rows].astype(x.dtype) @ patch @ across[:, columns].T.astype(x.dtype)
    return out


for _since, _default in ((10, "output_half_pixel"), (16, "half_pixel")):
    op("RoiAlign", since=_since, blocks=_roi_blocks, when=lambda given: given.get("mode") != "max")(
        functools.partial(_roi_align, coordinate_transformation_mode=_default)
    )


def _bins(first: int, last: int, count: int) -> list[slice]:
    """On one axis, the pixels of each bin. The edges are found in float32, as runtimes do."""
    size = np.float32(max(last - first + 1, 1)) / np.float32(count)
    edges = np.arange(count + 1, dtype=np.float32) * size
    spans = np.stack([np.floor(edges[:-1]), np.ceil(edges[1:])], axis=1) + first
    return [slice(*span) for span in spans.clip(0).astype(int)]


@op("MaxRoiPool", blocks=_roi_blocks)
def max_roi_pool(
    x: Array, rois: Array, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0
) -> Array:
    """A region is (sample, left, top, right, bottom). A bin outside the image gives 0."""
    out = np.zeros((len(rois), x.shape[1], *pooled_shape), x.dtype)
    scaled = rois[:, 1:] * spatial_scale
    corners = np.trunc(scaled + np.copysign(0.5, scaled, dtype=np.float64)).astype(int)
    for roi, (left, top, right, bottom) in enumerate(corners):
        if not 0 <= (sample := int(rois[roi, 0])) < len(x):
            raise ValueError(f"region {roi} is of sample {sample}, in a batch of {len(x)}")
        down, across = _bins(top, bottom, pooled_shape[0]), _bins(left, right, pooled_shape[1])
        for row, column in np.ndindex(*pooled_shape):
            if (patch := x[sample, :, down[row], across[column]]).size:
                out[roi, :, row, column] = patch.max(axis=(1, 2))
    return out
