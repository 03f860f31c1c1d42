"""Matrix products: large ones as 1x1 convolutions, and the others on BLAS."""

import math
import operator
from collections import Counter

import numpy as np

from tensortap.ops.blocks import Block
from tensortap.ops.buffers import empty
from tensortap.ops.conv.dense import convolve_dense
from tensortap.ops.conv.windows import pointwise
from tensortap.ops.kernels.registry import op
from tensortap.ops.kernels.rules import Needs, broadcast
from tensortap.ops.tensors import FLOAT32, Array, TensorType

_LARGE = 16, 128, 64  # rows, terms and columns


def matmul_blocks(block: Block, a: TensorType, b: TensorType) -> Needs | None:
    if a.ndim < 2 or b.ndim < 2:
        return None
    inner = (0, a.shape[-1])
    return broadcast(block.along(-1, inner), a), broadcast(block.along(-2, inner), b)


@op("MatMul", blocks=matmul_blocks)
def matmul(a: Array, b: Array) -> Array:
    stack, columns = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), b.shape[1:][-1:]
    out = empty((*stack, *a.shape[-2:-1], *columns), a.dtype)
    if a.ndim >= 2 and b.ndim == 2:  # one tall product, so that the weights are packed once
        rows = math.prod(a.shape[:-1])
        _multiply(a.reshape(rows, len(b)), b, out.reshape(rows, *columns))
    else:
        np.matmul(a, b, out)
    return out


def _multiply(a: Array, b: Array, out: Array) -> None:
    """Our loop keeps up with BLAS at its best, and BLAS often leaves the widest vectors unused."""
    is_large = all(map(operator.ge, (*a.shape, b.shape[1]), _LARGE))
    if is_large and a.dtype == b.dtype == FLOAT32 and b.flags.c_contiguous:
        convolve_dense(b, a[..., None], np.zeros(len(a), FLOAT32), pointwise(b.shape[1]), out)
    else:
        np.matmul(a, b, out)


def _gemm_blocks(
    block: Block,
    a: TensorType,
    b: TensorType,
    c: TensorType | None = None,
    *,
    transA: int = 0,
    transB: int = 0,
    **_: object,
) -> Needs:
    *rows, columns = block.spans
    inner = (0, b.shape[1 if transB else 0])
    spans = (*rows[:-1], inner, *rows[-1:]) if transA else (*rows, inner)
    return (
        Block(spans, a.shape),
        Block.whole(b.shape).along(0 if transB else 1, columns),
        broadcast(block, c),
    )


@op("Gemm", since=7, blocks=_gemm_blocks)
def gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    left = a.mT if transA and a.ndim > 1 else a
    out = matmul(left, b.T if transB else b)
    if alpha != 1:
        np.multiply(out, alpha, out=out, casting="unsafe")
    if c is not None and beta != 0:
        np.add(out, c if beta == 1 else c * beta, out=out, casting="unsafe")
    return out


def _labels(term: str, ndim: int) -> list[str | int]:
    """A label for each axis. Those under an ellipsis count back from its end, as they broadcast."""
    before, _, after = term.partition("...")
    return [*before, *range(len(before) + len(after) - ndim, 0), *after]


def _einsum_blocks(block: Block, *inputs: TensorType, equation: str) -> Needs:
    terms, arrow, result = equation.replace(" ", "").partition("->")
    if not arrow:
        uses = Counter(filter(str.isalpha, terms))
        result = "..." + "".join(sorted(label for label in uses if uses[label] == 1))
    spans = dict(zip(_labels(result, len(block.spans)), block.spans, strict=True))

    def need(term: str, x: TensorType) -> Block:
        axes = zip(_labels(term, x.ndim), x.shape, strict=True)
        return Block(tuple(spans[a] if a in spans and n > 1 else (0, n) for a, n in axes), x.shape)

    return tuple(map(need, terms.split(","), inputs))


@op("Einsum", blocks=_einsum_blocks)
def einsum(*inputs: Array, equation: str) -> Array:
    return np.asarray(np.einsum(equation.replace(" ", ""), *inputs, optimize=len(inputs) > 1))
