"""Max, average and Lp pooling."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from tensortap.ops.blocks import Block
from tensortap.ops.buffers import empty
from tensortap.ops.conv import windows
from tensortap.ops.conv.windows import Axis, Ints, Window
from tensortap.ops.kernels.registry import op
from tensortap.ops.kernels.rules import Needs, per_plane
from tensortap.ops.tensors import Array, TensorType


def pool_window(ufunc: np.ufunc, identity: float, x: Array, window: Window) -> Array:
    """Pool one axis at a time, so the work grows with the sum of the kernel's sides."""
    for index, axis in enumerate(window, start=2):
        out = empty((*x.shape[:index], axis.positions, *x.shape[index + 1 :]), x.dtype)
        out.fill(identity)
        outer = (slice(None),) * index
        for positions, taps in windows.tap_slices((axis,)):
            ufunc(out[outer + positions], x[outer + taps], out=out[outer + positions])
        x = out
    return x


def _max_blocks(block: Block, x: TensorType, *, output_count: int, **_: object) -> Needs | None:
    return per_plane(block, x) if output_count == 1 else None  # indices count from the first plane


@op("MaxPool", blocks=_max_blocks)
def max_pool(
    x: Array,
    *,
    output_count: int = 1,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    storage_order: int = 0,
    strides: Ints = None,
) -> Array | tuple[Array, Array]:
    window = windows.sliding(
        x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode
    )
    lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    peaks = pool_window(np.maximum, lowest, x, window)
    return peaks if output_count == 1 else (peaks, _peak_indices(x, peaks, window, storage_order))


def _peak_indices(x: Array, peaks: Array, window: Window, column_major: int) -> Array:
    """Where in the flattened input each window first meets its peak."""
    plane = math.prod(x.shape[2:])
    numbers = np.arange(plane).reshape(x.shape[2:], order="F" if column_major else "C")
    found = np.zeros(peaks.shape, np.int64)
    for positions, taps in reversed(list(windows.tap_slices(window))):
        values = x[..., *taps]
        is_peak = (values == peaks[..., *positions]) | np.isnan(values)
        np.copyto(found[..., *positions], numbers[taps], where=is_peak)
    found += plane * np.arange(math.prod(x.shape[:2])).reshape(x.shape[:2] + (1,) * len(window))
    return found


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
    out = pool_window(np.add, 0, x, window)
    out /= counted_taps(window, bool(count_include_pad)).astype(x.dtype)
    return out


def counted_taps(window: Window, with_padding: bool) -> Array:
    counts = (_counted_taps(axis, with_padding) for axis in window)
    return functools.reduce(np.multiply.outer, counts)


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


@op("LpPool", since=2, blocks=per_plane)
def lp_pool(
    x: Array,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    p: int = 2,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    window = windows.sliding(
        x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode
    )
    return pool_window(np.add, 0, np.abs(x) ** p, window) ** (1 / p)


@op("GlobalLpPool", since=2, blocks=per_plane)
def global_lp_pool(x: Array, *, p: int = 2) -> Array:
    return np.asarray((np.abs(x) ** p).sum(tuple(range(2, x.ndim)), keepdims=True) ** (1 / p))
