"""The files that `apply` writes. Each is built beside its place, and moved there once complete."""

import functools
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from tensortap.ops.blocks import Block
from tensortap.ops.tensors import Array, Shape, TensorType
from tensortap.ops.vision.schema import either
from tensortap.pipeline.engine.streaming import MAX_BYTES_AT_ONCE, Writer
from tensortap.pipeline.errors import UserError, dims
from tensortap.pipeline.store.atomic import replacing
from tensortap.pipeline.store.reader import FORMAT_VERSION, MARK, find_mark
from tensortap.pipeline.store.zarr_writer import ArrayWriter
from tensortap.workflows.text import size

_APPLIED = {"format_version": FORMAT_VERSION, "kind": "apply"}
# The channels that each format stores as they are.
_IMAGE_CHANNELS = {
    ".bmp": (1, 3),
    ".jpeg": (1, 3),
    ".jpg": (1, 3),
    ".png": (1, 2, 3, 4),
    ".tif": (1, 2, 3, 4),
    ".tiff": (1, 2, 3, 4),
}
_JPEG_QUALITY = 95
_MAX_JPEG_SIDE = 65_500


class Destination(NamedTuple):
    """Only with `parallel` may tasks write their own blocks, from any machine."""

    write: Writer
    parallel: bool = False


def check_destination(path: Path, tensor: TensorType, overwrite: bool) -> None:
    """Refuse, before any work, what could not be written or must not be replaced."""
    suffix = path.suffix.lower()
    if suffix in _IMAGE_CHANNELS:
        _check_image(path, tensor)
    elif suffix not in (".npy", ".zarr"):
        raise UserError(f"{path} must end in {either(['.npy', '.zarr', *_IMAGE_CHANNELS])}.")
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise UserError(f"{path} cannot be written: {path.parent} is not a writable folder.")
    if path.exists():
        if not (find_mark(str(path)) == _APPLIED if suffix == ".zarr" else path.is_file()):
            raise UserError(f"{path} exists, and `apply` did not write it. Choose another place.")
        if not overwrite:
            raise UserError(f"{path} exists. Pass --overwrite to replace it.")
    if suffix == ".npy" and tensor.nbytes > shutil.disk_usage(path.parent).free:
        raise UserError(f"{path} needs {size(tensor.nbytes)}, more than its disk has free.")


@contextmanager
def destination(path: Path, tensor: TensorType, chunks: Shape) -> Iterator[Destination]:
    with replacing(path) as draft:
        if path.suffix.lower() == ".zarr":
            array = ArrayWriter(str(draft.parent), draft.name, {MARK: _APPLIED}, chunks, True)
            yield Destination(functools.partial(_write_chunk, array), parallel=True)
        elif path.suffix.lower() == ".npy":
            np.lib.format.open_memmap(draft, "w+", tensor.dtype, tensor.shape)
            if hasattr(os, "posix_fallocate"):  # a full disk kills a process that writes to a map
                with draft.open("r+b") as file:
                    os.posix_fallocate(file.fileno(), 0, draft.stat().st_size)
            yield Destination(functools.partial(_write_mapped, draft))
        else:
            pixels = np.empty(tensor.shape, tensor.dtype)
            yield Destination(lambda block, values: np.copyto(pixels[block.index], values))
            grey = pixels.shape[2:] == (1,)
            Image.fromarray(pixels[..., 0] if grey else pixels).save(draft, **_options(path))


def _write_chunk(array: ArrayWriter, block: Block, values: Array) -> None:
    try:
        array.write(block, values, values.dtype)
    except FileNotFoundError:
        raise UserError(
            f"Not every worker can see {Path(array.location).parent}. "
            "Give -o a place that they share."
        ) from None


def _write_mapped(path: Path, block: Block, values: Array) -> None:
    np.lib.format.open_memmap(path, "r+")[block.index] = values


def _options(path: Path) -> dict[str, Any]:
    return {"quality": _JPEG_QUALITY} if path.suffix.lower() in (".jpg", ".jpeg") else {}


def _check_image(path: Path, tensor: TensorType) -> None:
    allowed = _IMAGE_CHANNELS[path.suffix.lower()]
    channels = {2: 1, 3: tensor.shape[-1]}.get(tensor.ndim)
    if tensor.dtype != np.uint8 or channels not in allowed:
        limit = f"holds uint8 pixels of {either(allowed)} channels"
    elif tensor.nbytes > MAX_BYTES_AT_ONCE:
        limit = f"may take at most {MAX_BYTES_AT_ONCE >> 30} GiB"
    elif _options(path) and max(tensor.shape) > _MAX_JPEG_SIDE:
        limit = f"has sides of at most {_MAX_JPEG_SIDE:,} pixels"
    else:
        return
    raise UserError(
        f"The result is {tensor.dtype} {dims(tensor.shape)}, but {path} {limit}. "
        "Save it as .npy or .zarr."
    )
