"""Copying a transposed or rotated view in tiles, so that reads and writes both stay in cache."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tensortap.ops.buffers import contiguous, empty
from tensortap.ops.jit.compiled import compiled, readonly
from tensortap.ops.tensors import Array

_TILE = 128
_MIN_VALUES = 1 << 16  # NumPy copies fewer than this before the tiles are even set up
_MIN_SIDE = 8  # below this, a tile is all overhead
# What moves as one element, by its bytes. Each type is a loop to compile, so there are few.
_ELEMENTS = {1: "u1", 2: "u2", 3: "S3", 4: "u4", 6: "S6", 8: "u8", 12: "S12", 16: "S16"}


def copy_in_tiles(view: Array) -> Array:
    """`view` as a contiguous array."""
    movable = view.itemsize in _ELEMENTS and not view.dtype.hasobject
    if view.flags.c_contiguous or view.size < _MIN_VALUES or not movable:
        return contiguous(view)
    out = empty(view.shape, view.dtype)
    source, target = _as_elements(view.squeeze(), out.squeeze())
    axis = _axis_to_read_along(source)
    if axis is None:
        np.copyto(target, source)
        return out
    if source.strides[axis] < 0:
        source, target = np.flip(source, axis), np.flip(target, axis)
    # Both become stacks of planes whose rows are dense; one's rows are the other's columns.
    source = np.moveaxis(source, axis, -1)[None]
    target = np.moveaxis(target, axis, -2)[None]
    for outer in np.ndindex(source.shape[:-3]):
        memory, layout = _flat(source[outer])
        planes = readonly(memory), layout, *_flat(target[outer]), source.shape[-3:]
        _transpose_planes(*planes)
    return out


def _as_elements(source: Array, target: Array) -> tuple[Array, Array]:
    """Views of plain bytes, in which a pixel whose channels stay together is one element."""
    pixel = source.shape[-1] * source.itemsize
    if source.ndim > 1 and source.strides[-1] == source.itemsize and pixel in _ELEMENTS:
        return source.view(_ELEMENTS[pixel])[..., 0], target.view(_ELEMENTS[pixel])[..., 0]
    return source.view(_ELEMENTS[source.itemsize]), target.view(_ELEMENTS[source.itemsize])


def _axis_to_read_along(source: Array) -> int | None:
    """The axis on which elements are neighbours in memory, where tiles would help."""
    if not source.flags.aligned or any(stride % source.itemsize for stride in source.strides):
        return None
    for axis, stride in enumerate(source.strides[:-1]):
        side = min(source.shape[axis], source.shape[-1])
        if abs(stride) == source.itemsize and side >= _MIN_SIDE:
            return axis
    return None


def _flat(planes: Array) -> tuple[Array, tuple[int, int, int]]:
    """The memory that the planes span, their first element's place in it, and their two steps.

    A loop over a slice of it is known to be dense, which lets it use vector registers.
    """
    steps = [stride // planes.itemsize for stride in planes.strides]
    reaches = [step * (length - 1) for step, length in zip(steps, planes.shape, strict=True)]
    forwards = planes[tuple(slice(None, None, -1 if step < 0 else 1) for step in steps)]
    memory = as_strided(forwards, (1 + sum(map(abs, reaches)),), (planes.itemsize,))
    return memory, (-sum(min(reach, 0) for reach in reaches), steps[0], steps[1])


@compiled
def _transpose_planes(
    source: Array,
    source_layout: tuple[int, int, int],
    target: Array,
    target_layout: tuple[int, int, int],
    shape: tuple[int, ...],
) -> None:
    # The padding keeps the scratch's rows from sharing a cache set, as rows of 2**n bytes do.
    scratch = np.empty((_TILE, _TILE + 8), source.dtype)
    planes, rows, columns = shape
    for plane in range(planes):
        source_plane = source_layout[0] + plane * source_layout[1]
        target_plane = target_layout[0] + plane * target_layout[1]
        for column in range(0, columns, _TILE):
            width = min(_TILE, columns - column)
            for row in range(0, rows, _TILE):
                height = min(_TILE, rows - row)
                for i in range(height):
                    read = source[source_plane + (row + i) * source_layout[2] + column :]
                    for j in range(width):
                        scratch[i, j] = read[j]
                for j in range(width):
                    written = target[target_plane + (column + j) * target_layout[2] + row :]
                    for i in range(height):
                        written[i] = scratch[i, j]
