"""Dense convolution over a window, as a matrix product over panels of patches.

The output is cut into cache-sized *panels*, each a run of whole rows or a part of one. For a panel,
the image rows that it reads are copied into scratch as *lines*: padded, and already shifted and
strided for one column of taps. Every tap is then one offset into the scratch, and the taps of a
column share their lines. Filters are read where they lie.

For BLAS, a patch would be copied for each tap, and BLAS would copy the patches once more. With few
filters, as in a block of them, those copies cost more than the product.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from tensortap.ops.compiled import compiled, inlined, readonly
from tensortap.ops.launches import launch
from tensortap.ops.loops.products import TERMS_AHEAD, TILE_FILTERS, multiply, multiply_one
from tensortap.ops.loops.runs import copy_run
from tensortap.ops.loops.scratch import aligned_empty
from tensortap.ops.loops.vectors import (
    CACHE_LINE,
    LANES,
    PAIR,
    Pointer,
    address,
    prefetch,
    store,
    zeros,
)
from tensortap.ops.tensors import Array
from tensortap.ops.windows import Axis, Window, as_table

_FEWEST_TERMS, _MOST_TERMS = 160, 1200  # of a sum, in one pass
_PANEL_VALUES = 32_000  # of scratch, which stays in the second-level cache
_FEWEST_COLUMNS, _MOST_COLUMNS = 4 * PAIR, 1024
_CHANNELS_AHEAD = 2


class _Layout(NamedTuple):
    """`lines` has each line's depth, row and column in the image, for a panel at the origin.

    One pass takes `channels`, which lie `pitch` apart, and its terms are at `offsets`.
    """

    window: Array
    lines: Array
    offsets: Array
    channels: int
    pitch: int
    rows: int
    columns: int


def convolve_dense(image: Array, w: Array, bias: Array, window: Window, out: Array) -> None:
    """out (filters, positions) from image (channels, values) and w (filters, channels, taps)."""
    launch(
        _convolve, readonly(image), readonly(w), readonly(bias), out, *_layout(window, len(image))
    )


@functools.lru_cache(maxsize=256)
def _layout(window: Window, inputs: int) -> _Layout:
    depth, height, width = window
    taps = depth.taps * height.taps * width.taps
    positions = depth.positions * height.positions * width.positions
    copies = depth.taps * min(height.stride, height.taps) * width.taps
    # A small image has longer passes, since reading its filters in long runs is what matters.
    terms = min(max(_PANEL_VALUES * taps // (copies * positions), _FEWEST_TERMS), _MOST_TERMS)
    channels = _evenly(inputs, max(1, terms // taps))
    most = min(max(_PANEL_VALUES // (channels * copies), _FEWEST_COLUMNS), _MOST_COLUMNS)
    columns = min(PAIR * _evenly(math.ceil(width.positions / PAIR), most // PAIR), width.positions)
    rows = _panel_rows(height, columns, most) if columns == width.positions else 1
    lines, first_lines = _lines(window, rows)
    # An odd number of cache lines spreads the channels over the cache's sets.
    pitch = (math.ceil(len(lines) * columns / CACHE_LINE) | 1) * CACHE_LINE
    offsets = np.add.outer(np.arange(channels) * pitch, first_lines * columns)
    offsets = np.resize(offsets, offsets.size + TERMS_AHEAD)
    return _Layout(as_table(window), lines, offsets, channels, pitch, rows, columns)


def _evenly(count: int, most: int) -> int:
    """The length of the fewest equal parts that are no longer than `most`."""
    return math.ceil(count / math.ceil(count / most))


def _panel_rows(height: Axis, columns: int, most: int) -> int:
    """The count that leaves the fewest idle lanes, among the larger ones that fit."""

    def vectors(rows: int) -> int:
        panels, rest = divmod(height.positions, rows)
        return panels * math.ceil(rows * columns / LANES) + math.ceil(rest * columns / LANES)

    fitting = min(height.positions, math.ceil(most / columns))
    return min(range(fitting, fitting // 2, -1), key=vectors)


def _lines(window: Window, rows: int) -> tuple[Array, Array]:
    """The distinct lines that so many rows read, and the number of each tap's first."""
    d, h, w = np.meshgrid(*(np.arange(a.taps) * a.dilation for a in window), indexing="ij")
    stride = window[1].stride
    # Sorted by these keys, the lines of each tap follow one another.
    keys = np.stack([d, w, h % stride, h], -1).reshape(-1, 1, 4)
    keys = keys + np.outer(np.arange(rows), [0, 0, 0, stride])
    lines, numbers = np.unique(keys.reshape(-1, 4), axis=0, return_inverse=True)
    places = lines[:, [0, 3, 1]] - [axis.before for axis in window]
    return np.ascontiguousarray(places), numbers.ravel()[::rows]


@compiled
def _convolve(
    image: Array,
    w: Array,
    bias: Array,
    out: Array,
    window: Array,
    lines: Array,
    offsets: Array,
    channels: int,
    pitch: int,
    rows: int,
    columns: int,
) -> None:
    (filters, inputs, taps), positions = w.shape, out.shape[1]
    height, width = window[1, 6], window[2, 6]
    spans, scratch = np.empty_like(lines), aligned_empty(channels * pitch + PAIR, image.dtype)
    position, last_patch = 0, np.empty(len(offsets), image.dtype)
    while position < positions:
        patches = address(scratch, 0)
        row, column = divmod(position, width)
        count = min(rows, height - row % height) * min(columns, width - column)
        tiled = count - (count % LANES == 1)  # an odd square's last column is not worth a tile
        low, high = _locate(window, lines, row // height, row % height, column, columns, spans)
        for first in range(0, inputs, channels):
            stop = min(first + channels, inputs)
            for channel in range(first, stop):
                plane = address(image, channel * image.shape[1])
                for i in range(low, min(high, low + 2 * pitch), CACHE_LINE):
                    prefetch(plane, _CHANNELS_AHEAD * image.shape[1] + i)
                target = address(patches, (channel - first) * pitch)
                _copy_lines(plane, spans, window[2, 2], columns, target)
            terms = patches, address(offsets, 0), (stop - first) * taps
            for k in range(terms[2] if tiled < count else 0):
                last_patch[k] = patches[offsets[k] + tiled]
            for top in range(0, filters, TILE_FILTERS):
                tile_height = min(TILE_FILTERS, filters - top)
                weights = address(w, (top * inputs + first) * taps), inputs * taps, tile_height
                sums = address(out, top * positions + position), positions, tile_height
                biases, is_first = address(bias, top), first == 0
                multiply(weights, terms, tiled, biases, is_first, sums)
                if tiled < count:
                    patch = address(last_patch, 0)
                    multiply_one(weights, patch, terms[2], biases, is_first, sums, tiled)
        position += count


@inlined
def _locate(
    window: Array, lines: Array, slab: int, row: int, column: int, columns: int, spans: Array
) -> tuple[int, int]:
    """For each line: the columns that fall inside the image, and where the first of them does.

    Returns the stretch of a channel that holds them all.
    """
    depth, height, width, stride = window[0, 0], window[1, 0], window[2, 0], window[2, 2]
    low, high = depth * height * width, 0
    for line in range(len(lines)):
        d, h = slab * window[0, 2] + lines[line, 0], row * window[1, 2] + lines[line, 1]
        shift = column * stride + lines[line, 2]
        first = max(0, -(shift // stride))
        stop = min(columns, (width - 1 - shift) // stride + 1)
        inside = 0 <= d < depth and 0 <= h < height and first < stop
        spans[line, 0], spans[line, 1] = (first, stop) if inside else (0, 0)
        spans[line, 2] = (d * height + h) * width + first * stride + shift
        if inside:
            low = min(low, spans[line, 2])
            high = max(high, spans[line, 2] + (stop - first) * stride)
    return low, high


@inlined
def _copy_lines(plane: Pointer, spans: Array, stride: int, columns: int, target: Pointer) -> None:
    """Padding goes in whole vectors. What runs past its end is written over."""
    padding = zeros(target, LANES)
    for line in range(len(spans)):
        first, stop = spans[line, 0], spans[line, 1]
        for i in range(0, first, LANES):
            store(target, i, padding)
        copy_run(address(plane, spans[line, 2]), stride, stop - first, address(target, first))
        for i in range(stop, columns, LANES):
            store(target, i, padding)
        target = address(target, columns)
