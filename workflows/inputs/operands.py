"""Opens the files that `apply` works on. Only an image is ever read whole."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from tensortap.ops.blocks import Block
from tensortap.ops.buffers import empty
from tensortap.ops.tensors import Array, Shape, TensorType
from tensortap.pipeline.engine.streaming import MAX_BYTES_AT_ONCE
from tensortap.pipeline.errors import UserError, dims
from tensortap.pipeline.ir.sources import MemorySource, Source
from tensortap.workflows.formats.decoding import decoding
from tensortap.workflows.formats.images import read_image
from tensortap.workflows.formats.npy import Npy

_LARGE_CHUNK_BYTES = 1 << 20


def open_operand(path: Path, needs_channels: bool) -> Source:
    """With `needs_channels`, a grey image is HWC instead of HW."""
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    source = _open_zarr(path) if path.is_dir() else _open_file(path, needs_channels)
    if not source.type.size:
        raise UserError(f"{path} is empty: its shape is {dims(source.type.shape)}.")
    return source


def grain_of(source: Source) -> Shape:
    """The smallest box that can be read from it."""
    return source.chunks if isinstance(source, _ZarrSource) else (1,) * source.type.ndim


@dataclass(frozen=True, slots=True)
class _ZarrSource:
    path: Path
    type: TensorType
    chunks: Shape

    def read(self, block: Block) -> Array:
        with decoding(self.path, "a Zarr array"):
            array = zarr.open_array(self.path, mode="r")
            if _chunk_bytes(array) < _LARGE_CHUNK_BYTES:
                return np.asarray(array[block.index], self.type.dtype)
            # Zarr would decode many chunks at once, and hold them all.
            out = empty(block.shape, self.type.dtype)
            for part in _parts_in_chunks(block, array.chunks):
                out[part.index_in(block)] = array[part.index]
            return out


def _open_zarr(path: Path) -> Source:
    with decoding(path, "a Zarr array"):
        array = zarr.open(path, mode="r")
        if isinstance(array, zarr.Group):
            raise UserError(f"{path} is a Zarr group. Give the folder of one array inside it.")
        if not 0 < _chunk_bytes(array) <= MAX_BYTES_AT_ONCE:
            raise UserError(
                f"{path} has chunks of {dims(array.chunks)}. "
                f"Save it with chunks of at most {MAX_BYTES_AT_ONCE >> 30} GiB."
            )
        kind = TensorType(array.shape, array.dtype.newbyteorder("="))
        return _ZarrSource(path, kind, array.chunks)


def _chunk_bytes(array: "zarr.Array[Any]") -> int:
    return math.prod(array.chunks) * array.dtype.itemsize


def _parts_in_chunks(block: Block, chunks: Shape) -> Iterator[Block]:
    edges = (
        [start, *range(start - start % step + step, stop, step), stop]
        for (start, stop), step in zip(block.spans, chunks, strict=True)
    )
    for spans in itertools.product(*map(itertools.pairwise, edges)):
        yield Block(spans, block.extent)


def _open_file(path: Path, needs_channels: bool) -> Source:
    if path.suffix.lower() == ".npy":
        npy = Npy.at(path)
        npy.check()
        return npy
    values = read_image(path)
    return MemorySource(np.atleast_3d(values) if needs_channels else values)
