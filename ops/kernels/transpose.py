"""Transpose. A block of the output reads one tile from each block of the input."""

from collections.abc import Sequence

import numpy as np

from tensortap.ops.blocks import Block
from tensortap.ops.kernels.registry import op
from tensortap.ops.kernels.rules import Needs
from tensortap.ops.kernels.tiles import copy_in_tiles
from tensortap.ops.tensors import Array, TensorType


def transpose_blocks(block: Block, x: TensorType, *, perm: Sequence[int] | None = None) -> Needs:
    inverse = np.argsort(perm or range(x.ndim)[::-1])
    return (Block(tuple(block.spans[axis] for axis in inverse), x.shape),)


@op("Transpose", blocks=transpose_blocks)
def transpose(x: Array, *, perm: Sequence[int] | None = None) -> Array:
    return copy_in_tiles(x.transpose(perm or None))
