"""Transposed convolution as matrix products over cache-sized panels of patches.

Images are (channels, values) and windows have three axes. A *row* is one line of positions along
the last axis, and a panel is a run of rows, so neither padding nor patches are ever held whole.
"""

import math

import numpy as np

from tensortap.ops.buffers import empty
from tensortap.ops.conv.windows import Window, as_table
from tensortap.ops.jit.compiled import compiled
from tensortap.ops.jit.runs import run_inside
from tensortap.ops.tensors import Array

_PANEL_VALUES = 1 << 17
_MIN_COLUMNS = 256  # below this BLAS spends its time packing the filters


def scatter_product(filters: Array, x: Array, window: Window, image: Array) -> None:
    """Add the patches filters (channels * taps, inputs) @ x (inputs, positions) to the image."""
    table, height = as_table(window), len(filters)
    row_count, width = window[0].positions * window[1].positions, window[2].positions
    step = math.ceil(max(_PANEL_VALUES // height, _MIN_COLUMNS) / width)
    scratch = empty((height * min(step, row_count) * width,), image.dtype)
    for first in range(0, row_count, step):
        stop = min(first + step, row_count)
        patches = scratch[: height * (stop - first) * width]
        np.matmul(filters, x[:, first * width : stop * width], out=patches.reshape(height, -1))
        _scatter(image.reshape(-1), patches, table, len(image), first, stop)


@compiled
def _lines(table: Array, first_row: int, stop_row: int) -> Array:
    """For each tap and row: the positions that fall inside the image, and where the first does."""
    depth, taps_d, stride_d, dilation_d, before_d, _, _ = table[0]
    height, taps_h, stride_h, dilation_h, before_h, _, rows = table[1]
    width, taps_w, stride_w, dilation_w, before_w, _, columns = table[2]
    lines = np.zeros((taps_d * taps_h * taps_w, stop_row - first_row, 3), np.uint64)
    for tap in range(len(lines)):
        shift = tap % taps_w * dilation_w - before_w
        first, stop = run_inside(shift, stride_w, columns, width)
        for row in range(first_row, stop_row):
            d = row // rows * stride_d + tap // taps_w // taps_h * dilation_d - before_d
            h = row % rows * stride_h + tap // taps_w % taps_h * dilation_h - before_h
            if 0 <= d < depth and 0 <= h < height and first < stop:
                lines[tap, row - first_row, 0] = first
                lines[tap, row - first_row, 1] = stop - first
                lines[tap, row - first_row, 2] = (d * height + h) * width + first * stride_w + shift
    return lines.reshape(-1, 3)


# Indices are unsigned below: Numba's check for negative ones stops vectorisation.


@compiled
def _scatter(
    image: Array, patches: Array, table: Array, channels: int, first_row: int, stop_row: int
) -> None:
    lines = _lines(table, first_row, stop_row)
    stride, columns = np.uint64(table[2, 2]), np.uint64(table[2, 6])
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
