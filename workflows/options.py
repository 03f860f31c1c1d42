"""Checks the arguments that several jobs take."""

import os
from collections.abc import Iterable
from pathlib import Path

from dask.utils import parse_bytes

from tensortap.pipeline.errors import UserError
from tensortap.pipeline.planner.stages import MAX_BLOCKS

Place = str | os.PathLike[str]


def several(given: Place | Iterable[Place]) -> list[str]:
    """Where a flag is repeatable, Python takes one name or path, or any number."""
    return [os.fspath(one) for one in ([given] if isinstance(given, str | os.PathLike) else given)]


def check_new_file(path: Path, overwrite: bool) -> None:
    """Refuse, before any work, a file that could not be written or must not be replaced."""
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise UserError(f"{path} cannot be written: {path.parent} is not a writable folder.")
    if path.exists() and not path.is_file():
        raise UserError(f"{path} is a folder or a device, not a file. Give another name.")
    if path.exists() and not overwrite:
        raise UserError(f"{path} exists. Pass --overwrite to replace it.")


def checked_blocks(blocks: int | None) -> int | None:
    if blocks is not None and not 1 <= blocks <= MAX_BLOCKS:
        raise UserError(f"--blocks must be from 1 to {MAX_BLOCKS}, not {blocks}.")
    return blocks


def parse_size(size: int | str | None) -> int | None:
    if size is None:
        return None
    try:
        count = parse_bytes(size)
    except (OverflowError, ValueError):
        count = 0
    if count < 1:
        raise UserError(f"--memory-limit {size!r} is not a size such as 500MB or 2GiB.")
    return count
