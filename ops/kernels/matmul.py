"""Matrix products, on BLAS."""

import math

import numpy as np

from tensortap.ops.blocks import Block
from tensortap.ops.buffers import empty
from tensortap.ops.registry import op
from tensortap.ops.rules import Needs, broadcast
from tensortap.ops.tensors import Array, TensorType


def _matmul_blocks(block: Block, a: TensorType, b: TensorType) -> Needs | None:
    if a.ndim < 2 or b.ndim < 2:
        return None
    inner = (0, a.shape[-1])
    return broadcast(block.along(-1, inner), a), broadcast(block.along(-2, inner), b)


@op("MatMul", blocks=_matmul_blocks)
def matmul(a: Array, b: Array) -> Array:
    if a.ndim < 2 or b.ndim < 2:
        return np.asarray(a @ b)
    out = empty(
        (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]), a.dtype
    )
    if b.ndim == 2:  # one tall product, so that BLAS packs the weights once
        rows = math.prod(a.shape[:-1])
        np.matmul(a.reshape(rows, len(b)), b, out=out.reshape(rows, b.shape[1]))
    else:
        np.matmul(a, b, out=out)
    return out
