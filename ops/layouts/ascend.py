"""Ascend's formats. Each cuts some axes into blocks, padded with zeros, and reorders the parts.

A part of a tensor that starts on a block's edge packs to a part of the packed tensor, so blocks of
a tensor are packed independently.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tensortap.ops.buffers import empty
from tensortap.ops.layouts.registry import Layout, register
from tensortap.ops.tensors import Array, DType, Shape, TensorType

N0 = 16


def c0_of(dtype: DType) -> int:
    """The length of a block of channels."""
    return 32 if dtype.itemsize == 1 else 16


class _Tiling(NamedTuple):
    """`shape` is the plain one, as the format sees it. `blocks` has each cut axis's block length.

    A cut axis becomes two, and `order` permutes all the axes that there are then. The first
    `merged` of those are stored as one.
    """

    shape: Shape
    blocks: dict[int, int]
    order: tuple[int, ...]
    merged: int = 1

    @property
    def packed_shape(self) -> Shape:
        tiled = self._tiled_shape()
        return math.prod(tiled[: self.merged]), *tiled[self.merged :]

    def _tiled_shape(self) -> Shape:
        split: list[int] = []
        for axis, length in enumerate(self.shape):
            block = self.blocks.get(axis)
            split += (math.ceil(length / block), block) if block else (length,)
        return tuple(split[axis] for axis in self.order)

    def pack(self, x: Array) -> Array:
        packed = empty(self.packed_shape, x.dtype)
        if packed.size > x.size:
            packed.fill(0)
        for plain, tiles in self._matching_views(x, packed):
            tiles[...] = plain
        return packed

    def unpack(self, packed: Array) -> Array:
        x = empty(self.shape, packed.dtype)
        for plain, tiles in self._matching_views(x, packed):
            plain[...] = tiles
        return x

    def _matching_views(self, x: Array, packed: Array) -> Iterator[tuple[Array, Array]]:
        """Views that hold the same elements in the same order, and together all but the padding."""
        split = packed.reshape(self._tiled_shape()).transpose(np.argsort(self.order))
        for runs in itertools.product(*map(self._runs, range(len(self.shape)))):
            tiles = split[tuple(index for _, *indices in runs for index in indices)]
            plain = x.reshape(self.shape)[tuple(run[0] for run in runs)]
            yield plain.reshape(tiles.shape), tiles

    def _runs(self, axis: int) -> list[tuple[slice, ...]]:
        """Full blocks, then the rest: a slice of the axis, and slices of the axes it becomes."""
        if axis not in self.blocks:
            return [(slice(None), slice(None))]
        full, rest = divmod(self.shape[axis], self.blocks[axis])
        edge = full * self.blocks[axis]
        last = [(slice(edge, None), slice(full, None), slice(rest))] if rest else []
        return [(slice(edge), slice(full), slice(None)), *last]


def _layout(name: str, tile: Callable[[Shape, int], _Tiling]) -> Layout:
    def packed_shape(x: TensorType) -> Shape:
        return tile(x.shape, c0_of(x.dtype)).packed_shape

    def pack(x: Array) -> Array:
        return tile(x.shape, c0_of(x.dtype)).pack(x)

    def unpack(packed: Array, shape: Shape) -> Array:
        tiling = tile(shape, c0_of(packed.dtype))
        if packed.shape != (expected := tiling.packed_shape):
            raise ValueError(f"a tensor of shape {shape} packs to {expected}, not {packed.shape}")
        return tiling.unpack(packed).reshape(shape)

    return Layout(name, packed_shape, pack, unpack)


def _of_rank(shape: Shape, rank: int) -> Shape:
    """A 1-D convolution runs as a 2-D one over a single row."""
    widened = (*shape[:2], 1, shape[2]) if (len(shape), rank) == (3, 4) else shape
    if len(widened) != rank:
        raise ValueError(f"the format holds {rank} axes, not {len(shape)}")
    return widened


def _nc1hwc0(shape: Shape, c0: int) -> _Tiling:
    return _Tiling(_of_rank(shape, 4), {1: c0}, (0, 1, 3, 4, 2))


def _ndc1hwc0(shape: Shape, c0: int) -> _Tiling:
    return _Tiling(_of_rank(shape, 5), {1: c0}, (0, 3, 1, 4, 5, 2))


def _fractal_nz(shape: Shape, c0: int) -> _Tiling:
    matrices = (1,) * (2 - len(shape)) + shape
    rows = len(matrices) - 2
    order = (*range(rows), rows + 2, rows, rows + 1, rows + 3)
    return _Tiling(matrices, {rows: N0, rows + 1: c0}, order)


def _fractal_z(shape: Shape, c0: int) -> _Tiling:
    return _Tiling(_of_rank(shape, 4), {0: N0, 1: c0}, (2, 4, 5, 0, 1, 3), merged=3)


def _channels_last(rank: int) -> Callable[[Shape, int], _Tiling]:
    return lambda shape, _: _Tiling(_of_rank(shape, rank), {}, (0, *range(2, rank), 1))


NC1HWC0 = register(_layout("NC1HWC0", _nc1hwc0))
NDC1HWC0 = register(_layout("NDC1HWC0", _ndc1hwc0))
FRACTAL_NZ = register(_layout("FRACTAL_NZ", _fractal_nz))
FRACTAL_Z = register(_layout("FRACTAL_Z", _fractal_z))
NHWC = register(_layout("NHWC", _channels_last(4)))
NDHWC = register(_layout("NDHWC", _channels_last(5)))
