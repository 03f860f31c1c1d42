"""Reads an image as a viewer shows it: upright, and with a palette's colours for its indices."""

import io
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from tensortap.ops.tensors import Array
from tensortap.pipeline.errors import UserError
from tensortap.workflows.formats.decoding import decoding

_log = logging.getLogger(__name__)
# Pillow hands some other formats to outside programs.
_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
_MODES_OF_NUMBERS = ("L", "LA", "RGB", "RGBA", "I", "I;16", "I;16B", "F")
_TURNS: dict[object, Image.Transpose] = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def read_image(path: Path) -> Array:
    """HW or HWC, with the file's own channels and type."""
    with (
        warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
        _opened(path, str(path)) as opened,
    ):
        if getattr(opened, "is_animated", False):
            _log.warning(f"{path} has several frames; only the first is read.")
        image = _upright(opened)
        if image.mode not in _MODES_OF_NUMBERS:
            colours = "RGBA" if image.has_transparency_data else "RGB"
            image = image.convert("L" if image.mode == "1" else colours)
        values = np.asarray(image)
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def read_resized(content: bytes, where: str, mode: str, sides: Sequence[object]) -> Array:
    """HWC in 8 bits, in a `mode` of Pillow's. A side that is no number stays the image's own."""
    with _opened(io.BytesIO(content), where) as opened:
        image = _upright(opened)
        if image.mode.startswith(("I", "F")):  # Pillow would clip these to 255
            levels = np.asarray(image) * (255 / _white(opened, where))
            image = Image.fromarray(np.rint(levels).astype(np.uint8))
        pairs = zip(sides, (image.height, image.width), strict=True)
        height, width = (side if isinstance(side, int) else own for side, own in pairs)
        image = image.convert(mode)
        # Given them together, Pillow would weight the colours by alpha.
        parts = image.split() if mode == "RGBA" else [image]
        resized = (part.resize((width, height), Image.Resampling.BILINEAR) for part in parts)
        return np.dstack([np.asarray(part) for part in resized])


@contextmanager
def _opened(file: Path | IO[bytes], where: str) -> Iterator[Image.Image]:
    with decoding(where, "an image"):
        try:
            with Image.open(file, formats=_FORMATS) as image:
                yield image
        except UnidentifiedImageError:
            raise UserError(f"{where} is not an image, or is truncated.") from None
        except Image.DecompressionBombError as error:
            raise UserError(f"{where} is too large: {error}") from None


def _upright(image: Image.Image) -> Image.Image:
    """`ImageOps.exif_transpose` also writes the other tags back, and fails on a faulty one."""
    image.load()  # which turns a TIFF, and drops its tag
    turn = None
    with suppress(Exception):  # a viewer ignores metadata that it cannot read
        turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation))
    return image if turn is None else image.transpose(turn)


def _white(image: Image.Image, where: str) -> int:
    """Of a grey image of over 8 bits. Pillow scales a PGM to 16 bits, but not a 12-bit TIFF."""
    if image.mode == "F" or (image.mode == "I" and image.format != "PPM"):
        raise UserError(f"{where} has pixels of no fixed range. Save the input as .npy.")
    bits = image.getexif()[ExifTags.Base.BitsPerSample] if image.format == "TIFF" else 16
    return (1 << int(bits)) - 1
