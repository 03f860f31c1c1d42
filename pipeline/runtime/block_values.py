"""The blocks of a tensor that a task holds, and reading any box out of them."""

import threading
from collections.abc import Sequence, Set
from typing import NamedTuple

import numpy as np

from tensortap.ops.blocks import Block
from tensortap.ops.buffers import empty
from tensortap.ops.tensors import Array, DType


class BlockValues(NamedTuple):
    """One block of a tensor, with its values in each of the precisions that run in step.

    `final` is False for the trips of a loop before its last. `whole` has the arrays of the whole
    tensor, where all its blocks lie in them.
    """

    block: Block
    values: tuple[Array, ...]
    final: bool = True
    whole: tuple[Array, ...] = ()


def gather(held: Sequence[BlockValues], wanted: Block | None, precision: int) -> Array:
    """A view where one array holds the box, and otherwise a copy of its tiles. None is all."""
    first = held[0]
    wanted = wanted or Block.whole(first.block.extent)
    if first.block == wanted:
        return first.values[precision]
    if first.whole:
        whole = first.whole[precision]
        return whole if wanted.shape == whole.shape else whole[wanted.index]
    tiles = [
        (tile, part.values[precision][tile.index_in(part.block)])
        for part in held
        if (tile := part.block.overlap(wanted))
    ]
    if len(tiles) == 1:
        return tiles[0][1]
    out = empty(wanted.shape, first.values[precision].dtype)
    for tile, values in tiles:
        np.copyto(out[tile.index_in(wanted)], values)
    return out


class OutputBuffers:
    """One array for all the blocks of each tensor in `names`, so that gathering copies nothing.

    This is only for threads. It arrives empty on a worker: there a task may be run again, and
    would write over a block while another task reads it.
    """

    def __init__(self, names: Set[str] = frozenset()) -> None:
        self.names = names
        self._lock = threading.Lock()
        self._unclaimed: dict[tuple[str, int], tuple[Array, int]] = {}

    def claim(self, name: str, block: Block, dtype: DType, precision: int) -> Array:
        """The whole array. Once every block has claimed it, only the blocks keep it alive."""
        with self._lock:
            whole, left = self._unclaimed.pop((name, precision), (None, 0))
            if whole is None:
                whole = empty(block.extent, dtype)
                left = whole.size
            if left := left - block.size:
                self._unclaimed[name, precision] = whole, left
        return whole

    def __reduce__(self) -> tuple[type["OutputBuffers"], tuple[()]]:
        return OutputBuffers, ()
