"""The blocks of a tensor that a task holds, and reading any box out of them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensortap.ops.blocks import Block
from tensortap.ops.buffers import empty
from tensortap.ops.tensors import Array


class Piece(NamedTuple):
    """One block of a tensor: its values in each of the precisions that run in step.

    `final` is False for the trips of a loop before its last.
    """

    block: Block
    lanes: tuple[Array, ...]
    final: bool = True


def gather(pieces: Sequence[Piece], wanted: Block | None, lane: int) -> Array:
    """A view where one array holds the box, and otherwise a copy of its tiles. None is all."""
    first = pieces[0]
    wanted = wanted or Block.whole(first.block.extent)
    if first.block == wanted:
        return first.lanes[lane]
    tiles = [(piece, tile) for piece in pieces if (tile := piece.block.overlap(wanted))]
    if len(tiles) == 1:
        piece, tile = tiles[0]
        return piece.lanes[lane][tile.index_in(piece.block)]
    if (whole := _shared_array([piece for piece, _ in tiles], lane)) is not None:
        return whole[wanted.index]
    out = empty(wanted.shape, first.lanes[lane].dtype)
    for piece, tile in tiles:
        np.copyto(out[tile.index_in(wanted)], piece.lanes[lane][tile.index_in(piece.block)])
    return out


def _shared_array(pieces: Sequence[Piece], lane: int) -> Array | None:
    """The whole tensor, where each of the pieces lies at its own place in one array."""
    owner = pieces[0].lanes[lane].base if pieces else None
    if not isinstance(owner, np.ndarray) or owner.size != math.prod(pieces[0].block.extent):
        return None
    for block, lanes, _ in pieces:
        values, address = lanes[lane], owner.ctypes.data + block.offset * owner.itemsize
        if values.base is not owner or (values.ctypes.data, values.dtype) != (address, owner.dtype):
            return None
    return owner.reshape(pieces[0].block.extent) if owner.flags.c_contiguous else None
