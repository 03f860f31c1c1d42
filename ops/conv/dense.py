"""Dense convolution over a window, as a matrix product over panels of patches (`panels.py`).

Filters are read where they lie. For BLAS, a patch would be copied for each tap, and BLAS would copy
the patches once more. With few filters, as in a block, those copies cost more than the product.
"""

import numpy as np

from tensortap.ops.conv.panels import panel_layout
from tensortap.ops.conv.windows import Window, pointwise
from tensortap.ops.jit.ahead import CompiledAhead
from tensortap.ops.jit.compiled import called, compiled, inlined, readonly
from tensortap.ops.jit.products import TILE_FILTERS, multiply, multiply_one
from tensortap.ops.jit.runs import copy_run, run_inside
from tensortap.ops.jit.scratch import aligned, room_for
from tensortap.ops.jit.vectors import (
    CACHE_LINE,
    LANES,
    PAIR,
    Pointer,
    address,
    prefetch,
    store,
    zeros,
)
from tensortap.ops.tensors import FLOAT32, Array

_CHANNELS_AHEAD = 2

_Lines = tuple[Pointer, int, int, int]  # their spans and count, the stride, and the columns of each


def convolve_dense(image: Array, w: Array, bias: Array, window: Window, out: Array) -> None:
    """out (filters, positions) from image (channels, values) and w (filters, channels, taps).

    All have one type, and `out` is contiguous.
    """
    _AHEAD.wait()
    table, lines, offsets, channels, pitch, *panels = panel_layout(window, len(image))
    rooms = room_for(channels * pitch + PAIR, image.dtype), room_for(len(offsets), image.dtype)
    given = readonly(image), readonly(w), readonly(bias), out, *rooms, np.empty_like(lines)
    _convolve(*given, table, lines, offsets, channels, pitch, *panels)


def convolve_once() -> None:
    ones = np.ones((1, 1, 1), FLOAT32)
    convolve_dense(ones[0], ones, ones[0, 0], pointwise(1), np.empty_like(ones[0]))


_AHEAD = CompiledAhead(convolve_once)  # it takes as long as all else that most models need


@compiled
def _convolve(
    image: Array,
    w: Array,
    bias: Array,
    out: Array,
    room: Array,
    last_patch: Array,
    spans: Array,
    window: Array,
    lines: Array,
    offsets: Array,
    channels: int,
    pitch: int,
    rows: int,
    columns: int,
    panels: int,
) -> None:
    """Each panel takes a pass for so many `channels`."""
    inputs, taps = len(image), window[0, 1] * window[1, 1] * window[2, 1]
    height, width, position = window[1, 6], window[2, 6], 0
    patches, patch = aligned(room), address(last_patch, 0)
    for _ in range(panels):
        row, column = divmod(position, width)
        count = min(rows, height - row % height) * min(columns, width - column)
        tiled = count - (count % LANES == 1)  # an odd square's last column is not worth a tile
        low, high = _locate(window, lines, row // height, row % height, column, columns, spans)
        for first in range(0, inputs, channels):
            stop = min(first + channels, inputs)
            terms = patches, address(offsets, 0), (stop - first) * taps
            planes = address(image, first * image.shape[1]), image.shape[1], stop - first
            located = address(spans, 0), len(spans), window[2, 2], columns
            _copy_planes(planes, located, low, high, patches, pitch)
            for k in range(terms[2] if tiled < count else 0):
                patch[k] = patches[offsets[k] + tiled]
            for top in range(0, len(w), TILE_FILTERS):
                filters, biases = min(TILE_FILTERS, len(w) - top), address(bias, top)
                weights = address(w, (top * inputs + first) * taps), inputs * taps, filters
                sums = address(out, top * out.shape[1] + position), out.shape[1], filters
                multiply(weights, terms, tiled, biases, first == 0, sums)
                if tiled < count:
                    multiply_one(weights, patch, terms[2], biases, first == 0, sums, tiled)
        position += count


@inlined
def _locate(
    window: Array, lines: Array, front: int, row: int, column: int, columns: int, spans: Array
) -> tuple[int, int]:
    """For each line: the columns that fall inside the image, and where the first of them does.

    Returns the stretch of a channel that holds them all.
    """
    depth, height, width, stride = window[0, 0], window[1, 0], window[2, 0], window[2, 2]
    low, high = depth * height * width, 0
    for line in range(len(lines)):
        d, h = front * window[0, 2] + lines[line, 0], row * window[1, 2] + lines[line, 1]
        shift = column * stride + lines[line, 2]
        first, stop = run_inside(shift, stride, columns, width)
        inside = 0 <= d < depth and 0 <= h < height and first < stop
        spans[line, 0], spans[line, 1] = (first, stop) if inside else (0, 0)
        spans[line, 2] = (d * height + h) * width + first * stride + shift
        if inside:
            low = min(low, spans[line, 2])
            high = max(high, spans[line, 2] + (stop - first) * stride)
    return low, high


@called
def _copy_planes(
    planes: tuple[Pointer, int, int], lines: _Lines, low: int, high: int, to: Pointer, pitch: int
) -> None:
    """`planes` are the first channel, the distance to the next, and their count."""
    first, distance, count = planes
    for channel in range(count):
        plane = address(first, channel * distance)
        for i in range(low, min(high, low + 2 * pitch), CACHE_LINE):
            prefetch(plane, _CHANNELS_AHEAD * distance + i)
        _copy_lines(plane, lines, address(to, channel * pitch))


@inlined
def _copy_lines(plane: Pointer, lines: _Lines, target: Pointer) -> None:
    """Padding goes in whole vectors. What runs past its end is written over."""
    (spans, count, stride, columns), padding = lines, zeros(target, LANES)
    for line in range(count):
        first, stop, origin = spans[3 * line], spans[3 * line + 1], spans[3 * line + 2]
        for i in range(0, first, LANES):
            store(target, i, padding)
        copy_run(address(plane, origin), stride, stop - first, address(target, first))
        for i in range(stop, columns, LANES):
            store(target, i, padding)
        target = address(target, columns)
