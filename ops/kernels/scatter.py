"""Gathers and scatters by element and by index tuple."""

import numpy as np

from tensortap.ops.blocks import Block
from tensortap.ops.buffers import copy
from tensortap.ops.kernels.registry import op
from tensortap.ops.kernels.rules import Needs, leading
from tensortap.ops.tensors import Array, TensorType

Index = tuple[Array, ...]
_REDUCTIONS = {"add": np.add, "max": np.maximum, "min": np.minimum, "mul": np.multiply}


def _element_index(indices: Array, axis: int) -> Index:
    """Each element's own position, but for `axis`. The indices may be shorter than the data."""
    index: list[Array] = list(np.indices(indices.shape, sparse=True))
    index[axis] = indices
    return tuple(index)


def _tuple_index(indices: Array, batch_dims: int = 0) -> Index:
    batches = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    return (*batches, *np.moveaxis(indices, -1, 0))


def _gather_elements_blocks(
    block: Block, x: TensorType, indices: TensorType, *, axis: int = 0
) -> Needs:
    return Block(block.spans, x.shape).along(axis, (0, x.shape[axis])), block


@op("GatherElements", blocks=_gather_elements_blocks)
def gather_elements(x: Array, indices: Array, *, axis: int = 0) -> Array:
    return x[_element_index(indices, axis)]


def _gather_nd_blocks(
    block: Block, x: TensorType, indices: TensorType, *, batch_dims: int = 0
) -> Needs | None:
    outer = indices.ndim - 1
    if block.cuts_from(outer):
        return None
    return leading(block, x, batch_dims), leading(block, indices, outer)


@op("GatherND", blocks=_gather_nd_blocks)
def gather_nd(x: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    if not indices.shape[-1]:  # an empty tuple selects everything
        x = np.expand_dims(x, batch_dims)
        indices = np.zeros((*indices.shape[:-1], 1), np.int64)
    return np.asarray(x[_tuple_index(indices, batch_dims)])


def _scatter(x: Array, index: Index, updates: Array, reduction: str) -> Array:
    out = copy(x)
    if reduction == "none":
        out[index] = updates
    elif reduction == "mean":
        counts = np.ones(x.shape, np.int64)
        np.add.at(counts, index, 1)
        totals = x.astype(np.float64 if x.dtype.kind == "f" else object)  # neither overflows
        np.add.at(totals, index, updates.astype(totals.dtype))
        out[...] = totals / counts if x.dtype.kind == "f" else totals // counts
    elif reduction in _REDUCTIONS:
        _REDUCTIONS[reduction].at(out, index, updates)
    else:
        raise ValueError(f"there is no reduction {reduction!r}")
    return out


def _scatter_elements_blocks(
    block: Block, x: TensorType, indices: TensorType, *_: object, axis: int = 0, **__: object
) -> Needs | None:
    if block.cuts(axis):
        return None
    pairs = zip(block.spans, indices.shape, strict=True)
    spans = tuple((min(start, length), min(stop, length)) for (start, stop), length in pairs)
    landing = Block(spans, indices.shape).along(axis, (0, indices.shape[axis]))
    return block, landing, landing


@op("Scatter", blocks=_scatter_elements_blocks)
@op("ScatterElements", blocks=_scatter_elements_blocks)
def scatter_elements(
    x: Array, indices: Array, updates: Array, *, axis: int = 0, reduction: str = "none"
) -> Array:
    return _scatter(x, _element_index(indices, axis), updates, reduction)


@op("ScatterND")
def scatter_nd(x: Array, indices: Array, updates: Array, *, reduction: str = "none") -> Array:
    """It runs whole: where an update lands depends on data."""
    if not indices.shape[-1]:
        return _scatter(x[None], (np.zeros(indices.shape[:-1], int),), updates, reduction)[0, ...]
    return _scatter(x, _tuple_index(indices), updates, reduction)
