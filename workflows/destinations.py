"""The files that `apply` writes. Each is built beside its place, and moved there once complete."""

import functools
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import zarr
from PIL import Image

from tensortap.ops.blocks import Block
from tensortap.ops.tensors import Array, Shape, TensorType
from tensortap.ops.vision.schema import either
from tensortap.pipeline.errors import UserError, dims
from tensortap.pipeline.store import FORMAT_VERSION
from tensortap.pipeline.streaming import MOST_BYTES_AT_ONCE, Writer
from tensortap.workflows.render.text import size

_MARK: Any = {"tensortap": {"format_version": FORMAT_VERSION, "kind": "apply"}}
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
_JPEG_LONGEST_SIDE = 65_500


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
    if not path.parent.is_dir():
        raise UserError(f"{path} cannot be written: {path.parent} is not a folder.")
    if path.exists():
        if not (_is_our_array(path) if suffix == ".zarr" else path.is_file()):
            raise UserError(f"{path} exists, and `apply` did not write it. Choose another place.")
        if not overwrite:
            raise UserError(f"{path} exists. Pass --overwrite to replace it.")
    if suffix == ".npy" and tensor.nbytes > shutil.disk_usage(path.parent).free:
        raise UserError(f"{path} needs {size(tensor.nbytes)}, more than its disk has free.")


@contextmanager
def destination(path: Path, tensor: TensorType, chunks: Shape) -> Iterator[Destination]:
    try:
        folder = tempfile.TemporaryDirectory(prefix=".tensortap-", dir=path.parent)
    except OSError as error:
        raise UserError(f"{path} cannot be written: {error.strerror}.") from None
    with folder:
        draft = Path(folder.name, path.name)
        if path.suffix.lower() == ".zarr":
            zarr.create_array(
                draft, shape=tensor.shape, dtype=tensor.dtype, chunks=chunks, attributes=_MARK
            )
            yield Destination(functools.partial(_write_chunk, draft), parallel=True)
            with suppress(FileNotFoundError):
                path.rename(f"{draft}.replaced")
        elif path.suffix.lower() == ".npy":
            np.lib.format.open_memmap(draft, "w+", tensor.dtype, tensor.shape)
            yield Destination(functools.partial(_write_mapped, draft))
        else:
            pixels = np.empty(tensor.shape, tensor.dtype)
            yield Destination(lambda block, values: np.copyto(pixels[block.index], values))
            grey = pixels.shape[2:] == (1,)
            Image.fromarray(pixels[..., 0] if grey else pixels).save(draft, **_options(path))
        draft.replace(path)


def _write_chunk(path: Path, block: Block, values: Array) -> None:
    try:
        array = zarr.open_array(path, mode="r+")
    except FileNotFoundError:
        raise UserError(
            f"Not every worker can see {path.parents[1]}. Give -o a place that they share."
        ) from None
    array[block.index] = values


def _write_mapped(path: Path, block: Block, values: Array) -> None:
    np.lib.format.open_memmap(path, "r+")[block.index] = values


def _is_our_array(path: Path) -> bool:
    try:
        return bool(zarr.open_array(path, mode="r").attrs["tensortap"] == _MARK["tensortap"])
    except (KeyError, OSError, TypeError, ValueError):
        return False


def _options(path: Path) -> dict[str, Any]:
    return {"quality": _JPEG_QUALITY} if path.suffix.lower() in (".jpg", ".jpeg") else {}


def _check_image(path: Path, tensor: TensorType) -> None:
    allowed = _IMAGE_CHANNELS[path.suffix.lower()]
    channels = {2: 1, 3: tensor.shape[-1]}.get(tensor.ndim)
    if tensor.dtype != np.uint8 or channels not in allowed:
        limit = f"holds uint8 pixels of {either(allowed)} channels"
    elif tensor.nbytes > MOST_BYTES_AT_ONCE:
        limit = f"may take at most {MOST_BYTES_AT_ONCE >> 30} GiB"
    elif _options(path) and max(tensor.shape) > _JPEG_LONGEST_SIDE:
        limit = f"has sides of at most {_JPEG_LONGEST_SIDE:,} pixels"
    else:
        return
    raise UserError(
        f"The result is {tensor.dtype} {dims(tensor.shape)}, but {path} {limit}. "
        "Save it as .npy or .zarr."
    )
