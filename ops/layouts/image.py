"""ImageDefault and ImageFolder: the RGBA images of Paddle-Lite's OpenCL kernels.

The shape is padded on the left to N, C, H, W. Element (n, c, h, w) is in row `n * H + h`, column
`c // 4 * W + w` and lane `c % 4`. Spare lanes are zero. ImageFolder differs for matrices and
vectors, whose last axis it lays along the lanes.
"""

import math

from tensortap.ops.buffers import empty
from tensortap.ops.layouts.registry import Layout, register
from tensortap.ops.tensors import Array, Shape, TensorType

MAX_AXES = 4
MAX_FOLDED_AXES = 2
_LANES = 4


def image_shape(x: TensorType) -> Shape:
    samples, channels, height, width = _as_nchw(x.shape)
    return samples * height, math.ceil(channels / _LANES) * width, _LANES


def pack_image(x: Array) -> Array:
    image = empty(image_shape(TensorType.of(x)), x.dtype)
    planes = x.reshape(_as_nchw(x.shape))
    for number, lane in enumerate(_lanes(image, planes.shape)):
        channels = planes[:, number::_LANES]
        lane[:, : channels.shape[1]] = channels
        lane[:, channels.shape[1] :] = 0
    return image


def unpack_image(image: Array, shape: Shape) -> Array:
    if image.shape != image_shape(TensorType(shape, image.dtype)):
        raise ValueError(f"an image of shape {image.shape} holds no tensor of shape {shape}")
    planes = empty(_as_nchw(shape), image.dtype)
    for number, lane in enumerate(_lanes(image, planes.shape)):
        channels = planes[:, number::_LANES]
        channels[...] = lane[:, : channels.shape[1]]
    return planes.reshape(shape)


def folder_shape(x: TensorType) -> Shape:
    return image_shape(TensorType(_folded(x.shape), x.dtype))


def pack_folder(x: Array) -> Array:
    return pack_image(x.reshape(_folded(x.shape)))


def unpack_folder(image: Array, shape: Shape) -> Array:
    return unpack_image(image, _folded(shape)).reshape(shape)


def _folded(shape: Shape) -> Shape:
    return (*shape, 1, 1) if len(shape) <= MAX_FOLDED_AXES else shape


def _as_nchw(shape: Shape) -> Shape:
    if len(shape) > MAX_AXES:
        raise ValueError(f"an image holds up to {MAX_AXES} axes, not {len(shape)}")
    return (1,) * (MAX_AXES - len(shape)) + shape


def _lanes(image: Array, nchw: Shape) -> Array:
    """A view of each lane, as the N, C / 4, H, W of the channels that it holds."""
    samples, channels, height, width = nchw
    pixels = image.reshape(samples, height, math.ceil(channels / _LANES), width, _LANES)
    return pixels.transpose(4, 0, 2, 1, 3)


IMAGE_DEFAULT = register(Layout("ImageDefault", image_shape, pack_image, unpack_image))
IMAGE_FOLDER = register(Layout("ImageFolder", folder_shape, pack_folder, unpack_folder))
