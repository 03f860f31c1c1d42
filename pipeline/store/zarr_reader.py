"""Reads an array as `zarr_writer` wrote it. zarr's own path takes milliseconds for each."""

import itertools
import json
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from tensortap.ops.tensors import Array, DType, Shape
from tensortap.pipeline.errors import UserError
from tensortap.pipeline.store.locations import read_bytes
from tensortap.pipeline.store.zarr_writer import METADATA


class ArrayReader(NamedTuple):
    """A file that is missing raises `FileNotFoundError`, and a damaged one `ValueError`."""

    folder: str
    shape: Shape
    chunks: Shape
    dtype: DType
    separator: str
    compressed: bool

    @classmethod
    def open(cls, folder: str) -> Self:
        metadata = json.loads(read_bytes(f"{folder}/{METADATA}"))
        try:
            first, *others = metadata["codecs"]
            names, keys = [codec["name"] for codec in others], metadata["chunk_key_encoding"]
            if (first["name"], keys["name"]) != ("bytes", "default") or names not in ([], ["zstd"]):
                raise UserError(f"{folder} was rewritten with other codecs. Give the original.")
            order = ">" if first.get("configuration", {}).get("endian") == "big" else "<"
            return cls(
                folder,
                tuple(metadata["shape"]),
                tuple(metadata["chunk_grid"]["configuration"]["chunk_shape"]),
                np.dtype(metadata["data_type"]).newbyteorder(order),
                keys["configuration"]["separator"],
                bool(names),
            )
        except (AttributeError, LookupError, TypeError) as error:
            raise ValueError(f"{folder} has damaged metadata") from error

    def whole(self) -> Array:
        out = np.empty(self.shape, self.dtype)
        for index, values in self._boxes():
            out[index] = values
        return out

    def runs(self) -> Iterator[Array]:
        """The flattened tensor, in order. Only chunks that are runs of it spare memory."""
        first = next((at for at, n in enumerate(self.chunks) if n > 1), len(self.chunks))
        if all(map(int.__ge__, self.chunks[first + 1 :], self.shape[first + 1 :])):
            return (values.ravel() for _, values in self._boxes())
        return iter([self.whole().ravel()])

    def _boxes(self) -> Iterator[tuple[tuple[slice, ...], Array]]:
        axes = list(zip(self.shape, self.chunks, strict=True))
        for starts in itertools.product(*(range(0, length, step) for length, step in axes)):
            spans = [(at, min(at + step, n)) for at, (n, step) in zip(starts, axes, strict=True)]
            place = (str(at // step) for at, step in zip(starts, self.chunks, strict=True))
            values = self._chunk(self.separator.join(["c", *place]))
            inside: Any = *(slice(stop - start) for start, stop in spans), ...  # never a scalar
            yield tuple(itertools.starmap(slice, spans)), values[inside]

    def _chunk(self, key: str) -> Array:
        content = read_bytes(f"{self.folder}/{key}")
        if self.compressed:
            from numcodecs import Zstd  # type: ignore[import-untyped]  # slow to import

            try:
                content = Zstd().decode(content)
            except RuntimeError as error:
                raise ValueError(f"{key} is damaged") from error
        return np.frombuffer(content, self.dtype).reshape(self.chunks)
