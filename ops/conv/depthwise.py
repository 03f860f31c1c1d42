"""Depthwise convolution, a plane at a time.

Each plane is copied into a padded scratch with one *phase* for each offset within the stride.
There, whatever the rank, stride and dilation, a tap is one shift of the flattened scratch, so the
inner loop runs over the whole plane and not over a short row.
"""

import functools
import math

import numpy as np

from tensortap.ops.conv.windows import Window
from tensortap.ops.jit.compiled import compiled, readonly
from tensortap.ops.jit.runs import copy_run
from tensortap.ops.jit.scratch import aligned, room_for
from tensortap.ops.jit.vectors import LANES, address, load, store, zeros
from tensortap.ops.tensors import Array

_TILE = 8 * LANES  # sums that stay in registers while all the taps pass over them


def convolve_planes(
    x: Array, filters: Array, bias: Array, sources: Array, window: Window, out: Array
) -> None:
    """out[n, f] = x[n, sources[f]] convolved with filters[f]. Planes are flattened."""
    layout = _layout(window)
    size = layout[0]
    padded_room, sums_room = room_for(size + _TILE, x.dtype), room_for(size + _TILE, x.dtype)
    padded_room.fill(0)
    given = readonly(x), readonly(filters), readonly(bias), sources, out, padded_room, sums_room
    _convolve(*given, *layout[1:])


@functools.lru_cache(maxsize=256)
def _layout(window: Window) -> tuple[int, Array, Array, Array, int, int]:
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
    return (
        math.prod(shape),
        shifts,
        np.ascontiguousarray(copies),
        row_starts,
        width.stride,
        width.positions,
    )


@compiled
def _convolve(
    x: Array,
    filters: Array,
    bias: Array,
    sources: Array,
    out: Array,
    padded_room: Array,
    sums_room: Array,
    shifts: Array,
    copies: Array,
    row_starts: Array,
    stride: int,
    columns: int,
) -> None:
    padded, sums, target = aligned(padded_room), aligned(sums_room), address(out, 0)
    for number in range(len(x) * len(filters)):
        sample, index = divmod(number, len(filters))
        plane = address(x, (sample * x.shape[1] + sources[index]) * x.shape[2])
        w, offsets = address(filters, index * len(shifts)), address(shifts, 0)
        for copy in range(len(copies)):
            source = address(plane, copies[copy, 1])
            copy_run(source, stride, copies[copy, 2], address(padded, copies[copy, 0]))
        for start in range(0, row_starts[-1] + columns, _TILE):
            total = zeros(padded, _TILE)
            for tap in range(len(shifts)):
                total += w[tap] * load(padded, start + offsets[tap], _TILE)
            store(sums, start, total + bias[index])
        for row_start in row_starts:
            copy_run(address(sums, row_start), 1, columns, target)
            target = address(target, columns)
