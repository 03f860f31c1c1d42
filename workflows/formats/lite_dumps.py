"""Reads the folder that Paddle-Lite writes: a text file for each tensor, and the table."""

import functools
import logging
import math
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tensortap.ops.tensors import Array
from tensortap.pipeline.errors import UserError, dims, listing
from tensortap.workflows.formats.lite_log import name_entries, read_log
from tensortap.workflows.formats.side import BYTES_AT_ONCE, Entry, Side

_log = logging.getLogger(__name__)

SUMMARY = "precision_summary.log"
_MAX_LINE_LENGTH = 256
_INDEX = re.compile(rb"\[([0-9]{1,18})\]")


def read_dumps(folder: Path, files: Sequence[Path]) -> Side:
    """The files have no shape, op or order. The table beside them does, where it is there."""
    if (folder / SUMMARY).is_file():
        return _with_table(folder, files)
    counts = {file: _count(file) for file in files}
    if strangers := [file.name for file, count in counts.items() if count is None]:
        _log.warning(f"{folder}: left out {listing(strangers)}, with no `[index] value` lines.")
    entries = [
        Entry(file.stem, None, (count,), values=functools.partial(_values, file, count), flat=True)
        for file, count in counts.items()
        if count is not None
    ]
    return Side(str(folder), name_entries(entries, whole=True), ordered=False, device=True)


def _with_table(folder: Path, files: Sequence[Path]) -> Side:
    """Rows may share a file name, and runs may share the folder. The last one wrote the file."""
    table = read_log(folder / SUMMARY)[-1]
    unclaimed = {file.stem: file for file in files}
    entries = []
    for entry in reversed(table.entries):
        file = None if entry.unused else unclaimed.pop(entry.name.replace("/", "_"), None)
        entries.append(entry if file is None else _with_values(entry, file))
    return replace(table, label=str(folder), entries=tuple(reversed(entries)))


def _with_values(entry: Entry, file: Path) -> Entry:
    count, needed = _count(file) or 0, math.prod(entry.shape)
    if count != needed:
        raise UserError(
            f"{file} has {count} `[index] value` lines, and its row in {SUMMARY} is "
            f"{dims(entry.shape)}, which is {needed}. Copy it from the device again, or delete it."
        )
    return replace(entry, values=functools.partial(_values, file, count), flat=True)


def _count(file: Path) -> int | None:
    """From the index on the last line, so that the file is not read until it is compared."""
    with file.open("rb") as stream:
        size = stream.seek(0, os.SEEK_END)
        stream.seek(max(size - _MAX_LINE_LENGTH, 0))
        indices = _INDEX.findall(stream.read())
    return int(indices[-1]) + 1 if indices else None


def _values(file: Path, count: int) -> Iterator[Array]:
    done = 0
    with file.open(encoding="utf-8-sig", errors="replace") as stream:
        while text := stream.read(BYTES_AT_ONCE) + stream.readline(_MAX_LINE_LENGTH):
            cells = text.replace("[", " ").replace("]", " ").replace("(ind)", "").split()
            try:
                indices, run = np.array(cells, np.float64).reshape(-1, 2).T
            except ValueError:
                break
            if done + run.size > count or (indices != np.arange(done, done + run.size)).any():
                break
            done += run.size
            yield np.ascontiguousarray(run)
    if text or done != count:
        raise UserError(
            f"{file} is damaged: its lines are not `[0] value` to `[{count - 1}] value`. "
            "Copy it from the device again, or delete it."
        )
