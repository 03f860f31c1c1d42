"""Transposed convolution as matrix products over cache-sized panels of patches.

Images are (channels, values) and windows have three axes. A *row* is one line of positions along
the last axis, and a panel is a run of rows, so neither padding nor patches are ever held whole.
"""

import functools
import math

import numpy as np

from tensortap.ops.buffers import empty
from tensortap.ops.conv.windows import Window
from tensortap.ops.jit.compiled import compiled
from tensortap.ops.tensors import Array

_PANEL_VALUES = 1 << 17
_MIN_COLUMNS = 256  # below this BLAS spends its time packing the filters


def scatter_product(filters: Array, x: Array, window: Window, image: Array) -> None:
    """Add the patches filters (channels * taps, inputs) @ x (inputs, positions) to the image."""
    height = len(filters)
    row_count, width = window[0].positions * window[1].positions, window[2].positions
    step = math.ceil(max(_PANEL_VALUES // height, _MIN_COLUMNS) / width)
    scratch = empty((height * min(step, row_count) * width,), image.dtype)
    for first in range(0, row_count, step):
        stop = min(first + step, row_count)
        patches = scratch[: height * (stop - first) * width]
        np.matmul(filters, x[:, first * width : stop * width], out=patches.reshape(height, -1))
        lines = _lines(window, first, stop)
        _scatter(image.reshape(-1), patches, lines, len(image), window[2].stride, width)


@functools.lru_cache(256)
def _lines(window: Window, first_row: int, stop_row: int) -> Array:
    """For each tap and row: the positions that fall inside the image, and where the first does."""
    depth, height, width = window
    taps = np.indices([axis.taps for axis in window]).reshape(3, -1, 1)
    d, h, shift = (tap * x.dilation - x.before for tap, x in zip(taps, window, strict=True))
    fronts, rows = np.divmod(np.arange(first_row, stop_row), height.positions)
    d, h = d + fronts * depth.stride, h + rows * height.stride
    first = np.maximum(0, -(shift // width.stride))
    stop = np.minimum(width.positions, (width.length - 1 - shift) // width.stride + 1)
    inside = (d >= 0) & (d < depth.length) & (h >= 0) & (h < height.length) & (first < stop)
    target = (d * height.length + h) * width.length + first * width.stride + shift
    lines = np.stack([x * inside for x in (first, stop - first, target)], -1)
    return lines.reshape(-1, 3).astype(np.uint64)


# Indices are unsigned below: Numba's check for negative ones stops vectorisation.


@compiled
def _scatter(
    image: Array, patches: Array, lines: Array, channels: int, step: int, width: int
) -> None:
    stride, columns = np.uint64(step), np.uint64(width)
    line_start = np.uint64(0)
    for channel in range(channels):
        plane = np.uint64(channel * (image.size // channels))
        for line in range(len(lines)):
            first, count, target = lines[line, 0], lines[line, 1], plane + lines[line, 2]
            if stride == 1:
                for i in range(count):
                    image[target + i] += patches[line_start + first + i]
            else:
                for i in range(count):
                    image[target + i * stride] += patches[line_start + first + i]
            line_start += columns
