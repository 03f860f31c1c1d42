"""Finds the header of an op_summary, kernel_details or op_statistic table, and its columns."""

import csv
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from tensortap.pipeline.errors import UserError

_MAX_TITLE_LINES = 100
_DELIMITERS = ",;\t|"
_MICROSECONDS = {"us": 1.0, "\u03bcs": 1.0, "ms": 1e3, "ns": 1e-3}
# Headings, without their case, spaces and punctuation.
_HEADINGS = {
    "name": "(op)?name",
    "op": "(op)?type",
    "core": "tasktype|acceleratorcore|coretype",
    "input_shapes": "inputshapes",
    "input_dtypes": "inputdatatypes",
    "input_formats": "inputformats",
    "output_shapes": "outputshapes",
    "output_dtypes": "outputdatatypes",
    "output_formats": "outputformats",
    "duration": f"(taskduration|duration|totaltime)({'|'.join(_MICROSECONDS)})",
    "start": "(task)?starttime(.s)?",
    "count": "count",
    "device": "deviceid",
    "model": "modelid",
    "iteration": "inferid|stepid",
}


class Header(NamedTuple):
    """`line` is its number in the file, and `columns` has the position of each known meaning."""

    line: int
    delimiter: str
    cells: list[str]
    columns: dict[str, int]

    def heading(self, meaning: str) -> str:
        return self.cells[self.columns[meaning]].strip()

    @property
    def has_totals(self) -> bool:
        return _bare(self.heading("duration")).startswith("total")

    @property
    def microseconds(self) -> float:
        """In one unit of the durations."""
        return _MICROSECONDS[_bare(self.heading("duration"))[-2:]]


class TableKind(NamedTuple):
    """`lacking` names a column without which a row is not the header."""

    headings: Mapping[str, str]
    lacking: Callable[[Header], str | None]
    title: str
    advice: str


def find_header(lines: Iterator[str], path: Path, kind: TableKind | None = None) -> Header:
    """Leaves `lines` just after the header. By default it is one of msprof's."""
    nearest, (headings, lacking, title, advice) = Header(1, ",", [], {}), kind or _MSPROF
    for number, line in enumerate(itertools.islice(lines, _MAX_TITLE_LINES), 1):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            meanings = [_meaning(cell, headings) for cell in cells]
            columns = {meaning: at for at, meaning in enumerate(meanings) if meaning}
            header = Header(number, delimiter, cells, columns)
            if lacking(header) is None:
                if twice := next((m for m in columns if meanings.count(m) > 1), None):
                    raise UserError(
                        f"{path}, row {number}: the column {header.heading(twice)!r} repeats an "
                        "earlier one. Remove one of them."
                    )
                return header
            nearest = max(nearest, header, key=lambda candidate: len(candidate.columns))
    raise UserError(
        f"{path} is not {title}: row {nearest.line} has no column {lacking(nearest)}.\n{advice}"
    )


def _lacking(header: Header) -> str | None:
    if "duration" not in header.columns:
        return "'Task Duration(us)', 'Duration(us)' or 'Total Time(us)'"
    if header.has_totals:
        return None if "op" in header.columns else "'OP Type'"
    return None if header.columns.keys() & {"name", "op"} else "'Op Name' or 'OP Type'"


_MSPROF = TableKind(
    _HEADINGS,
    _lacking,
    "an msprof profile",
    "Give an op_summary, kernel_details or op_statistic table as UTF-8 CSV, the profiler's "
    "database, or its folder. MindSpore's tables must keep their file names.",
)


def _meaning(heading: str, headings: Mapping[str, str]) -> str | None:
    bare = _bare(heading)
    return next((key for key, names in headings.items() if re.fullmatch(names, bare)), None)


def _bare(heading: str) -> str:
    return re.sub(r"[-\s_.()\[\]]", "", unicodedata.normalize("NFKC", heading).lower())
