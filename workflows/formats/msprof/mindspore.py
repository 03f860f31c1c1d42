"""Reads MindSpore's tables, whose times are in milliseconds.

`aicore_intermediate_N_detail.csv` has each kernel's mean time, and `framework_raw_N.csv` its place
and its tensors. `aicore_intermediate_N_type.csv` has only the totals of each operator.
"""

import csv
import json
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

from tensortap.pipeline.errors import UserError
from tensortap.workflows.formats.msprof.fields import Fields, Rows
from tensortap.workflows.formats.msprof.header import Header, TableKind, find_header
from tensortap.workflows.formats.msprof.numbers import decimal_mark, parse_number
from tensortap.workflows.formats.msprof.table import is_footer

Row: TypeAlias = tuple[int, dict[str, str]]

_log = logging.getLogger(__name__)
_NAME = re.compile(r"(framework_raw|aicore_intermediate)_(\d+)(_detail|_type)?\.csv", re.I)
_ADVICE = "Give it as MindSpore wrote it, as UTF-8 CSV."
_MICROSECONDS = 1e3
_FORMATS = {"fracz": "FRACTAL_Z", "defaultformat": "ND"}
# Releases differ in what they call a kernel's name, and one calls it a time.
_FULL_NAME = "full(op|kernel)(name|time)"
_TIMES = {"time": "(avg)?executiontime|totaltime", "count": "executionfrequency"}


def _kind(title: str, **headings: str) -> TableKind:
    def lacking(header: Header) -> str | None:
        return next((f"of {x}s" for x in headings if x not in (*header.columns, "count")), None)

    return TableKind(headings, lacking, f"MindSpore's table of {title}", _ADVICE)


_DETAIL = _kind("kernels' times", name=_FULL_NAME, **_TIMES)
_TOTALS = _kind("operators' times", type="(op|kernel)type", **_TIMES)
_FRAMEWORK = _kind(
    "kernels",
    name=_FULL_NAME,
    type="(op|kernel)type",
    task="taskid",
    stream="streamid",
    tensor="opinfo",
)


def is_mindspore(path: Path) -> bool:
    return bool(_NAME.fullmatch(path.name))


def read_mindspore(path: Path) -> Rows:
    """Either of the two tables of kernels brings in the other."""
    stem, device, suffix = re.findall(_NAME, path.name)[0]
    if suffix.lower() == "_type":
        return _totals(path)
    detail = path.with_name(f"aicore_intermediate_{device}_detail.csv")
    framework = path.with_name(f"framework_raw_{device}.csv")
    detail, framework = (detail, path) if stem.lower() == "framework_raw" else (path, framework)
    if path.is_file() and not detail.is_file():
        raise UserError(f"{path} has no times. Copy {detail.name} beside it.")
    kernels = dict(_kernels(framework)) if framework.is_file() or framework is path else {}
    if not kernels:
        _log.info(f"Without {framework.name} beside it, the conversions' formats are unknown.")
    rows = Rows()
    for row, duration, count in _timed(detail, _DETAIL):
        name = row["name"]
        op = re.sub(r"-op\d+$", "", name.rpartition("/")[2])
        place, fields = kernels.get(name) or (len(rows.tasks), Fields(name, op, *[""] * 7))
        rows.add(fields.task(), duration * count, start=place)
    return rows


def _totals(path: Path) -> Rows:
    rows = Rows()
    for row, duration, count in _timed(path, _TOTALS):
        rows.add(Fields("", row["type"], *[""] * 7).task(count), duration)
    return rows


def _timed(path: Path, kind: TableKind) -> Iterator[tuple[dict[str, str], float, int]]:
    rows = _rows(path, kind)
    mark = decimal_mark(row["time"] for _, row in rows)
    for number, row in rows:
        # Where no cell tells the mark, a comma may be a decimal one or part thousands.
        duration = (
            None if mark is None and "," in row["time"] else parse_number(row["time"], mark or ".")
        )
        if duration is None:
            raise UserError(f"{path}, row {number}: {row['time'][:40]!r} is not a plain duration.")
        yield row, duration * _MICROSECONDS, _whole(path, number, row.get("count", "1"))


def _kernels(path: Path) -> Iterator[tuple[str, tuple[int, Fields]]]:
    """With each one's place in the order of the streams and their tasks."""

    def order(row: Row) -> list[int]:
        return [_whole(path, row[0], row[1][key]) for key in ("stream", "task")]

    for place, (number, row) in enumerate(sorted(_rows(path, _FRAMEWORK), key=order)):
        try:
            tensors = json.loads(row["tensor"] or "{}")
            sides = (
                [x for key, x in tensors.items() if key.startswith(side)]
                for side in ("input", "output")
            )
            lists = [";".join(column) for side in sides for column in _columns(side)]
        except (AttributeError, LookupError, RecursionError, TypeError, ValueError):
            raise UserError(
                f"{path}, row {number}: op_info is not MindSpore's JSON. {_ADVICE}"
            ) from None
        yield row["name"], (place, Fields(row["name"], row["type"], "", *lists))


def _columns(tensors: list[dict[str, str]]) -> Iterator[list[str]]:
    """Shapes, types and formats, as msprof spells them."""
    yield [re.sub(r"[][ ]", "", str(x["shape"])) for x in tensors]
    yield [x["data_type"].removeprefix("NUMBER_TYPE_") for x in tensors]
    yield [_FORMATS.get(x["format"].lower(), x["format"]) for x in tensors]


def _whole(path: Path, number: int, text: str) -> int:
    if not re.fullmatch("[0-9]{1,18}", text):
        raise UserError(f"{path}, row {number}: {text[:40]!r} is not a whole number.")
    return int(text)


def _rows(path: Path, kind: TableKind) -> list[Row]:
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        try:
            header = find_header(file, path, kind)
            reader = csv.reader(
                file, delimiter=header.delimiter, skipinitialspace=True, strict=True
            )
            rows = [pair for pair in enumerate(reader, header.line + 1) if "".join(pair[1]).strip()]
        except csv.Error as error:
            raise UserError(f"{path} cannot be read: {error}. {_ADVICE}") from None
    for number, cells in rows:
        if (
            len(cells) <= max(header.columns.values())
            or "".join(cells[len(header.cells) :]).strip()
        ):
            raise UserError(f"{path}, row {number}: its cells are not those of the header.")
    named = (
        (n, {key: cells[at].strip() for key, at in header.columns.items()}) for n, cells in rows
    )
    return [(n, row) for n, row in named if not is_footer(row.get("name") or row.get("type", ""))]
