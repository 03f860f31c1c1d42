"""Paths as users give them."""

import os
from collections.abc import Iterable
from pathlib import Path

from tensortap.pipeline.errors import UserError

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
