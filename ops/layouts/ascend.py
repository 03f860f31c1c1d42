"""Ascend's formats. Each cuts some axes into blocks, padded with zeros, and reorders the parts.

A part of a tensor that starts on a block's edge packs to a part of the packed tensor, so blocks of
a tensor are packed independently.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tensortap.ops.buffers import contiguous, empty
from tensortap.ops.layouts.registry import Layout, register
from tensortap.ops.tensors import Array, DType, Shape, TensorType

N0 = 16


def c0_of(dtype: DType) -> int:
    """The length of a block of channels."""
    return 32 if dtype.itemsize == 1 else 16


class _Tiling(NamedTuple):
    """`shape` is the plain one, as the format sees it. `blocks` has each cut axis's block length.

    A cut axis becomes two, and `order` permutes all the axes that there are then.
    """

    shape: Shape
    blocks: dict[int, int]
    order: tuple[int, ...]

    @property
    def packed_shape(self) -> Shape:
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
        split = packed.reshape(self.packed_shape).transpose(np.argsort(self.order))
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
    def tiling(shape: Shape, dtype: DType) -> _Tiling:
        return tile(shape, c0_of(dtype))

    def packed_shape(x: TensorType) -> Shape:
        return tiling(x.shape, x.dtype).packed_shape

    def pack(x: Array) -> Array:
        return tiling(x.shape, x.dtype).pack(x)

    def unpack(packed: Array, shape: Shape) -> Array:
        _check_holds(packed, packed_shape(TensorType(shape, packed.dtype)), shape)
        return tiling(shape, packed.dtype).unpack(packed).reshape(shape)

    return Layout(name, packed_shape, pack, unpack)


def _check_holds(packed: Array, expected: Shape, shape: Shape) -> None:
    if packed.shape != expected:
        raise ValueError(f"a tensor of shape {shape} packs to {expected}, not {packed.shape}")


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


def _channels_last(rank: int) -> Callable[[Shape, int], _Tiling]:
    return lambda shape, _: _Tiling(_of_rank(shape, rank), {}, (0, *range(2, rank), 1))


class _Filters(NamedTuple):
    """FRACTAL_Z of filters in `groups`. Small groups share a tile, along its diagonal."""

    groups: int

    def packed_shape(self, w: TensorType) -> Shape:
        *leading, tiles, rows, columns = self._tiling(w).packed_shape
        return math.prod(leading), tiles, rows, columns

    def pack(self, w: Array) -> Array:
        kind = TensorType.of(w)
        tiling = self._tiling(kind)
        diagonal = w
        if self.groups > 1:
            diagonal = np.zeros(tiling.shape, w.dtype)
            places, cells = self._cells(diagonal, kind)
            cells[places] = w.reshape(self.groups, cells.shape[2], *cells.shape[4:])
        return tiling.pack(diagonal).reshape(self.packed_shape(kind))

    def unpack(self, packed: Array, shape: Shape) -> Array:
        kind = TensorType(shape, packed.dtype)
        _check_holds(packed, self.packed_shape(kind), shape)
        places, cells = self._cells(self._tiling(kind).unpack(packed), kind)
        return contiguous(cells[places].reshape(shape))

    def _together(self, w: TensorType) -> int:
        """How many groups fill whole blocks of both inputs and outputs."""
        if w.shape[0] % self.groups:
            raise ValueError(f"{w.shape[0]} filters do not make {self.groups} groups")
        outputs, inputs, c0 = w.shape[0] // self.groups, w.shape[1], c0_of(w.dtype)
        filling = math.lcm(c0 // math.gcd(inputs, c0), N0 // math.gcd(outputs, N0))
        return min(self.groups, filling)

    def _tiling(self, w: TensorType) -> _Tiling:
        outputs, inputs, *window = _of_rank(w.shape, 4)
        together = self._together(w)
        sets = math.ceil(self.groups / together)
        shape = (sets, together * outputs // self.groups, together * inputs, *window)
        return _Tiling(shape, {1: N0, 2: c0_of(w.dtype)}, (0, 3, 5, 6, 1, 2, 4))

    def _cells(
        self, diagonal: Array, w: TensorType
    ) -> tuple[tuple[Array, Array, slice, Array], Array]:
        """Where each group lies, and the view of `diagonal` to which that applies."""
        sets, _, _, *window = diagonal.shape
        together, outputs = self._together(w), w.shape[0] // self.groups
        number, place = np.divmod(np.arange(self.groups), together)
        cells = diagonal.reshape(sets, together, outputs, together, w.shape[1], *window)
        return (number, place, slice(None), place), cells


def fractal_z(groups: int = 1) -> Layout:
    """Named as msprof does, with the group count after a colon."""
    filters, name = _Filters(groups), "FRACTAL_Z" if groups == 1 else f"FRACTAL_Z:{groups}"
    return Layout(name, filters.packed_shape, filters.pack, filters.unpack)


NC1HWC0 = register(_layout("NC1HWC0", _nc1hwc0))
NDC1HWC0 = register(_layout("NDC1HWC0", _ndc1hwc0))
FRACTAL_NZ = register(_layout("FRACTAL_NZ", _fractal_nz))
FRACTAL_Z = register(fractal_z())
NHWC = register(_layout("NHWC", _channels_last(4)))
NDHWC = register(_layout("NDHWC", _channels_last(5)))
