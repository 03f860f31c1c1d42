"""Max and average pooling."""

import functools
from collections.abc import Sequence

import numpy as np

from tensortap.ops import windows
from tensortap.ops.buffers import empty
from tensortap.ops.registry import op
from tensortap.ops.rules import per_plane
from tensortap.ops.tensors import Array
from tensortap.ops.windows import Axis, Ints, Window


def _pool(ufunc: np.ufunc, identity: float, x: Array, window: Window) -> Array:
    """Pool one axis at a time, so the work grows with the sum of the kernel's sides."""
    for index, axis in enumerate(window, start=2):
        out = empty((*x.shape[:index], axis.positions, *x.shape[index + 1 :]), x.dtype)
        out.fill(identity)
        outer = (slice(None),) * index
        for positions, taps in windows.tap_slices((axis,)):
            ufunc(out[outer + positions], x[outer + taps], out=out[outer + positions])
        x = out
    return x


@op("MaxPool", blocks=per_plane)
def max_pool(
    x: Array,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    storage_order: int = 0,
    strides: Ints = None,
) -> Array:
    window = windows.sliding(
        x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode
    )
    return _pool(np.maximum, -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min, x, window)


@op("AveragePool", blocks=per_plane)
def average_pool(
    x: Array,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    window = windows.sliding(
        x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode
    )
    counts = (_counted_taps(axis, bool(count_include_pad)) for axis in window)
    out = _pool(np.add, 0, x, window)
    out /= functools.reduce(np.multiply.outer, counts).astype(x.dtype)
    return out


def _counted_taps(axis: Axis, with_padding: bool) -> Array:
    starts = np.arange(axis.positions) * axis.stride - axis.before
    taps = np.add.outer(starts, np.arange(axis.taps) * axis.dilation)
    counted = (
        taps < axis.length + axis.after if with_padding else (taps >= 0) & (taps < axis.length)
    )
    return np.asarray(counted.sum(axis=1))


@op("GlobalAveragePool", blocks=per_plane)
def global_average_pool(x: Array) -> Array:
    return np.asarray(x.mean(tuple(range(2, x.ndim)), keepdims=True))


@op("GlobalMaxPool", blocks=per_plane)
def global_max_pool(x: Array) -> Array:
    return np.asarray(x.max(tuple(range(2, x.ndim)), keepdims=True))
