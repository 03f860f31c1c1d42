"""ImageDefault and ImageFolder: the RGBA images of Paddle-Lite's OpenCL kernels.

The shape is padded on the left to N, C, H, W. Element (n, c, h, w) is in row `n * H + h`, column
`c // 4 * W + w` and lane `c % 4`. Spare lanes are zero. ImageFolder differs for matrices and
vectors, whose last axis it lays along the lanes.
"""

import math

from tensortap.ops.buffers import empty
from tensortap.ops.compiled import compiled, readonly
from tensortap.ops.layouts.registry import Layout, register
from tensortap.ops.tensors import Array, Shape, TensorType

MOST_AXES = 4
MOST_FOLDED_AXES = 2
_LANES = 4


def image_shape(x: TensorType) -> Shape:
    samples, channels, height, width = _as_nchw(x.shape)
    return samples * height, math.ceil(channels / _LANES) * width, _LANES


def pack_image(x: Array) -> Array:
    image = empty(image_shape(TensorType.of(x)), x.dtype)
    _interleave(_bits(readonly(x)).reshape(_as_nchw(x.shape)), _bits(image).reshape(-1))
    return image


def unpack_image(image: Array, shape: Shape) -> Array:
    if image.shape != image_shape(TensorType(shape, image.dtype)):
        raise ValueError(f"an image of shape {image.shape} holds no tensor of shape {shape}")
    x = empty(_as_nchw(shape), image.dtype)
    _separate(_bits(readonly(image)).reshape(-1), _bits(x))
    return x.reshape(shape)


def folder_shape(x: TensorType) -> Shape:
    return image_shape(TensorType(_folded(x.shape), x.dtype))


def pack_folder(x: Array) -> Array:
    return pack_image(x.reshape(_folded(x.shape)))


def unpack_folder(image: Array, shape: Shape) -> Array:
    return unpack_image(image, _folded(shape)).reshape(shape)


def _folded(shape: Shape) -> Shape:
    return (*shape, 1, 1) if len(shape) <= MOST_FOLDED_AXES else shape


def _as_nchw(shape: Shape) -> Shape:
    if len(shape) > MOST_AXES:
        raise ValueError(f"an image holds up to {MOST_AXES} axes, not {len(shape)}")
    return (1,) * (MOST_AXES - len(shape)) + shape


def _bits(x: Array) -> Array:
    """Numba has no half types, and one loop then serves every type of a size."""
    return x.view(f"u{x.itemsize}")


@compiled
def _interleave(x: Array, image: Array) -> None:
    samples, channels, height, width = x.shape
    start = 0
    for n in range(samples):
        for h in range(height):
            for first in range(0, channels, _LANES):
                pixels = image[start : start + width * _LANES]
                start += width * _LANES
                if first + _LANES > channels:
                    pixels[:] = 0
                for lane in range(min(_LANES, channels - first)):
                    row = x[n, first + lane, h]
                    for w in range(width):
                        pixels[w * _LANES + lane] = row[w]


@compiled
def _separate(image: Array, x: Array) -> None:
    samples, channels, height, width = x.shape
    start = 0
    for n in range(samples):
        for h in range(height):
            for first in range(0, channels, _LANES):
                pixels = image[start : start + width * _LANES]
                start += width * _LANES
                for lane in range(min(_LANES, channels - first)):
                    row = x[n, first + lane, h]
                    for w in range(width):
                        row[w] = pixels[w * _LANES + lane]


IMAGE_DEFAULT = register(Layout("ImageDefault", image_shape, pack_image, unpack_image))
IMAGE_FOLDER = register(Layout("ImageFolder", folder_shape, pack_folder, unpack_folder))
