"""Depthwise convolution, a plane at a time.

Each plane is copied into a padded scratch with one *phase* for each offset within the stride.
There, whatever the rank, stride and dilation, a tap is one shift of the flattened scratch, so the
inner loop runs over the whole plane and not over a short row.
"""

import functools
import math

import numpy as np

from tensortap.ops.compiled import compiled, readonly
from tensortap.ops.tensors import Array
from tensortap.ops.windows import Window

_STRIP = 2048  # sums held in the first-level cache while all the taps pass over them


def convolve_planes(x: Array, filters: Array, sources: Array, window: Window, out: Array) -> None:
    """out[n, f] = x[n, sources[f]] convolved with filters[f]. Planes are flattened."""
    size, shifts, copies, row_starts = _layout(window)
    scratch = np.zeros(size, x.dtype)
    stride, columns = window[2].stride, window[2].positions
    x, filters = readonly(x), readonly(filters)
    _convolve(x, filters, sources, scratch, shifts, copies, row_starts, stride, columns, out)


@functools.lru_cache(maxsize=256)
def _layout(window: Window) -> tuple[int, Array, Array, Array]:
    """The scratch's size, each tap's shift, the copies that fill it, and the output's rows."""
    lengths = [axis.positions + (axis.reach - 1) // axis.stride for axis in window]
    shape = (*(min(axis.stride, axis.reach) for axis in window), *lengths)
    strides = [axis.stride for axis in window]

    def flat(*padded: Array) -> Array:
        """Where the padded image's coordinates lie in the scratch; -1 where no tap reads them."""
        grid = np.meshgrid(*padded, indexing="ij")
        quotients, phases = zip(*map(np.divmod, grid, strides), strict=True)
        index = np.stack([*phases, *quotients]).reshape(6, -1)
        inside = (shape > index.T).all(axis=1)
        return np.where(inside, np.ravel_multi_index(tuple(index), shape, mode="clip"), -1)

    depth, height, width = window
    shifts = flat(*(np.arange(axis.taps) * axis.dilation for axis in window))
    rows = [np.arange(axis.positions) * axis.stride for axis in (depth, height)]
    row_starts = flat(*rows, np.zeros(1, np.int64))

    firsts = np.arange(min(width.stride, width.length))
    targets = flat(
        *(np.arange(axis.length) + axis.before for axis in (depth, height)), firsts + width.before
    )
    origins = np.add.outer(np.arange(depth.length * height.length) * width.length, firsts).ravel()
    available = -((firsts - width.length) // width.stride)
    counts = np.minimum(available, lengths[2] - (firsts + width.before) // width.stride)
    copies = np.stack([targets, origins, np.resize(counts, targets.size)], axis=1)[targets >= 0]
    unsigned = (np.ascontiguousarray(table, np.uint64) for table in (shifts, copies, row_starts))
    return (math.prod(shape), next(unsigned), next(unsigned), next(unsigned))


# Indices are unsigned below: Numba's check for negative ones stops vectorisation.


@compiled
def _convolve(
    x: Array,
    filters: Array,
    sources: Array,
    scratch: Array,
    shifts: Array,
    copies: Array,
    row_starts: Array,
    stride: int,
    columns: int,
    out: Array,
) -> None:
    width = np.uint64(columns)
    sums = np.empty(row_starts[-1] + width, x.dtype)
    for sample in range(len(x)):
        for index in range(len(filters)):
            _fill(scratch, x[sample, sources[index]], copies, np.uint64(stride))
            for start in range(0, sums.size, _STRIP):
                _sum_taps(sums[start : start + _STRIP], scratch[start:], shifts, filters[index])
            plane, target = out[sample, index], np.uint64(0)
            for row_start in row_starts:
                for i in range(width):
                    plane[target + i] = sums[row_start + i]
                target += width


@compiled
def _fill(scratch: Array, plane: Array, copies: Array, stride: np.uint64) -> None:
    for copy in range(len(copies)):
        target, origin, count = copies[copy, 0], copies[copy, 1], copies[copy, 2]
        if stride == 1:
            for i in range(count):
                scratch[target + i] = plane[origin + i]
        elif stride == 2:
            for i in range(count):
                scratch[target + i] = plane[origin + i + i]
        else:
            for i in range(count):
                scratch[target + i] = plane[origin + i * stride]


@compiled
def _sum_taps(sums: Array, scratch: Array, s: Array, w: Array) -> None:
    # Several taps to a pass. Fives and fours make up the usual kernels: 9, 25 and 49 taps.
    sums[:] = 0
    t = 0
    while t + 5 <= w.size:
        five = (s[t], s[t + 1], s[t + 2], s[t + 3], s[t + 4])
        _add_taps(sums, scratch, five, (w[t], w[t + 1], w[t + 2], w[t + 3], w[t + 4]))
        t += 5
    if t + 4 == w.size:
        four = (s[t], s[t + 1], s[t + 2], s[t + 3])
        _add_taps(sums, scratch, four, (w[t], w[t + 1], w[t + 2], w[t + 3]))
    else:
        for tap in range(t, w.size):
            _add_taps(sums, scratch, (s[tap],), (w[tap],))


@compiled
def _add_taps(
    sums: Array, scratch: Array, shifts: tuple[np.uint64, ...], weights: tuple[np.float32, ...]
) -> None:
    for i in range(np.uint64(sums.size)):
        total = sums[i]
        for tap in range(len(shifts)):
            total += weights[tap] * scratch[shifts[tap] + i]
        sums[i] = total
