"""Dense convolution over a window, as a matrix product over panels of patches (`panels.py`).

Filters are read where they lie. For BLAS, a patch would be copied for each tap, and BLAS would copy
the patches once more. With few filters, as in a block, those copies cost more than the product.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensortap.ops.compiled import called, compiled, compiled_brief, inlined, readonly
from tensortap.ops.launches import Divided, Launch, launch
from tensortap.ops.loops.products import TILE_FILTERS, multiply, multiply_one
from tensortap.ops.loops.runs import copy_run, run_inside
from tensortap.ops.loops.scratch import aligned_empty
from tensortap.ops.loops.turns import end_turn, take
from tensortap.ops.loops.vectors import (
    CACHE_LINE,
    LANES,
    PAIR,
    Pointer,
    address,
    pointer,
    prefetch,
    store,
    zeros,
)
from tensortap.ops.panels import panel_layout
from tensortap.ops.tensors import Array
from tensortap.ops.windows import Window

_CHANNELS_AHEAD = 2
_ENOUGH_PARTS, _FEWEST_FILTERS = 8, 4 * TILE_FILTERS  # the latter of a part
_PANELS_FOR_A_BANK, _MOST_POOLED_FILTERS = 4, 100

_Lines = tuple[Pointer, int, int, int]  # their spans and count, the stride, and the columns of each


def convolve_dense(image: Array, w: Array, bias: Array, window: Window, out: Array) -> None:
    """out (filters, positions) from image (channels, values) and w (filters, channels, taps).

    All have one type, and `out` is contiguous.
    """
    launch(_Convolution(readonly(image), window, _Bank(readonly(w), readonly(bias), out)))


class _Bank(NamedTuple):
    """Some filters, with room for their results."""

    w: Array
    bias: Array
    out: Array


class _Convolution(Divided):
    """A part is a panel or, where those are few, a group of each bank's filters over a panel."""

    def __init__(self, image: Array, window: Window, *banks: _Bank) -> None:
        layout = panel_layout(window, len(image))
        self.image, self.window, self.banks, self.panels = image, window, banks, layout.panels
        together, parts = _cut(max([len(bank.w) for bank in banks]), layout.panels)
        table = np.empty((len(banks), 4), np.int64)
        for row, bank in enumerate(banks):
            _enter(table, row, *bank)
        super().__init__(_convolve, image, table, together, *layout, parts=parts)

    def pooled_with(self, others: Sequence[Launch]) -> Divided | None:
        """Blocks of filters over one image, which is then copied once and not for each."""
        alike = [call for call in others if isinstance(call, _Convolution) and self._reads_as(call)]
        banks = [bank for call in (self, *alike) for bank in call.banks]
        can_spread = self.panels >= _PANELS_FOR_A_BANK * len(banks)
        if len(alike) == len(others) and can_spread and len(banks[0].w) <= _MOST_POOLED_FILTERS:
            return _Convolution(self.image, self.window, *banks)
        return None

    def _reads_as(self, other: "_Convolution") -> bool:
        is_same_view = self.image.__array_interface__ == other.image.__array_interface__
        return is_same_view and self.window == other.window


@functools.lru_cache(maxsize=256)
def _cut(filters: int, panels: int) -> tuple[int, int]:
    """The filters in a part, and the count of parts."""
    groups = math.ceil(_ENOUGH_PARTS / panels)
    together = _FEWEST_FILTERS * max(1, math.ceil(filters / groups / _FEWEST_FILTERS))
    return together, panels * math.ceil(filters / together)


@compiled_brief
def _enter(banks: Array, row: int, w: Array, bias: Array, out: Array) -> None:
    """As addresses, since Numba would compile a loop again for each count of arrays."""
    banks[row, 0], banks[row, 1] = w.ctypes.data, bias.ctypes.data
    banks[row, 2], banks[row, 3] = out.ctypes.data, len(w)


@compiled
def _convolve(
    image: Array,
    banks: Array,
    together: int,
    window: Array,
    lines: Array,
    offsets: Array,
    channels: int,
    pitch: int,
    rows: int,
    columns: int,
    panels: int,
    turns: Array,
) -> None:
    """Each pass over some channels is a turn at a part."""
    inputs, taps = len(image), window[0, 1] * window[1, 1] * window[2, 1]
    height, width, groups = window[1, 6], window[2, 6], (len(turns) - 1) // panels
    spans, scratch = np.empty_like(lines), aligned_empty(channels * pitch + PAIR, image.dtype)
    last_patch = np.empty(len(offsets), image.dtype)
    position, positions = 0, window[0, 6] * height * width
    for panel in range(panels):
        patches, patch = address(scratch, 0), address(last_patch, 0)
        row, column = divmod(position, width)
        count = min(rows, height - row % height) * min(columns, width - column)
        tiled = count - (count % LANES == 1)  # an odd square's last column is not worth a tile
        low, high = _locate(window, lines, row // height, row % height, column, columns, spans)
        for turn, first in enumerate(range(0, inputs, channels)):
            stop, is_copied = min(first + channels, inputs), False
            terms = patches, address(offsets, 0), (stop - first) * taps
            for group in range(groups):
                if not take(turns, panel * groups + group, turn):
                    continue
                if not is_copied:
                    planes = address(image, first * image.shape[1]), image.shape[1], stop - first
                    located = address(spans, 0), len(spans), window[2, 2], columns
                    _copy_planes(planes, located, low, high, patches, pitch)
                    for k in range(terms[2] if tiled < count else 0):
                        patch[k] = patches[offsets[k] + tiled]
                    is_copied = True
                filters = group * together, (group + 1) * together
                places = (first * taps, inputs * taps), (position, positions)
                _add_to_banks(banks, filters, places, terms, tiled, count, patch)
                end_turn(turns, panel * groups + group)
        position += count


@inlined
def _add_to_banks(
    banks: Array,
    filters: tuple[int, int],
    places: tuple[tuple[int, int], tuple[int, int]],
    terms: tuple[Pointer, Pointer, int],
    tiled: int,
    columns: int,
    last_patch: Pointer,
) -> None:
    """`places` say where the pass starts in a row of filters and of results, and a row's length."""
    (term, w_pitch), (position, out_pitch) = places
    for bank in range(len(banks)):
        w, bias = pointer(banks[bank, 0], last_patch), pointer(banks[bank, 1], last_patch)
        out, stop = pointer(banks[bank, 2], last_patch), min(filters[1], banks[bank, 3])
        for top in range(filters[0], stop, TILE_FILTERS):
            height, biases = min(TILE_FILTERS, stop - top), address(bias, top)
            weights = address(w, top * w_pitch + term), w_pitch, height
            sums = address(out, top * out_pitch + position), out_pitch, height
            multiply(weights, terms, tiled, biases, term == 0, sums)
            if tiled < columns:
                multiply_one(weights, last_patch, terms[2], biases, term == 0, sums, tiled)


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
