"""The one writer of Zarr v3: a group's metadata, and an array with a chunk for each block.

The files are written directly. A chunk is only its values' bytes, and zarr's own path costs
milliseconds for each one, which over a model's hundreds of tensors is most of a dump's time.
"""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensortap.ops.blocks import Block
from tensortap.ops.buffers import contiguous
from tensortap.ops.tensors import FLOAT32, Array, DType, Shape
from tensortap.pipeline.store.locations import make_folder, write_bytes

METADATA = "zarr.json"


def group_metadata(attributes: dict[str, Any]) -> bytes:
    metadata = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    return json.dumps(metadata, allow_nan=False).encode()


@dataclass(frozen=True, slots=True)
class ArrayWriter:
    """`chunks` is the first block's shape, or None for a tensor in one block.

    Each file has one writer, and writing it again is harmless.
    """

    location: str
    path: str
    attributes: dict[str, Any]
    chunks: Shape | None = None
    compressed: bool = False

    def write(self, block: Block, values: Array, dtype: DType) -> None:
        folder = f"{self.location}/{self.path}"
        chunks = self.chunks or tuple(max(length, 1) for length in block.shape)
        # Zarr has no bfloat16 or narrower formats; float32 holds each of their values exactly.
        stored = (dtype if dtype.type.__module__ == "numpy" else FLOAT32).newbyteorder("<")
        make_folder(folder)
        if block.offset == 0:
            write_bytes(f"{folder}/{METADATA}", self._metadata(block.extent, chunks, stored, dtype))
        if values.size:
            place = (str(start // n) for (start, _), n in zip(block.spans, chunks, strict=True))
            if values.shape != chunks:  # the last block is shorter, and a chunk never is
                values = np.pad(values, [(0, n) for n in np.subtract(chunks, values.shape)])
            content = contiguous(values, stored).reshape(-1).view(np.uint8).data
            if self.compressed:
                from numcodecs import Zstd  # type: ignore[import-untyped]  # slow to import

                content = Zstd(level=0).encode(content)
            write_bytes(f"{folder}/{'.'.join(['c', *place])}", content)

    def _metadata(self, shape: Shape, chunks: Shape, stored: DType, dtype: DType) -> bytes:
        zstd = [{"name": "zstd", "configuration": {"level": 0, "checksum": False}}]
        metadata = {
            "zarr_format": 3,
            "node_type": "array",
            "shape": shape,
            "data_type": stored.name,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunks}},
            # With "/", each chunk would take a folder for each axis.
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
            "fill_value": {"b": False, "c": [0, 0]}.get(stored.kind, 0),
            "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}]
            + zstd * self.compressed,
            "attributes": self.attributes | {"dtype": dtype.name},
            # In xarray, dimensions that share a name must share a length.
            "dimension_names": [f"axis{axis}_{length}" for axis, length in enumerate(shape)],
        }
        return json.dumps(metadata).encode()
