"""Opens the files that `apply` works on. Only an image is ever read whole."""

import itertools
import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import zarr
from PIL import Image, ImageOps

from tensortap.ops.blocks import Block
from tensortap.ops.buffers import empty
from tensortap.ops.tensors import Array, Shape, TensorType
from tensortap.pipeline.errors import UserError, dims
from tensortap.pipeline.sources import MemorySource, Source
from tensortap.pipeline.streaming import MOST_BYTES_AT_ONCE

_log = logging.getLogger(__name__)
_IMAGE_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
_MODES_OF_NUMBERS = ("L", "LA", "RGB", "RGBA", "I", "I;16", "I;16B", "F")
_LARGE_CHUNK_BYTES = 1 << 20


class Operand(NamedTuple):
    """`grain` is the least box that can be read from the source."""

    source: Source
    grain: Shape


def open_operand(path: Path, needs_channels: bool) -> Operand:
    """With `needs_channels`, a grey image is HWC instead of HW."""
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    if path.is_dir():
        operand = _open_zarr(path)
    else:
        is_npy = path.suffix.lower() == ".npy"
        source = _open_npy(path) if is_npy else _read_image(path, needs_channels)
        operand = Operand(source, (1,) * source.type.ndim)
    if not operand.source.type.size:
        raise UserError(f"{path} is empty: its shape is {dims(operand.source.type.shape)}.")
    return operand


@contextmanager
def _reading(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # each codec and image format has errors of its own
        reason = str(error).rstrip(".") or type(error).__name__
        raise UserError(f"{path} cannot be read as {kind}: {reason}.") from None


def _type_of(array: Any) -> TensorType:
    return TensorType(array.shape, array.dtype.newbyteorder("="))


@dataclass(frozen=True, slots=True)
class _NpySource:
    path: Path
    type: TensorType

    def read(self, block: Block) -> Array:
        # Mapped anew for each block, since the pages of a lasting map would stay resident.
        with _reading(self.path, "an .npy file"):
            mapped = np.lib.format.open_memmap(self.path, "r")
        return np.array(mapped[block.index], self.type.dtype)


def _open_npy(path: Path) -> Source:
    with _reading(path, "an .npy file"):
        return _NpySource(path, _type_of(np.lib.format.open_memmap(path, "r")))


@dataclass(frozen=True, slots=True)
class _ZarrSource:
    path: Path
    type: TensorType

    def read(self, block: Block) -> Array:
        with _reading(self.path, "a Zarr array"):
            array = zarr.open_array(self.path, mode="r")
            if _chunk_bytes(array) < _LARGE_CHUNK_BYTES:
                return np.asarray(array[block.index], self.type.dtype)
            # Zarr would decode many chunks at once, and hold them all.
            out = empty(block.shape, self.type.dtype)
            for part in _parts_in_chunks(block, array.chunks):
                out[part.index_in(block)] = array[part.index]
            return out


def _open_zarr(path: Path) -> Operand:
    with _reading(path, "a Zarr array"):
        array = zarr.open(path, mode="r")
        if isinstance(array, zarr.Group):
            raise UserError(f"{path} is a Zarr group. Give the folder of one array inside it.")
        if not 0 < _chunk_bytes(array) <= MOST_BYTES_AT_ONCE:
            raise UserError(
                f"{path} has chunks of {dims(array.chunks)}. "
                f"Save it with chunks of at most {MOST_BYTES_AT_ONCE >> 30} GiB."
            )
        return Operand(_ZarrSource(path, _type_of(array)), array.chunks)


def _chunk_bytes(array: "zarr.Array[Any]") -> int:
    return math.prod(array.chunks) * array.dtype.itemsize


def _parts_in_chunks(block: Block, chunks: Shape) -> Iterator[Block]:
    edges = (
        [start, *range(start - start % step + step, stop, step), stop]
        for (start, stop), step in zip(block.spans, chunks, strict=True)
    )
    for spans in itertools.product(*map(itertools.pairwise, edges)):
        yield Block(spans, block.extent)


def _read_image(path: Path, needs_channels: bool) -> Source:
    """As a viewer shows it: upright, and with a palette's colours in place of its indices."""
    with (
        _reading(path, "an image"),
        warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
        Image.open(path, formats=_IMAGE_FORMATS) as opened,
    ):
        if getattr(opened, "is_animated", False):
            _log.warning(f"{path} has several frames; only the first is read.")
        image = ImageOps.exif_transpose(opened)
        if image.mode not in _MODES_OF_NUMBERS:
            colours = "RGBA" if image.has_transparency_data else "RGB"
            image = image.convert("L" if image.mode == "1" else colours)
        values = np.asarray(image)
    values = values.astype(_type_of(values).dtype, copy=False)
    return MemorySource(np.atleast_3d(values) if needs_channels else values)
