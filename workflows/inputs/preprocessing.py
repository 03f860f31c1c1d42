"""Turns an image file into a model's input: resized, scaled and normalised."""

import numpy as np

from tensortap.ops.tensors import Array, is_float
from tensortap.pipeline.errors import UserError
from tensortap.pipeline.ir.graph import Input
from tensortap.workflows.options.groups import Preprocessing

IMAGE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
_MODES: dict[object, str] = {1: "L", 3: "RGB", 4: "RGBA"}


def image_input(images: Preprocessing, content: bytes, name: str, wanted: Input) -> Array:
    """A batch of one image, with the channels and the layout that `wanted` declares."""
    from tensortap.workflows.formats.images import read_resized  # most runs need no Pillow

    dims = wanted.dims or (None,) * 4
    if not takes_images(wanted):
        raise UserError(f"{name} is an image, but the input {wanted.name!r} takes none.")
    last = dims[3] in _MODES and dims[1] not in _MODES
    channels, sides = (dims[3], dims[1:3]) if last else (dims[1], dims[2:])
    pixels = read_resized(content, name, _MODES.get(channels, "RGB"), images.size or sides)
    if images.channel_order == "bgr" and pixels.shape[2] > 1:
        pixels = pixels[..., [2, 1, 0, 3][: pixels.shape[2]]]
    values = _normalised(images, pixels, wanted)
    return np.ascontiguousarray(values if last else values.transpose(2, 0, 1))[None]


def _normalised(images: Preprocessing, pixels: Array, wanted: Input) -> Array:
    if not is_float(wanted.dtype):
        if (images.scale, images.mean, images.std) not in [(s, (0,), (1,)) for s in (1, 1 / 255)]:
            raise UserError(
                f"The input {wanted.name!r} is {wanted.dtype}, and takes pixels as they are. "
                "Leave out --scale, --mean and --std."
            )
        return pixels
    for flag, numbers in (("mean", images.mean), ("std", images.std)):
        if len(numbers) not in (1, pixels.shape[2]):
            raise UserError(
                f"--{flag} has {len(numbers)} numbers, but the input {wanted.name!r} has "
                f"{pixels.shape[2]} channels. Give one number, or one for each."
            )
    mean, std = np.array(images.mean, np.float32), np.array(images.std, np.float32)
    return np.asarray((pixels * np.float32(images.scale) - mean) / std)


def is_image(location: str) -> bool:
    return location.lower().endswith(IMAGE_SUFFIXES)


def takes_images(wanted: Input) -> bool:
    dims = wanted.dims
    return dims is None or (
        len(dims) == 4 and (dims[1] in _MODES or dims[3] in _MODES or not isinstance(dims[1], int))
    )
