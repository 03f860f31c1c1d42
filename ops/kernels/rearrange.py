"""Operators that pad, repeat, mask or shuffle values, and compute none."""

import numpy as np

from tensortap.ops.blocks import Block
from tensortap.ops.buffers import empty
from tensortap.ops.kernels.registry import op
from tensortap.ops.kernels.rules import Needs, whole_axes
from tensortap.ops.kernels.tiles import copy_in_tiles
from tensortap.ops.tensors import Array, TensorType, integers


def _pad_widths(ndim: int, pads: Array, axes: Array | None) -> Array:
    """A row for each axis: how much comes before and after. A negative width crops."""
    widths = np.zeros((ndim, 2), np.int64)
    widths[slice(None) if axes is None else axes] = pads.reshape(2, -1).T
    return widths


def _pad_blocks(
    block: Block,
    x: TensorType,
    pads: Array,
    constant_value: TensorType | None = None,
    axes: Array | None = None,
    **_: object,
) -> Needs | None:
    return whole_axes(block, x, *np.flatnonzero(_pad_widths(x.ndim, pads, axes).any(axis=1)))


@op("Pad", since=2, blocks=_pad_blocks, settings=("pads", "axes"))
def pad(
    x: Array,
    pads: Array,
    constant_value: Array | None = None,
    axes: Array | None = None,
    *,
    mode: str = "constant",
    value: float = 0.0,
) -> Array:
    widths = _pad_widths(x.ndim, pads, axes)
    cropped, added = np.maximum(-widths, 0), np.maximum(widths, 0)
    kept = x[tuple(map(slice, cropped[:, 0], np.maximum(x.shape - cropped[:, 1], 0)))]
    if mode in ("edge", "reflect", "wrap"):
        return np.asarray(np.pad(kept, added, mode))  # type: ignore[call-overload]
    if mode != "constant":
        raise ValueError(f"there is no padding mode {mode!r}")
    out = empty(integers(x.shape + widths.sum(axis=1)), x.dtype)
    out[...] = (
        value if constant_value is None or not constant_value.size else constant_value.flat[0]
    )
    out[tuple(map(slice, added[:, 0], added[:, 0] + kept.shape))] = kept
    return out


def _tile_blocks(block: Block, x: TensorType, repeats: Array) -> Needs | None:
    """An axis of length 1 can be cut anywhere, since every copy along it is the same."""
    repeated = integers(np.flatnonzero(repeats != 1))
    if block.cuts(*(axis for axis in repeated if x.shape[axis] > 1)):
        return None
    spans = ((0, n) if r != 1 else s for s, n, r in zip(block.spans, x.shape, repeats, strict=True))
    source = Block(tuple(spans), x.shape)
    return source, np.floor_divide(block.shape, source.shape)


@op("Tile", since=6, blocks=_tile_blocks, settings=("repeats",))
def tile(x: Array, repeats: Array) -> Array:
    return np.tile(x, integers(repeats))


def _trilu_blocks(block: Block, x: TensorType, k: Array | None = None, **_: object) -> Needs:
    (top, _bottom), (left, _right) = block.spans[-2:]
    return block, np.array((0 if k is None else k.item()) + top - left)


@op("Trilu", blocks=_trilu_blocks, settings=("k",))
def trilu(x: Array, k: Array | None = None, *, upper: int = 1) -> Array:
    diagonal = 0 if k is None else k.item()
    return np.triu(x, diagonal) if upper else np.tril(x, diagonal)


def _shuffle_blocks(
    block: Block, x: TensorType, *, blocksize: int, mode: str = "DCR"
) -> Needs | None:
    """In CRD order, a run of channels on one side is a run of channels on the other."""
    start, stop = (divmod(end * x.shape[1], block.extent[1]) for end in block.spans[1])
    if block.cuts_from(2) or (block.cuts(1) and mode != "CRD") or start[1] or stop[1]:
        return None
    return (Block.whole(x.shape).along(0, block.spans[0]).along(1, (start[0], stop[0])),)


@op("DepthToSpace", blocks=_shuffle_blocks)
def depth_to_space(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    (batch, depth, height, width), side = x.shape, blocksize
    channels = depth // side**2
    if mode == "CRD":
        cells = x.reshape(batch, channels, side, side, height, width).transpose(0, 1, 4, 2, 5, 3)
    else:
        cells = x.reshape(batch, side, side, channels, height, width).transpose(0, 3, 4, 1, 5, 2)
    return copy_in_tiles(cells).reshape(batch, channels, height * side, width * side)


@op("SpaceToDepth", blocks=_shuffle_blocks)
def space_to_depth(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    (batch, channels, height, width), side = x.shape, blocksize
    cells = x.reshape(batch, channels, height // side, side, width // side, side)
    cells = cells.transpose((0, 1, 3, 5, 2, 4) if mode == "CRD" else (0, 3, 5, 1, 2, 4))
    return copy_in_tiles(cells).reshape(batch, channels * side**2, height // side, width // side)
