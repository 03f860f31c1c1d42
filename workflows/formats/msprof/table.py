"""Reads msprof's CSV tables, as exported or as a spreadsheet saved them."""

import csv
import operator
from collections.abc import Hashable, Iterator
from pathlib import Path

from tensortap.pipeline.errors import UserError
from tensortap.workflows.formats.msprof.fields import Entry, Fields
from tensortap.workflows.formats.msprof.header import Header, find_header
from tensortap.workflows.formats.msprof.numbers import decimal_mark, parse_number

_MAX_LINE_LENGTH = 1 << 20
_FOOTERS = ("total", "totals", "grand total")  # but not Sum, which is an operator


def is_footer(label: str) -> bool:
    return label.lower().rstrip(":") in _FOOTERS


def read_table(path: Path) -> list[Entry]:
    # Only a title could be in another encoding: msprof's own text is ASCII or UTF-8.
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        lines = iter(lambda: file.readline(_MAX_LINE_LENGTH), "")
        try:
            header = find_header(lines, path)
        except csv.Error as error:
            raise UserError(f"{path} is not an msprof profile: {error}.") from None
        return _Table(path, header).read(lines)


class _Table:
    def __init__(self, path: Path, header: Header) -> None:
        self.path, self.header = path, header

    def read(self, lines: Iterator[str]) -> list[Entry]:
        fields_of = self._picker(*Fields._fields)
        run_of = self._picker("device", "model", "iteration")
        numbers_of = self._picker("duration", "start", "count")
        entries: list[Entry] = []
        runs: dict[Hashable, Hashable] = {}
        # The decimal mark is known only from a whole column, so numbers wait as text.
        rows: list[int] = []
        durations: list[str] = []
        starts: list[str] = []
        was_placed = False
        for row, cells in self._rows(lines):
            fields = Fields._make(map(str.strip, fields_of(cells)))
            if fields.is_communication:
                continue
            if not (fields.name or fields.op):
                raise self._empty(row, "name", "op")
            duration, start, count = map(str.strip, numbers_of(cells))
            if not (fields.core or start) and was_placed:  # a sum or an average under any label
                raise self._empty(row, "core", "start")
            was_placed = bool(fields.core or start)
            task, run = fields.task(0.0), run_of(cells)
            if self.header.has_totals:
                task.count = self._count(row, count)
            entries.append((runs.setdefault(run, run), task))
            rows.append(row)
            durations.append(duration)
            starts.append(start)
        self._set_durations(entries, rows, durations)
        _set_starts(entries, starts)
        return entries

    def _picker(self, *meanings: str) -> "operator.itemgetter[tuple[int, ...]]":
        """A column that the table lacks is read from the empty cell that ends each row."""
        return operator.itemgetter(*(self.header.columns.get(meaning, -1) for meaning in meanings))

    def _rows(self, lines: Iterator[str]) -> Iterator[tuple[int, list[str]]]:
        """The rows that hold a task, with their numbers."""
        header, width = self.header, len(self.header.cells)
        duration, last = header.columns["duration"], max(header.columns.values())
        row = header.line
        # Strict, or a quote that is left open would swallow the rows after it.
        reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True, strict=True)
        try:
            for row, cells in enumerate(reader, header.line + 1):
                if any(map(str.strip, cells[width:])):
                    raise UserError(
                        f"{self.path}, row {row}: there are {len(cells)} cells, and {width} in the "
                        f"header. Put a cell that holds {header.delimiter!r} in quotes."
                    )
                label = next(filter(None, map(str.strip, cells)), None)
                if label is None or is_footer(label):
                    continue
                if len(cells) <= last:  # it was cut short, perhaps within a number
                    lost = min((at, key) for key, at in header.columns.items() if at >= len(cells))
                    raise self._error(row, lost[1], "missing")
                if cells[duration] != header.cells[duration]:  # joined files repeat the header
                    yield row, cells + [""] * (max(width - len(cells), 0) + 1)
        except csv.Error as error:
            raise UserError(f"{self.path}, row {row + 1}: {error}. Check its quotes.") from None

    def _count(self, row: int, text: str) -> int:
        counts = (parse_number(text or "1", mark) for mark in ".,")
        whole = [int(count) for count in counts if count is not None and count.is_integer()]
        if not whole:
            raise self._error(row, "count", f"{text!r}, which is not a whole number")
        return max(whole)

    def _set_durations(self, entries: list[Entry], rows: list[int], texts: list[str]) -> None:
        mark, unit = decimal_mark(texts), self.header.microseconds
        for (_, task), row, text in zip(entries, rows, texts, strict=True):
            if mark is None and "," in text and parse_number(text, ",") is not None:
                if self.header.delimiter != ";":
                    raise self._error(row, "duration", f"{text!r}, a decimal or thousands")
                mark = ","
            duration = parse_number(text, mark or ".")
            if duration is None:
                problem = f"{text[:40]!r}, which is not a duration" if text else "empty"
                raise self._error(row, "duration", problem)
            task.duration_us = duration * unit

    def _empty(self, row: int, *meanings: str) -> UserError:
        return self._error(row, next(m for m in meanings if m in self.header.columns), "empty")

    def _error(self, row: int, meaning: str, problem: str) -> UserError:
        return UserError(
            f"{self.path}, row {row}, column {self.header.heading(meaning)!r}: the cell is "
            f"{problem}. Correct it, remove the row, or export the profile again."
        )


def _set_starts(entries: list[Entry], texts: list[str]) -> None:
    """Starts only restore the order of a sorted table, so an unreadable one keeps its place."""
    mark, start = decimal_mark(texts) or ".", 0.0
    for (_, task), text in zip(entries, texts, strict=True):
        parsed = parse_number(text, mark)
        task.start_us = start = start if parsed is None else parsed
