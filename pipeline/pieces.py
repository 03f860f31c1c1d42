"""The blocks of a tensor that a task holds, and reading any box out of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensortap.ops.blocks import Block
from tensortap.ops.buffers import empty
from tensortap.ops.tensors import Array


class Piece(NamedTuple):
    """One block of a tensor: its values in each of the precisions that run in step.

    `final` is False for the trips of a loop before its last. `homes` has the arrays of the whole
    tensor, where all its blocks lie in them.
    """

    block: Block
    lanes: tuple[Array, ...]
    final: bool = True
    homes: tuple[Array, ...] = ()


def gather(pieces: Sequence[Piece], wanted: Block | None, lane: int) -> Array:
    """A view where one array holds the box, and otherwise a copy of its tiles. None is all."""
    first = pieces[0]
    wanted = wanted or Block.whole(first.block.extent)
    if first.block == wanted:
        return first.lanes[lane]
    if first.homes:
        home = first.homes[lane]
        return home if wanted.shape == home.shape else home[wanted.index]
    tiles = [(piece, tile) for piece in pieces if (tile := piece.block.overlap(wanted))]
    if len(tiles) == 1:
        piece, tile = tiles[0]
        return piece.lanes[lane][tile.index_in(piece.block)]
    out = empty(wanted.shape, first.lanes[lane].dtype)
    for piece, tile in tiles:
        np.copyto(out[tile.index_in(wanted)], piece.lanes[lane][tile.index_in(piece.block)])
    return out
