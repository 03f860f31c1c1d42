"""The keep list as Ascend's converter reads it: `atc --keep_dtype=FILE`."""

from collections.abc import Iterable
from pathlib import Path


def keep_dtype_file(model: Path) -> Path:
    return model.with_suffix(".keep_dtype.cfg")


def write_keep_dtype(nodes: Iterable[str], path: Path) -> None:
    """A node's name on each line. ATC refuses any other line, so there are no comments."""
    path.write_text("".join(f"{name}\n" for name in nodes), encoding="utf-8", newline="\n")
