"""Turns an image file into a model's input: resized, scaled and normalised."""

import math
import re
from dataclasses import dataclass, fields
from fractions import Fraction
from typing import Any, Self

import numpy as np

from tensortap.ops.tensors import Array, is_float
from tensortap.pipeline.errors import UserError
from tensortap.pipeline.ir.graph import Input

IMAGE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
_MODES: dict[object, str] = {1: "L", 3: "RGB", 4: "RGBA"}
_LONGEST_SIDE = 16384


@dataclass(frozen=True, slots=True)
class Preprocessing:
    """A value is (pixel * scale - mean) / std. `size` is the height and the width."""

    size: tuple[int, int] | None = None
    scale: float = 1 / 255
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    channel_order: str = "rgb"

    @classmethod
    def of(
        cls,
        size: object = None,
        scale: object = None,
        mean: object = None,
        std: object = None,
        channel_order: object = None,
    ) -> Self:
        """From flags as they are typed, or from numbers and lists."""
        order = str(channel_order or "rgb").lower()
        if order not in ("rgb", "bgr"):
            raise UserError(f"There is no channel order {channel_order!r}. Choose rgb or bgr.")
        factor, *others = _numbers("scale", 1 / 255 if scale is None else scale)
        means = _numbers("mean", 0 if mean is None else mean)
        spreads = _numbers("std", 1 if std is None else std)
        if others or factor <= 0 or min(spreads) <= 0:
            raise UserError("--scale takes one number, and it and each --std must be above 0.")
        if scale is None and max(*means, *spreads) > 1:
            raise UserError(
                "--mean or --std is above 1, but pixels are scaled to 0..1 first. "
                "Add --scale 1 if the figures are for pixels of 0..255, or else --scale 1/255."
            )
        return cls(None if size is None else _size(size), factor, means, spreads, order)

    def flags(self) -> list[str]:
        """The flags that give this preprocessing."""
        default, names = Preprocessing(), [field.name for field in fields(self)]
        changed = {name for name in names if getattr(self, name) != getattr(default, name)}
        if max(*self.mean, *self.std) > 1:
            changed.add("scale")
        return [
            f"--{name.replace('_', '-')}={','.join(map(str, np.ravel(getattr(self, name))))}"
            for name in names
            if name in changed
        ]

    def read(self, content: bytes, name: str, wanted: Input) -> Array:
        """A batch of one image, with the channels and the layout that `wanted` declares."""
        from tensortap.workflows.formats.images import read_resized  # most runs need no Pillow

        dims = wanted.dims or (None,) * 4
        if not takes_images(wanted):
            raise UserError(f"{name} is an image, but the input {wanted.name!r} takes none.")
        last = dims[3] in _MODES and dims[1] not in _MODES
        channels, sides = (dims[3], dims[1:3]) if last else (dims[1], dims[2:])
        pixels = read_resized(content, name, _MODES.get(channels, "RGB"), self.size or sides)
        if self.channel_order == "bgr" and pixels.shape[2] > 1:
            pixels = pixels[..., [2, 1, 0, 3][: pixels.shape[2]]]
        values = self._normalised(pixels, wanted)
        return np.ascontiguousarray(values if last else values.transpose(2, 0, 1))[None]

    def _normalised(self, pixels: Array, wanted: Input) -> Array:
        if not is_float(wanted.dtype):
            if (self.scale, self.mean, self.std) not in [(s, (0,), (1,)) for s in (1, 1 / 255)]:
                raise UserError(
                    f"The input {wanted.name!r} is {wanted.dtype}, and takes pixels as they are. "
                    "Leave out --scale, --mean and --std."
                )
            return pixels
        for flag, numbers in (("mean", self.mean), ("std", self.std)):
            if len(numbers) not in (1, pixels.shape[2]):
                raise UserError(
                    f"--{flag} has {len(numbers)} numbers, but the input {wanted.name!r} has "
                    f"{pixels.shape[2]} channels. Give one number, or one for each."
                )
        mean, std = np.array(self.mean, np.float32), np.array(self.std, np.float32)
        return np.asarray((pixels * np.float32(self.scale) - mean) / std)


def is_image(location: str) -> bool:
    return location.lower().endswith(IMAGE_SUFFIXES)


def takes_images(wanted: Input) -> bool:
    dims = wanted.dims
    return dims is None or (
        len(dims) == 4 and (dims[1] in _MODES or dims[3] in _MODES or not isinstance(dims[1], int))
    )


def _parts(given: object, separators: str) -> list[Any]:
    if isinstance(given, str):
        return re.split(f"[{separators}\\s]+", given.lower().strip("[](){} ,"))
    return list(given) if isinstance(given, list | tuple | np.ndarray) else [given]


def _numbers(flag: str, given: object) -> tuple[float, ...]:
    try:
        numbers = tuple(
            float(Fraction(part) if "/" in part else part) for part in map(str, _parts(given, ",;"))
        )
    except (ArithmeticError, ValueError):
        numbers = ()
    if not numbers or not all(map(math.isfinite, numbers)):
        raise UserError(f"--{flag} {given!r} is not a number, or numbers as in 0.485,0.456,0.406.")
    return numbers


def _size(given: object) -> tuple[int, int]:
    sides = [str(part) for part in _parts(given, ",x*\N{MULTIPLICATION SIGN}")]
    lengths = [int(side) if re.fullmatch("[0-9]{1,5}", side) else 0 for side in sides]
    if len(lengths) not in (1, 2) or not all(0 < length <= _LONGEST_SIDE for length in lengths):
        raise UserError(
            f"--size {given!r} is not HEIGHTxWIDTH, as in 48x192, with sides up to {_LONGEST_SIDE}."
        )
    return lengths[0], lengths[-1]
