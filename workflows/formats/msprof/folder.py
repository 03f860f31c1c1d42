"""Chooses the files to read in a profile's folder, which holds each task in several exports."""

import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from tensortap.workflows.formats.msprof.database import is_other_database

# The most telling kind first.
_KINDS = (
    r"kernel_details.*\.csv",
    r"op_summary(?!_no_op_name).*\.csv",
    r"(ascend_\w+_profiler|msprof).*\.db",
    r"aicore_intermediate_\d+_detail\.csv",
    r"op_statistic.*\.csv",
    r"aicore_intermediate_\d+_type\.csv",
)
_FRAMEWORK_OUTPUT = "ASCEND_PROFILER_OUTPUT"
_INSIDE_A_RUN = re.compile(rf"{_FRAMEWORK_OUTPUT}|mindstudio_profiler_output|summary|device_\d+")
_EXPORT_TIME = re.compile(r"_\d{14,}")
_SLICE = re.compile(r"_slice_(\d+)")


class _Export(NamedTuple):
    """`table` is what a file shares with its other slices and with earlier exports of itself."""

    rank: tuple[int, bool]
    table: Path
    slice: int
    path: Path


def find_exports(folder: Path) -> list[list[Path]]:
    """The tables that hold each task once. A table is a list of slices, in order."""
    runs = defaultdict[Path, list[_Export]](list)
    for path in sorted(folder.absolute().rglob("*")):
        if export := _export(path):
            runs[_run_of(path)].append(export)
    tables = defaultdict[Path, dict[int, Path]](dict)
    for exports in runs.values():
        best = min(export.rank for export in exports)
        for export in exports:  # by name, so that the latest export of a slice replaces the others
            if export.rank == best:
                tables[export.table][export.slice] = export.path
    return [[slices[number] for number in sorted(slices)] for slices in tables.values()]


def _export(path: Path) -> _Export | None:
    kinds = (at for at, kind in enumerate(_KINDS) if re.fullmatch(kind, path.name, re.I))
    if (kind := next(kinds, None)) is None or not path.is_file():
        return None
    if path.suffix.lower() == ".db" and is_other_database(path):
        return None
    in_old_layout, sliced = path.parent.name == "summary", _SLICE.search(path.name)
    table = path.with_name(_SLICE.sub("", _EXPORT_TIME.sub("", path.name)))
    return _Export((kind, in_old_layout), table, int(sliced[1]) if sliced else 0, path)


def _run_of(path: Path) -> Path:
    folder = path.parent
    while _INSIDE_A_RUN.fullmatch(folder.name):
        folder = folder.parent
    wrapped = folder.name.startswith("PROF_") and (folder.parent / _FRAMEWORK_OUTPUT).is_dir()
    return folder.parent if wrapped else folder
