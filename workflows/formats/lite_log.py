"""Reads the precision tables in a Paddle-Lite log, of any release and under any prefix."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from tensortap.ops.tensors import Shape
from tensortap.pipeline.errors import UserError
from tensortap.workflows.formats.side import Entry, MeanStd, Side

_log = logging.getLogger(__name__)

_MAX_LINE_LENGTH = 4096
_PLACE = r"\w+/(\w+)/\w+"
_DIMS = r"\{([-\d, ]*)\}"
_ROW = re.compile(rf"(?<![\w.+])([\w.+]+):{_PLACE}[\s|]+(\S.*?):{_PLACE}[\s|]+{_DIMS}(.*)")
_HEADING = re.compile(r"Precision Profiler Summary|operator:\(kernel[ _]info\)", re.IGNORECASE)
_FOOTER = "[note]"
# Release 2.3 has no table, but a line for each kernel and then one for each of its outputs.
_OLD_KERNEL = re.compile(r"Running kernel: *(\w+)")
_OLD_ROW = re.compile(
    rf"output name: *(\S+?),? +dims: *{_DIMS},? +precision: *(\w+),? +mean value: *(\S+)"
)
_OLD_UNUSED = -99999
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_LAST_FIGURE = re.compile(r"-?(\d+\.\d{6}|nan|inf)|unused")
_TYPES = {"float": "float32", "double": "float64", "any": "float32", "unk": "float32"}
_PRECISIONS = {"int8_t": "int8", "bfloat16": "bf16", "float16": "fp16"}  # coarsest first
_OUTPUT_PREFIX = "save_infer_model/"


class _Row(NamedTuple):
    line: int
    op: str | None
    kernel_type: str
    name: str
    type: str
    dims: str
    cells: list[str]


@dataclass(slots=True)
class _Table:
    rows: list[_Row] = field(default_factory=list)
    closed: bool = False


def read_log(path: Path) -> list[Side]:
    """A side for each table. Rows are found by their pattern, so other lines may lie between."""
    tables = [run for table in _tables(path) if table.rows for run in _runs(table)]
    if not tables:
        raise UserError(
            f"{path} holds no row of a Paddle-Lite precision table. Give a UTF-8 log of a build "
            "with the precision profiler, a run store, a folder of dumps, an .npz or "
            "Polygraphy's JSON."
        )
    return [_side(table, path) for table in tables]


def name_entries(entries: Sequence[Entry], whole: bool) -> tuple[Entry, ...]:
    """Tell what the printed names mean.

    Tensors that share a buffer all have one member's name, so only a name that occurs once is the
    tensor's own; and that is sure only if the `whole` run is there, or if nothing shares at all.
    """
    counted = _counted([entry.name for entry in entries])
    uses = Counter(buffer for buffer, _ in counted)
    sure = whole or len(uses) == len(entries)
    named = []
    for entry, (buffer, use) in zip(entries, counted, strict=True):
        own = buffer if sure and uses[buffer] == 1 else None
        output = buffer.startswith(_OUTPUT_PREFIX) and uses[buffer] == 1
        named.append(replace(entry, own_name=own, alias=f"{buffer}_reuse{use}", output=output))
    return tuple(named)


def _counted(names: Sequence[str]) -> list[tuple[str, int]]:
    """Each buffer and its use. Releases add `_reuse<N>` from 0, `_<N>` from 1, or nothing."""
    for pattern, first in ((r"(.+)_reuse([0-9]{1,9})", 0), (r"(.+)_([0-9]{1,9})", 1)):
        found = [match for name in names if (match := re.fullmatch(pattern, name))]
        counted = [(match[1], int(match[2]) - first) for match in found]
        if len(found) == len(names) and (first == 0 or _count_from_zero(counted)):
            return counted
    uses, counted = Counter[str](), []
    for name in names:
        counted.append((name, uses[name]))
        uses[name] += 1
    return counted


def _count_from_zero(counted: Sequence[tuple[str, int]]) -> bool:
    """Tells a suffix from the number that ends most of Paddle's own names, as in `relu_3.tmp_0`."""
    uses = Counter(buffer for buffer, _ in counted)
    return len(set(counted)) == len(counted) and all(0 <= n < uses[name] for name, n in counted)


def _tables(path: Path) -> list[_Table]:
    tables, kernel = [_Table()], None
    for number, line in _lines(path):
        if row := _ROW.search(line):
            if tables[-1].closed:
                tables.append(_Table())
            op, kernel_type, name, kind, dims, rest = row.groups()
            cells = rest.replace("|", " ").split()
            tables[-1].rows.append(_Row(number, op, kernel_type, name, kind, dims, cells))
        elif row := _OLD_ROW.search(line):
            name, dims, kind, mean = row.groups()
            tables[-1].rows.append(_Row(number, kernel, kind, name, kind, dims, [mean.rstrip(",")]))
        elif running := _OLD_KERNEL.search(line):
            kernel = running[1]
        elif _HEADING.search(line):
            tables.append(_Table())
        elif _FOOTER in line:
            tables[-1].closed = True
    return tables


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        number = 1
        while line := file.readline(_MAX_LINE_LENGTH):
            yield number, _COLOUR.sub("", line)
            number += line.endswith("\n")


def _runs(table: _Table) -> list[_Table]:
    """Release 2.3 prints nothing between two runs, so they show only as the same rows again."""
    rows = table.rows
    if all(len(row.cells) == 1 for row in rows):
        keys = [(row.op, row.name, row.dims) for row in rows]
        for period in range(1, len(rows) // 2 + 1):
            if len(rows) % period == 0 and keys[period:] == keys[:-period]:
                return [_Table(rows[at : at + period]) for at in range(0, len(rows), period)]
    return [table]


def _side(table: _Table, path: Path) -> Side:
    columns = min(max(len(row.cells) for row in table.rows), 3)
    entries = [_entry(row, columns, path) for row in table.rows]
    types = {kind for row in table.rows for kind in (row.kernel_type, row.type)}
    return Side(
        str(path),
        name_entries(entries, table.closed),
        next((name for kind, name in _PRECISIONS.items() if kind in types), "fp32"),
        device=True,
        open_ended=not table.closed,
    )


def _entry(row: _Row, columns: int, path: Path) -> Entry:
    dtype = _TYPES.get(row.type, row.type.removesuffix("_t"))
    entry = Entry(row.name, None, _shape(row, path), dtype, op=row.op)
    # Logcat ends a long message anywhere, and the front of a number is a number too.
    cut = columns == 2 == len(row.cells) and not _LAST_FIGURE.fullmatch(row.cells[1])
    if cut or len(row.cells) < max(columns, 1):
        _log.warning(
            f"{path}, line {row.line}: the row is cut short, so its statistics are not used."
        )
        return entry
    if row.cells[0] == "unused":
        return replace(entry, unused=True)
    mean, *spread = (_number(cell, row, path) for cell in row.cells[:2])
    if not spread:
        unused = mean == _OLD_UNUSED
        return replace(entry, unused=unused, statistics=None if unused else MeanStd(mean, None))
    # Every placeholder for a tensor that the profiler cannot read has a negative deviation.
    return entry if spread[0] < 0 else replace(entry, statistics=MeanStd(mean, spread[0]))


def _shape(row: _Row, path: Path) -> Shape:
    lengths = [length.strip() for length in row.dims.split(",")] if row.dims.strip() else []
    if not all(re.fullmatch("-?[0-9]{1,18}", length) for length in lengths):
        raise UserError(f"{path}, line {row.line}: {{{row.dims}}} is not a shape.")
    return tuple(map(int, lengths))


def _number(cell: str, row: _Row, path: Path) -> float:
    try:
        return float(cell.removesuffix("(ind)"))  # MSVC prints -nan(ind)
    except ValueError:
        raise UserError(
            f"{path}, line {row.line}: {cell!r} is not a number. "
            "Give the log as the device wrote it."
        ) from None
