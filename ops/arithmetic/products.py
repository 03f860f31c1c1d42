"""Convolutions and matrix products on a device: each picks a scheme by the layer's sizes."""

import math
from typing import Any

import numpy as np

from tensortap.ops.arithmetic.device import Device, on_device
from tensortap.ops.arithmetic.schemes import Chains, Product, Winograd
from tensortap.ops.arithmetic.sums import convolved, multiplied, unpadded
from tensortap.ops.arithmetic.winograd import convolved_in_tiles
from tensortap.ops.conv import windows
from tensortap.ops.conv.windows import Ints
from tensortap.ops.kernels.conv import filter_groups, filters_of_groups
from tensortap.ops.tensors import FLOAT32, Array


def conv_scheme(
    device: Device,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
    **_: object,
) -> tuple[Chains | Winograd, windows.Window]:
    x, w = device.shapes[:2]
    window = windows.sliding(x[2:], w[2:], strides, dilations, pads, auto_pad)
    rows = math.prod(axis.positions for axis in window)
    return device.arithmetic.product(Product(w[1], w[0], rows, x[1] // w[1], window)), window


@on_device("Conv")
def conv(
    device: Device,
    x: Array,
    w: Array,
    b: Array | None = None,
    group: Array | None = None,
    **attributes: Any,
) -> Array:
    counts, (scheme, window) = filters_of_groups(x, w, b, group), conv_scheme(device, **attributes)
    bias = None if b is None else b.reshape(-1)
    if isinstance(scheme, Winograd):
        return convolved_in_tiles(device.adder, scheme, x, w, bias, window)
    return convolved(device.adder, scheme, x, w, bias, window, counts)


@on_device("ConvTranspose")
def conv_transpose(
    device: Device,
    x: Array,
    w: Array,
    b: Array | None = None,
    group: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
    **_: object,
) -> Array:
    """A chain over the input channels for each tap. The taps are then added, and the bias last."""
    window = windows.transposed(
        x.shape[2:], w.shape[2:], strides, dilations, pads, auto_pad, output_padding, output_shape
    )
    patches = np.concatenate(
        [
            multiplied(
                device.adder,
                Chains(),
                w[inputs, filters].reshape(inputs.stop - inputs.start, -1).T,
                x[:, inputs].reshape(len(x), inputs.stop - inputs.start, -1),
            )
            for inputs, _, filters in filter_groups(x, w, group)
        ],
        axis=1,
    ).reshape(len(x), -1, math.prod(w.shape[2:]), *x.shape[2:])
    lengths = (max((a.positions - 1) * a.stride + a.reach, a.before + a.length) for a in window)
    out = np.zeros((*patches.shape[:2], *lengths), FLOAT32)
    for number, tap in enumerate(np.ndindex(w.shape[2:])):
        starts = ((k * axis.dilation, axis) for k, axis in zip(tap, window, strict=True))
        places = out[:, :, *[slice(at, at + a.positions * a.stride, a.stride) for at, a in starts]]
        places[...] = device.adder.add(places, patches[:, :, number])
    out = unpadded(out, window)
    return out if b is None else device.adder.add(b.reshape(-1, *(1,) * len(window)), out)


@on_device("MatMul")
def matmul(device: Device, a: Array, b: Array) -> Array:
    left, right = device.shapes
    rows = math.prod(left[:-1] if len(right) < 3 else left[-2:-1])
    scheme = _chains(device, Product(left[-1], math.prod(right[1:][-1:]), rows))
    out = multiplied(device.adder, scheme, np.atleast_2d(a), b if b.ndim > 1 else b[:, None])
    return out.reshape((*out.shape[:-2], *a.shape[-2:-1], *b.shape[1:][-1:]))


@on_device("Gemm")
def gemm(
    device: Device,
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    """Transposed, so that a bias of each output column has a value for each row."""
    left, filters = (a.mT if transA and a.ndim > 1 else a), (b if transB else b.T)
    count, (whole_a, whole_b) = filters.shape[1], map(math.prod, device.shapes[:2])
    scheme = _chains(device, Product(count, whole_b // count, whole_a // count))
    is_bias = c is not None and alpha == beta == 1 and math.prod(device.shapes[2][:-1]) == 1
    bias = np.broadcast_to(c.reshape(-1), len(filters)) if is_bias and c is not None else None
    out = multiplied(device.adder, scheme, filters, left.reshape(-1, left.shape[-1]).T, bias).T
    out = out.reshape(*left.shape[:-1], len(filters)) * FLOAT32.type(alpha)
    return np.asarray(out if is_bias or c is None or not beta else out + c * FLOAT32.type(beta))


def _chains(device: Device, product: Product) -> Chains:
    scheme = device.arithmetic.product(product)
    assert isinstance(scheme, Chains), "Winograd needs a window"
    return scheme
