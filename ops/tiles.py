"""Copying a transposed or rotated view in tiles, so that reads and writes both stay in cache."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tensortap.ops.buffers import contiguous, empty
from tensortap.ops.compiled import compiled
from tensortap.ops.tensors import Array

_TILE = 64
_SHORTEST_SIDE = 8  # below this, a tile is all overhead


def copy_in_tiles(view: Array) -> Array:
    """`view` as a contiguous array."""
    long_axes = [axis for axis, length in enumerate(view.shape) if length >= _SHORTEST_SIDE]
    read_axis = min(long_axes, key=lambda axis: abs(view.strides[axis]), default=None)
    written_axis = view.ndim - 1
    tileable = view.itemsize in (1, 2, 4, 8) and view.flags.aligned and not view.dtype.hasobject
    if read_axis in (None, written_axis) or written_axis not in long_axes or not tileable:
        return contiguous(view)
    out = empty(view.shape, view.dtype)
    order = [*(a for a in range(written_axis) if a != read_axis), read_axis, written_axis]
    source, target = (x.view(f"u{x.itemsize}").transpose(order)[None] for x in (view, out))
    source = as_strided(source, writeable=False)
    for outer in np.ndindex(source.shape[:-3]):
        _copy_planes(source[outer], target[outer])
    return out


@compiled
def _copy_planes(source: Array, target: Array) -> None:
    # The odd width keeps the scratch's rows from sharing a cache set, as rows of 2**n bytes do.
    scratch = np.empty((_TILE, _TILE + 1), source.dtype)
    planes, rows, columns = source.shape
    for plane in range(planes):
        for row in range(0, rows, _TILE):
            for column in range(0, columns, _TILE):
                read = source[plane, row : row + _TILE, column : column + _TILE]
                written = target[plane, row : row + _TILE, column : column + _TILE]
                for j in range(read.shape[1]):
                    for i in range(read.shape[0]):
                        scratch[j, i] = read[i, j]
                for i in range(read.shape[0]):
                    for j in range(read.shape[1]):
                        written[i, j] = scratch[j, i]
