"""The run store's format, and reading it: plain Zarr v3. See docs/store.md."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal

from tensortap.ops.tensors import Shape
from tensortap.pipeline.errors import UserError
from tensortap.pipeline.store.locations import exists, read_bytes
from tensortap.pipeline.store.zarr_reader import ArrayReader
from tensortap.pipeline.store.zarr_writer import METADATA

Kind = Literal["profile", "diagnosis", "transdata", "batch", "quantization"]

FORMAT_VERSION = 1
# Where a kind is not named as the command that makes it.
_COMMANDS = {"diagnosis": "diagnose", "quantization": "quantize"}
MARK = "tensortap"  # the attribute in which a store describes itself
TENSORS, SHARDS, JOBS = "tensors", "shards", "jobs"


def is_store(location: str) -> bool:
    return bool(find_mark(location))


def holds_results(mark: Mapping[str, Any]) -> bool:
    """Whether a store has a finished run or, being one of several jobs, may have."""
    return "summary" in mark or "jobs" in mark


def read_attributes(group: str) -> dict[str, Any]:
    """Of a Zarr group. Empty where there is none, or its metadata is damaged."""
    try:
        return dict(json.loads(read_bytes(f"{group}/{METADATA}"))["attributes"])
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError):
        return {}
    except (KeyError, RecursionError, TypeError, ValueError):
        return {}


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


@contextmanager
def refusing_damage(location: str) -> Iterator[None]:
    """Around the use of a stored summary, which anything may have edited."""
    try:
        yield
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise UserError(f"{location} has a damaged summary. Make it again.") from error


@contextmanager
def opened_array(location: str, path: str, shape: Shape, run: str | None) -> Iterator[ArrayReader]:
    """A stored tensor. To zarr a missing chunk is zeros, and here it is damage.

    `run` is the summary's. It is checked last, since the store may be overwritten at any time.
    """
    try:
        array = ArrayReader.open(f"{location}/{path}")
        if array.shape != shape:
            raise FileNotFoundError(path)
        yield array
        if (found := read_attributes(array.folder)) and found.get("run") == run:
            return
    except (FileNotFoundError, NotADirectoryError, ValueError):
        pass
    if find_mark(location).get("summary", {}).get("run") != run or not path.startswith(TENSORS):
        raise UserError(f"{location} was overwritten after it was opened. Open it again.")
    raise UserError(
        f"{location} is damaged: {path} is missing or incomplete. Copy or profile it again."
    )


def read_mark(location: str) -> dict[str, Any]:
    mark = find_mark(location)
    if not mark:
        state = "is not a tensortap store" if exists(location) else "does not exist"
        raise UserError(f"{location} {state}. Make one with `tensortap profile MODEL -o RUN.zarr`.")
    if mark.get("format_version") != FORMAT_VERSION:
        raise UserError(
            f"{location} has store format {mark.get('format_version')!r}, and this release reads "
            f"format {FORMAT_VERSION}. Upgrade tensortap."
        )
    return mark


def find_mark(location: str) -> dict[str, Any]:
    """Empty where there is no store."""
    mark = read_attributes(location).get(MARK)
    return mark if isinstance(mark, dict) else {}
