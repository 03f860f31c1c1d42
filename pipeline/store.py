"""The run store: plain Zarr v3, with the summary written last. See docs/store.md."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import zarr

from tensortap.ops.blocks import Block
from tensortap.ops.tensors import FLOAT32, Array, DType, Shape
from tensortap.pipeline.errors import UserError

Kind = Literal["profile", "diagnosis", "transdata", "batch"]

FORMAT_VERSION = 1
_COMMANDS = {"diagnosis": "diagnose"}  # where a kind is not named as the command that makes it
_MARK = "tensortap"
_TENSORS = "tensors"
# Every chunk is written, zeros too, so that a missing one can be told from a block of zeros.
_ARRAY_CONFIG: Any = {"write_empty_chunks": True}


def store_location(place: str | os.PathLike[str]) -> str:
    """A form of `place` that means the same on a worker with another working folder."""
    if "://" in os.fspath(place):
        raise UserError(f"{place} is a URL. Give a path for the store.")
    return str(Path(place).expanduser().absolute())


def is_store(location: str) -> bool:
    return _read_mark(location) is not None


def check_writable(location: str, overwrite: bool) -> None:
    """Refuse, before any work, a place whose contents must not be replaced."""
    path = Path(location)
    if is_store(location):
        if not overwrite:
            raise UserError(f"{location} already holds a run. Pass --overwrite to replace it.")
    elif path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise UserError(f"{location} exists and is not a tensortap store. Choose another place.")
    nearest = next(folder for folder in (path, *path.parents) if folder.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise UserError(f"{location} cannot be written: {nearest} is not a writable folder.")


@dataclass(frozen=True, slots=True)
class ArrayWriter:
    """Writes the blocks of one tensor, each as its own chunk. Writing one again is harmless."""

    location: str
    path: str
    name: str
    array: "zarr.Array[Any] | None" = None

    def created(self, first: Block, dtype: DType) -> Self:
        """Create the array. Only one task, or the client, may do so."""
        array = zarr.create_array(
            self.location,
            name=self.path,
            shape=first.extent,
            chunks=tuple(max(length, 1) for length in first.shape),
            dtype=_storable(dtype),
            compressors=None,
            attributes={"name": self.name, "dtype": dtype.name},
            overwrite=True,
            config=_ARRAY_CONFIG,
        )
        return type(self)(self.location, self.path, self.name, array)

    def write(self, block: Block, values: Array, dtype: DType) -> None:
        if self.array is None:
            self.created(block, dtype).write(block, values, dtype)
        elif block.size:
            self.array[block.index] = values.astype(self.array.dtype, copy=False)


@dataclass(frozen=True, slots=True)
class StoreWriter:
    location: str
    kind: Kind

    @classmethod
    def begin(cls, location: str, kind: Kind = "profile") -> Self:
        """Mark the store incomplete, and only then clear out an earlier run's tensors."""
        writer = cls(location, kind)
        writer._mark({})
        writer._clear()
        return writer

    def array_writer(self, row: int, name: str) -> ArrayWriter:
        return ArrayWriter(self.location, f"{_TENSORS}/{row:05d}", name)

    def finish(self, summary: dict[str, Any]) -> None:
        self._mark({"summary": summary})

    def discard(self) -> None:
        """Remove what this run wrote, and nothing else."""
        self._clear()
        root = Path(self.location)
        if [entry.name for entry in root.iterdir()] == ["zarr.json"]:
            (root / "zarr.json").unlink()
            if not root.is_symlink():
                root.rmdir()

    def _mark(self, content: dict[str, Any]) -> None:
        attributes = {_MARK: {"format_version": FORMAT_VERSION, "kind": self.kind, **content}}
        if is_store(self.location):
            zarr.open_group(self.location, mode="r+").update_attributes(attributes)
        else:
            zarr.create_group(self.location, attributes=attributes)

    def _clear(self) -> None:
        shutil.rmtree(Path(self.location, _TENSORS), ignore_errors=True)


def write_summary(location: str, kind: Kind, summary: dict[str, Any]) -> None:
    """Store a finished result that has no arrays. Call `check_writable` before the work."""
    StoreWriter.begin(location, kind).finish(summary)


def read_kind(location: str) -> str:
    """What a store holds, whether it is complete or not."""
    return str(_checked_mark(location).get("kind"))


def read_summary(location: str, kind: Kind = "profile") -> dict[str, Any]:
    mark = _checked_mark(location)
    command = _COMMANDS.get(kind, kind)
    if mark.get("kind") != kind:
        raise UserError(
            f"{location} is a {mark.get('kind')!r} store, and a {kind!r} store is needed. "
            f"Make one with `tensortap {command}`."
        )
    if "summary" not in mark:
        raise UserError(
            f"{location} is incomplete: its run is still going, or was killed. "
            f"Wait for it, or {command} again with --overwrite."
        )
    return dict(mark["summary"])


def open_array(location: str, path: str, shape: Shape) -> "zarr.Array[Any]":
    """A stored tensor, to be read by slices. A missing chunk would read as zeros, so is refused."""
    try:
        array = zarr.open_array(location, path=path, mode="r")
    except (FileNotFoundError, ValueError) as error:
        raise damaged(location, path) from error
    if array.shape != shape or (array.size and array.nchunks_initialized < array.nchunks):
        raise damaged(location, path)
    return array


def read_array(location: str, path: str, shape: Shape) -> Array:
    try:
        return np.asarray(open_array(location, path, shape)[...])
    except ValueError as error:
        raise damaged(location, path) from error


def damaged(location: str, path: str) -> UserError:
    """Also for the ValueError that reading a truncated chunk raises."""
    return UserError(
        f"{location} is damaged: {path} is missing or incomplete. Copy or profile it again."
    )


def _checked_mark(location: str) -> dict[str, Any]:
    mark = _read_mark(location)
    if mark is None:
        state = "is not a tensortap store" if Path(location).exists() else "does not exist"
        raise UserError(f"{location} {state}. Make one with `tensortap profile MODEL -o RUN.zarr`.")
    if mark.get("format_version") != FORMAT_VERSION:
        raise UserError(
            f"{location} has store format {mark.get('format_version')!r}, and this release reads "
            f"format {FORMAT_VERSION}. Upgrade tensortap."
        )
    return mark


def _read_mark(location: str) -> dict[str, Any] | None:
    try:
        mark = zarr.open_group(location, mode="r", zarr_format=3).attrs.get(_MARK)
    except (OSError, TypeError, ValueError):
        return None
    return mark if isinstance(mark, dict) else None


def _storable(dtype: DType) -> DType:
    """Zarr has no bfloat16 or narrower formats; float32 holds each of their values exactly."""
    return np.dtype(dtype.str) if dtype.isbuiltin == 1 else FLOAT32
