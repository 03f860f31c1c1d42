"""Reductions over axes."""

import functools
import math
from collections.abc import Callable

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tensortap.ops.blocks import Block
from tensortap.ops.registry import op
from tensortap.ops.rules import Needs
from tensortap.ops.tensors import Array, DType, TensorType, integers

Axes = tuple[int, ...]


def _reduced_axes(axes: Array | None, ndim: int, noop_with_empty_axes: int) -> Axes:
    if axes is not None and axes.size:
        return normalize_axis_tuple(integers(axes), ndim)
    return () if noop_with_empty_axes else tuple(range(ndim))


def _reduce_blocks(
    block: Block,
    x: TensorType,
    axes: Array | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Needs:
    reduced = _reduced_axes(axes, x.ndim, noop_with_empty_axes)
    kept = (span for axis, span in enumerate(block.spans) if not (keepdims and axis in reduced))
    spans = ((0, length) if axis in reduced else next(kept) for axis, length in enumerate(x.shape))
    return (Block(tuple(spans), x.shape),)


def _reduce(
    reducer: Callable[[Array, Axes], Array],
    x: Array,
    axes: Array | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Array:
    reduced = _reduced_axes(axes, x.ndim, noop_with_empty_axes)
    out = np.asarray(reducer(x, reduced)).astype(x.dtype, copy=False)
    return np.expand_dims(out, reduced) if keepdims else out


def _limits(dtype: DType) -> tuple[float, float]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype.kind == "b" else (-math.inf, math.inf)


_REDUCERS: dict[str, Callable[[Array, Axes], Array]] = {
    "ReduceMax": lambda x, axes: x.max(axes, initial=_limits(x.dtype)[0]),
    "ReduceMean": lambda x, axes: x.sum(axes) / math.prod(x.shape[axis] for axis in axes),
    "ReduceMin": lambda x, axes: x.min(axes, initial=_limits(x.dtype)[1]),
    "ReduceProd": lambda x, axes: x.prod(axes),
    "ReduceSum": lambda x, axes: x.sum(axes),
}

for _name, _reducer in _REDUCERS.items():
    op(_name, blocks=_reduce_blocks, settings=("axes",))(functools.partial(_reduce, _reducer))
