"""How a dense convolution's output is cut up, and how its image is laid out in scratch.

The output is cut into cache-sized *panels*, each a run of whole rows or a part of one. For a panel,
the image rows that it reads are copied into scratch as *lines*: padded, and already shifted and
strided for one column of taps. Every tap is then one offset into the scratch, and the taps of a
column share their lines.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from tensortap.ops.conv.windows import Axis, Window, as_table
from tensortap.ops.jit.products import TERMS_AHEAD
from tensortap.ops.jit.vectors import CACHE_LINE, LANES, PAIR
from tensortap.ops.tensors import Array

_MIN_TERMS, _MAX_TERMS = 160, 1200  # of a sum, in one pass
_PANEL_VALUES = 32_000  # of scratch, which stays in the second-level cache
_MIN_COLUMNS, _MAX_COLUMNS = 4 * PAIR, 1024


class Layout(NamedTuple):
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
    panels: int


@functools.lru_cache(maxsize=256)
def panel_layout(window: Window, inputs: int) -> Layout:
    depth, height, width = window
    taps = depth.taps * height.taps * width.taps
    positions = depth.positions * height.positions * width.positions
    copies = depth.taps * min(height.stride, height.taps) * width.taps
    # A small image has longer passes, since reading its filters in long runs is what matters.
    terms = min(max(_PANEL_VALUES * taps // (copies * positions), _MIN_TERMS), _MAX_TERMS)
    channels = _evenly(inputs, max(1, terms // taps))
    max_columns = min(max(_PANEL_VALUES // (channels * copies), _MIN_COLUMNS), _MAX_COLUMNS)
    columns = min(
        PAIR * _evenly(math.ceil(width.positions / PAIR), max_columns // PAIR), width.positions
    )
    rows = _panel_rows(height, columns, max_columns) if columns == width.positions else 1
    lines, first_lines = _lines(window, rows)
    # An odd number of cache lines spreads the channels over the cache's sets.
    pitch = (math.ceil(len(lines) * columns / CACHE_LINE) | 1) * CACHE_LINE
    offsets = np.add.outer(np.arange(channels) * pitch, first_lines * columns)
    offsets = np.resize(offsets, offsets.size + TERMS_AHEAD)
    panels = depth.positions * math.ceil(height.positions / rows)
    panels *= math.ceil(width.positions / columns)
    return Layout(as_table(window), lines, offsets, channels, pitch, rows, columns, panels)


def _evenly(count: int, max_length: int) -> int:
    """The length of the fewest equal parts that are no longer than `max_length`."""
    return math.ceil(count / math.ceil(count / max_length))


def _panel_rows(height: Axis, columns: int, max_columns: int) -> int:
    """The count that leaves the fewest idle lanes, among the larger ones that fit."""

    def vectors(rows: int) -> int:
        panels, rest = divmod(height.positions, rows)
        return panels * math.ceil(rows * columns / LANES) + math.ceil(rest * columns / LANES)

    fitting = min(height.positions, math.ceil(max_columns / columns))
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
