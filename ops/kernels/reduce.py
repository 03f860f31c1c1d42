"""Reductions over axes, and running sums along one."""

import functools
import math
from collections.abc import Callable

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tensortap.ops.blocks import Block
from tensortap.ops.buffers import empty
from tensortap.ops.kernels.registry import op
from tensortap.ops.kernels.rules import Needs, whole_axes
from tensortap.ops.tensors import Array, DType, TensorType, integers

Axes = tuple[int, ...]


def reduced_axes(axes: Array | None, ndim: int, noop_with_empty_axes: int) -> Axes:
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
    reduced = reduced_axes(axes, x.ndim, noop_with_empty_axes)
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
    reduced = reduced_axes(axes, x.ndim, noop_with_empty_axes)
    out = empty(tuple(n for axis, n in enumerate(x.shape) if axis not in reduced), x.dtype)
    np.copyto(out, reducer(x, reduced), "unsafe")
    return np.expand_dims(out, reduced) if keepdims else out


def _limits(dtype: DType) -> tuple[float, float]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype.kind == "b" else (-math.inf, math.inf)


def _log_sum_exp(x: Array, axes: Axes) -> Array:
    peak = x.max(axes, keepdims=True, initial=_limits(x.dtype)[0])
    peak = np.where(np.isfinite(peak), peak, 0)
    return np.asarray(np.log(np.exp(x - peak).sum(axes)) + peak.squeeze(axes))


_REDUCERS: dict[str, Callable[[Array, Axes], Array]] = {
    "ReduceL1": lambda x, axes: np.abs(x).sum(axes),
    "ReduceL2": lambda x, axes: np.sqrt(np.square(x).sum(axes)),
    "ReduceLogSum": lambda x, axes: np.log(x.sum(axes)),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": lambda x, axes: x.max(axes, initial=_limits(x.dtype)[0]),
    "ReduceMean": lambda x, axes: x.sum(axes) / math.prod(x.shape[axis] for axis in axes),
    "ReduceMin": lambda x, axes: x.min(axes, initial=_limits(x.dtype)[1]),
    "ReduceProd": lambda x, axes: x.prod(axes),
    "ReduceSum": lambda x, axes: x.sum(axes),
    "ReduceSumSquare": lambda x, axes: np.square(x).sum(axes),
}

for _name, _reducer in _REDUCERS.items():
    op(_name, blocks=_reduce_blocks, settings=("axes",))(functools.partial(_reduce, _reducer))


def _position_blocks(
    block: Block, x: TensorType, *, axis: int = 0, keepdims: int = 1, **_: object
) -> Needs:
    return _reduce_blocks(block, x, np.array([axis]), keepdims=keepdims)


def _position(
    find: Callable[..., Array],
    x: Array,
    *,
    axis: int = 0,
    keepdims: int = 1,
    select_last_index: int = 0,
) -> Array:
    found = find(np.flip(x, axis) if select_last_index else x, axis, keepdims=bool(keepdims))
    return np.asarray(x.shape[axis] - 1 - found if select_last_index else found, np.int64)


op("ArgMax", blocks=_position_blocks)(functools.partial(_position, np.argmax))
op("ArgMin", blocks=_position_blocks)(functools.partial(_position, np.argmin))


def _running_blocks(block: Block, x: TensorType, axis: Array, **_: object) -> Needs | None:
    return whole_axes(block, x, axis.item())


def _running(
    ufunc: np.ufunc, x: Array, axis: Array, *, exclusive: int = 0, reverse: int = 0
) -> Array:
    out = np.full_like(x, ufunc.identity)
    source, target = (np.moveaxis(y, axis.item(), 0)[:: -1 if reverse else 1] for y in (x, out))
    if exclusive:
        source, target = source[:-1], target[1:]
    ufunc.accumulate(source, dtype=x.dtype, out=target)
    return out


for _name, _ufunc in (("CumSum", np.add), ("CumProd", np.multiply)):
    op(_name, blocks=_running_blocks, settings=("axis",))(functools.partial(_running, _ufunc))
