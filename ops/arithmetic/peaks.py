"""How far the values inside a kernel reach. They can pass a format's range when no tensor does."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tensortap.ops.arithmetic import products
from tensortap.ops.arithmetic.adders import Watcher, finite_peak
from tensortap.ops.arithmetic.device import Device, attached
from tensortap.ops.arithmetic.schemes import Arithmetic, Chains, Winograd
from tensortap.ops.formats.floats import FP16
from tensortap.ops.kernels.pool import average_pool
from tensortap.ops.kernels.reduce import reduced_axes
from tensortap.ops.tensors import Array

# For a target that has none: terms in the order in which the weights are stored.
ANY_DEVICE = Arithmetic("any", lambda _: Chains())
_inside = functools.partial(attached, "inside")


class Peaks(NamedTuple):
    """In float32. A `total` that cannot reach fp16's limit may be left at 0."""

    terms: int = 0
    total: float = 0.0
    square: float = 0.0
    transform: float = 0.0

    def merge(self, following: "Peaks") -> "Peaks":
        return Peaks._make(map(max, self, following))


def _watched(
    compute: Callable[..., Array], device: Device, *given: Any, **attributes: Any
) -> float:
    compute(device._replace(adder=(watcher := Watcher())), *given, **attributes)
    return watcher.peak


def _of_product(
    compute: Callable[..., Array], terms: int, device: Device, *given: Any, **attributes: Any
) -> Peaks:
    """Most layers are spared the second run, by a bound that counts every term as the largest."""
    a, b, *bias = (max(x.max(), -x.min()) for x in given[:3] if x is not None)
    if terms * float(a) * float(b) + sum(bias) < FP16.largest:
        return Peaks(terms)
    return Peaks(terms, _watched(compute, device, *given, **attributes))


@_inside("Conv")
def _conv(device: Device, *given: Any, **attributes: Any) -> Peaks:
    terms = math.prod(device.shapes[1][1:])
    if isinstance(products.conv_scheme(device, **attributes)[0], Winograd):
        return Peaks(terms, transform=_watched(products.conv, device, *given, **attributes))
    return _of_product(products.conv, terms, device, *given, **attributes)


@_inside("ConvTranspose")
def _conv_transpose(device: Device, x: Array, w: Array, *given: Any, **attributes: Any) -> Peaks:
    return _of_product(products.conv_transpose, w[:, 0].size, device, x, w, *given, **attributes)


@_inside("MatMul")
def _matmul(device: Device, a: Array, b: Array) -> Peaks:
    return _of_product(products.matmul, a.shape[-1], device, a, b)


@_inside("Gemm")
def _gemm(device: Device, a: Array, b: Array, *given: Any, **attributes: Any) -> Peaks:
    terms = b.shape[1 if attributes.get("transB") else 0]
    return _of_product(products.gemm, terms, device, a, b, *given, **attributes)


def _of_rows(x: Array, axes: tuple[int, ...], sums: bool = True, squares: bool = False) -> Peaks:
    """A norm that takes `sums` first squares what is left without the mean."""
    terms = math.prod(x.shape[axis] for axis in axes)
    rows = np.moveaxis(x, axes, range(-len(axes), 0)).reshape(-1, terms)
    total = finite_peak(rows.cumsum(1)) if sums else 0.0
    if not squares:
        return Peaks(terms, total)
    squared = np.square(rows - rows.mean(1, keepdims=True) if sums else rows)
    return Peaks(terms, max(total, finite_peak(squared.sum(1))), finite_peak(squared))


def _reduction(
    _: Device,
    x: Array,
    axes: Array | None = None,
    *,
    squares: bool,
    noop_with_empty_axes: int = 0,
    keepdims: int = 1,
) -> Peaks:
    return _of_rows(x, reduced_axes(axes, x.ndim, noop_with_empty_axes), not squares, squares)


_inside("ReduceMean", "ReduceSum")(functools.partial(_reduction, squares=False))
_inside("ReduceL2", "ReduceSumSquare")(functools.partial(_reduction, squares=True))


@_inside("GlobalAveragePool")
def _global_average(_: Device, x: Array) -> Peaks:
    return _of_rows(x, tuple(range(2, x.ndim)))


@_inside("AveragePool")
def _average(_: Device, x: Array, **attributes: Any) -> Peaks:
    terms, attributes["count_include_pad"] = math.prod(attributes["kernel_shape"]), 1
    return Peaks(terms, terms * finite_peak(average_pool(x, **attributes)))


def _trailing_norm(
    _: Device, x: Array, *__: object, sums: bool, axis: int = -1, **___: object
) -> Peaks:
    return _of_rows(x, tuple(range(axis % x.ndim, x.ndim)), sums, squares=True)


_inside("LayerNormalization")(functools.partial(_trailing_norm, sums=True))
_inside("RMSNormalization")(functools.partial(_trailing_norm, sums=False))


@_inside("GroupNormalization", "InstanceNormalization")
def _group_norm(_: Device, x: Array, *given: Array, **__: object) -> Peaks:
    groups = int(given[2]) if given[2:] else x.shape[1]
    return _of_rows(x.reshape(len(x) * groups, -1), (1,), squares=True)


@_inside("LpNormalization")
def _lp_norm(_: Device, x: Array, *, axis: int = -1, p: int = 2) -> Peaks:
    return _of_rows(np.abs(x), (axis,), sums=p == 1, squares=p == 2)


@_inside("LRN")
def _local_response_norm(_: Device, x: Array, *, size: int, **__: object) -> Peaks:
    squared = np.square(x)
    runs = np.lib.stride_tricks.sliding_window_view(squared, min(size, x.shape[1]), 1)
    return Peaks(size, finite_peak(runs.sum(-1)), finite_peak(squared))
