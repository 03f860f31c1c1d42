"""Average pools and softmax on a device."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from tensortap.ops.arithmetic.device import Device, on_device
from tensortap.ops.arithmetic.schemes import Chains
from tensortap.ops.arithmetic.sums import convolved, row_sums
from tensortap.ops.conv import windows
from tensortap.ops.conv.windows import Ints
from tensortap.ops.kernels.pool import counted_taps
from tensortap.ops.tensors import FLOAT16, FLOAT32, Array


@on_device("GlobalAveragePool")
def global_average_pool(device: Device, x: Array) -> Array | None:
    if (scheme := device.arithmetic.average) is None:
        return None
    adder, rows = device.adder, x.reshape(math.prod(x.shape[:2]), -1)
    count = rows.shape[1]
    if apart := scheme.paired:
        whole = count - count % (2 * apart)
        pairs = rows[:, :whole].reshape(len(rows), -1, 2, apart)
        sums = adder.add(pairs[:, :, 0], pairs[:, :, 1]).reshape(len(rows), -1)
        rows = np.hstack([sums, rows[:, whole:]])
    if scheme.scaled == "before":
        rows = adder.add(0, rows, 1 / count)
    totals = row_sums(adder, scheme.chains, rows, 1 / count if scheme.scaled == "fused" else 1)
    means = totals if scheme.scaled else totals / FLOAT32.type(count)
    return means.reshape(*x.shape[:2], *(1,) * (x.ndim - 2))


@on_device("AveragePool")
def average_pool(
    device: Device,
    x: Array,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Array | None:
    window = windows.sliding(
        x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode
    )
    if device.arithmetic.average is None or all(
        axis.taps == axis.length and not (axis.before or axis.after) for axis in window
    ):
        return global_average_pool(device, x)
    ones = np.ones((x.shape[1], 1, *kernel_shape), FLOAT32)
    totals = convolved(device.adder, Chains(), x, ones, None, window, [1] * len(ones))
    return np.asarray(totals / counted_taps(window, bool(count_include_pad)).astype(FLOAT32))


@on_device("Softmax", since=13)
def softmax(device: Device, x: Array, *, axis: int = -1) -> Array | None:
    if (scheme := device.arithmetic.softmax) is None:
        return None
    rows = np.moveaxis(x, axis, -1)
    differences = (rows - rows.max(-1, keepdims=True)).astype(FLOAT16).reshape(-1, rows.shape[-1])
    terms = _exponentials()[differences.view(np.uint16)]
    if scheme.chains is None:
        shares = terms / _half(terms.sum(-1, np.float64, keepdims=True))
    else:
        totals = row_sums(device.adder, scheme.chains, terms)[:, None]
        estimates = scheme.estimated_from is not None and rows.shape[-1] >= scheme.estimated_from
        shares = terms * _half(_reciprocal_estimate(totals) if estimates else 1 / totals)
    return np.asarray(np.moveaxis(shares.reshape(rows.shape), -1, axis))


@on_device("Softmax", since=1)
def flattened_softmax(device: Device, x: Array, *, axis: int = 1) -> Array | None:
    out = softmax(device, x.reshape(*x.shape[:axis], -1))
    return None if out is None else out.reshape(x.shape)


@functools.cache
def _exponentials() -> Array:
    """Of every fp16 value, by its bits. The library's float32 `exp` differs between processors."""
    return _half(np.exp(np.arange(1 << 16, dtype=np.uint16).view(FLOAT16).astype(np.float64)))


def _half(x: Array) -> Array:
    return x.astype(FLOAT16).astype(FLOAT32)


def _reciprocal_estimate(x: Array) -> Array:
    """ARM's FRECPE: 8 bits, of the reciprocal of the middle of one of 256 steps."""
    mantissa, exponent = np.frexp(x)
    middle = (np.floor(mantissa * 512) + 0.5) / 512
    return np.where(np.isfinite(x), np.ldexp(np.rint(256 / middle) / 256, -exponent), 1 / x)
