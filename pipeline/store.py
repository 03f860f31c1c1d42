"""The run store: plain Zarr v3, with the summary written last. See docs/store.md."""

import json
import os
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from tensortap.ops.tensors import Array, Shape
from tensortap.pipeline.array_writer import ArrayWriter
from tensortap.pipeline.errors import RunFailed, UserError
from tensortap.pipeline.locations import (
    exists,
    is_url,
    located,
    names_in,
    reaching,
    read_bytes,
    remove,
    write_bytes,
    zarr_store,
)

if TYPE_CHECKING:
    import zarr

Kind = Literal["profile", "diagnosis", "transdata", "batch"]

FORMAT_VERSION = 1
_COMMANDS = {"diagnosis": "diagnose"}  # where a kind is not named as the command that makes it
_MARK = "tensortap"
_METADATA = "zarr.json"
_TENSORS = "tensors"
SHARDS, JOBS = "shards", "jobs"  # the folders of a batch


def store_location(place: str | os.PathLike[str]) -> str:
    """A form of `place` that means the same on a worker with another working folder."""
    return located(place)


def is_store(location: str) -> bool:
    return _find_mark(location) is not None


def check_writable(location: str, overwrite: bool) -> None:
    """Refuse, before any work, a place whose contents must not be replaced."""
    if is_store(location):
        if not overwrite:
            raise UserError(f"{location} already holds a run. Pass --overwrite to replace it.")
    elif names_in(location):  # a file lists itself
        raise UserError(f"{location} exists and is not a tensortap store. Choose another place.")
    if is_url(location):
        bucket = location.split("/")[2]
        if not exists(f"s3://{bucket}"):
            raise UserError(f"{location} cannot be written: there is no bucket {bucket!r}.")
        return
    path = Path(location)
    nearest = next(folder for folder in (path, *path.parents) if folder.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise UserError(f"{location} cannot be written: {nearest} is not a writable folder.")


def leave_sign(location: str) -> str | None:
    """On a worker: write a file into the store, and return its place if that worked."""
    sign = f"{location}/{uuid.uuid4().hex}.sign"
    with suppress(OSError, RunFailed, UserError):
        if is_store(location):
            write_bytes(sign, b"")
            return sign
    return None


def read_attributes(group: str) -> dict[str, Any]:
    """Of a Zarr group. Empty where there is none, or its metadata is damaged."""
    try:
        return dict(json.loads(read_bytes(f"{group}/{_METADATA}"))["attributes"])
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError):
        return {}
    except (KeyError, RecursionError, TypeError, ValueError):
        return {}


def write_attributes(group: str, attributes: dict[str, Any]) -> None:
    """Make or replace a Zarr group's metadata in one write, where zarr would take several."""
    metadata = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    write_bytes(f"{group}/{_METADATA}", json.dumps(metadata, allow_nan=False).encode())


@dataclass(frozen=True, slots=True)
class StoreWriter:
    location: str
    kind: Kind

    @classmethod
    def begin(cls, location: str, kind: Kind = "profile") -> Self:
        """Mark the store incomplete, and only then clear out what an earlier run wrote."""
        writer = cls(location, kind)
        writer.mark({})
        writer._clear()
        return writer

    def begin_tensors(self) -> None:
        write_attributes(f"{self.location}/{_TENSORS}", {})

    def array_writer(self, row: int, name: str, chunks: Shape | None = None) -> ArrayWriter:
        return ArrayWriter(self.location, f"{_TENSORS}/{row:05d}", name, chunks)

    def finish(self, summary: dict[str, Any]) -> None:
        self.mark({"summary": summary})

    def discard(self) -> None:
        """Remove what this run wrote, and nothing else."""
        self._clear()
        if names_in(self.location) == [_METADATA]:
            linked = Path(self.location).is_symlink()
            remove(f"{self.location}/{_METADATA}" if linked else self.location)

    def mark(self, content: dict[str, Any]) -> None:
        """Replace what the store says of itself. Without a `summary`, it is incomplete."""
        mark = {"format_version": FORMAT_VERSION, "kind": self.kind, **content}
        write_attributes(self.location, read_attributes(self.location) | {_MARK: mark})

    def _clear(self) -> None:
        for folder in (_TENSORS, SHARDS, JOBS):
            remove(f"{self.location}/{folder}")


def write_summary(location: str, kind: Kind, summary: dict[str, Any]) -> None:
    """Store a finished result that has no arrays. Call `check_writable` before the work."""
    StoreWriter.begin(location, kind).finish(summary)


def read_kind(location: str) -> str:
    """What a store holds, whether it is complete or not."""
    return str(read_mark(location).get("kind"))


def read_summary(location: str, kind: Kind = "profile") -> dict[str, Any]:
    mark = read_mark(location)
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
    import zarr  # slow to import, and only reading needs it

    with reaching(location):
        try:
            array = zarr.open_array(zarr_store(location), path=path, mode="r")
        except (FileNotFoundError, ValueError) as error:
            raise damaged(location, path) from error
        if array.shape != shape or (array.size and array.nchunks_initialized < array.nchunks):
            raise damaged(location, path)
    return array


def read_array(location: str, path: str, shape: Shape) -> Array:
    try:
        with reaching(location):
            return np.asarray(open_array(location, path, shape)[...])
    except ValueError as error:
        raise damaged(location, path) from error


def damaged(location: str, path: str) -> UserError:
    """Also for the ValueError that reading a truncated chunk raises."""
    return UserError(
        f"{location} is damaged: {path} is missing or incomplete. Copy or profile it again."
    )


def read_mark(location: str) -> dict[str, Any]:
    mark = _find_mark(location)
    if mark is None:
        state = "is not a tensortap store" if exists(location) else "does not exist"
        raise UserError(f"{location} {state}. Make one with `tensortap profile MODEL -o RUN.zarr`.")
    if mark.get("format_version") != FORMAT_VERSION:
        raise UserError(
            f"{location} has store format {mark.get('format_version')!r}, and this release reads "
            f"format {FORMAT_VERSION}. Upgrade tensortap."
        )
    return mark


def _find_mark(location: str) -> dict[str, Any] | None:
    mark = read_attributes(location).get(_MARK)
    return mark if isinstance(mark, dict) else None
