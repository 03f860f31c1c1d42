"""Reads msprof's CSV tables, as exported or as a spreadsheet saved them."""

import array
import csv
import functools
import operator
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path

from tensortap.pipeline.analysis.transdata.tasks import Task
from tensortap.pipeline.errors import UserError
from tensortap.workflows.formats.msprof.fields import Fields, Rows
from tensortap.workflows.formats.msprof.header import Header, find_header
from tensortap.workflows.formats.msprof.numbers import decimal_mark, parse_number, parse_numbers

_MAX_LINE_LENGTH = 1 << 20
_FOOTERS = ("total", "totals", "grand total", "合计", "总计")  # but not Sum, which is an operator
_BARE, _NAMED, _PLACED = range(3)  # how much a row says of its task


def is_footer(label: str) -> bool:
    return label.lower().rstrip(":") in _FOOTERS


def read_table(path: Path) -> Rows:
    # Only a title could be in another encoding: msprof's own text is ASCII or UTF-8.
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        lines = iter(functools.partial(file.readline, _MAX_LINE_LENGTH), "")
        try:
            header = find_header(lines, path)
        except csv.Error as error:
            raise UserError(f"{path} is not an msprof profile: {error}.") from None
        return _Table(path, header).read(lines)


class _Table:
    def __init__(self, path: Path, header: Header) -> None:
        self.path, self.header = path, header

    def read(self, lines: Iterator[str]) -> Rows:
        fields_of = self._picker(*Fields._fields, "count")
        run_of = self._picker("device", "model", "iteration")
        numbers_of = self._picker("duration", "start", "core")
        # Rows repeat in every iteration, so each distinct one is read once.
        known: dict[tuple[str, ...], Task | None] = {}
        found, runs = Rows(), dict[Hashable, Hashable]()
        # The decimal mark is known only from a whole column, so numbers wait as text.
        rows, durations, starts = array.array("q"), list[str](), list[str]()
        first_rows: dict[int, tuple[int, str]] = {}
        for row, cells in self._rows(lines):
            if (task := known.get(texts := fields_of(cells))) is None:
                task = known[texts] = self._task(row, texts, cells)
            if task is None:
                continue
            duration, start, core = numbers_of(cells)
            if (start := start.strip()) or core.strip():
                detail = _PLACED
            else:
                detail = _NAMED if texts[0].strip() and texts[1].strip() else _BARE
            if detail not in first_rows:
                first_rows[detail] = row, texts[0].strip()
            run = run_of(cells)
            found.tasks.append(task)
            found.runs.append(runs.setdefault(run, run))
            rows.append(row)
            durations.append(duration.strip())
            starts.append(start)
        self._refuse_sums(first_rows)
        found.durations_us = array.array("d", self._durations(rows, durations))
        found.starts = array.array("d", _starts(starts))
        return found

    def _refuse_sums(self, first_rows: dict[int, tuple[int, str]]) -> None:
        """A row that says less than the others is a sum or an average, under any label."""
        if len(first_rows) > 1:
            row, name = first_rows[min(first_rows)]
            lacking = ("core", "start") if _PLACED in first_rows else ("op" if name else "name",)
            raise self._empty(row, *lacking)

    def _task(self, row: int, texts: tuple[str, ...], cells: list[str]) -> Task | None:
        *others, count = map(str.strip, texts)
        if (fields := Fields._make(others)).is_communication:
            return None
        if not (fields.name or fields.op):
            raise self._empty(row, "name", "op")
        return fields.task(self._count(row, count, cells) if self.header.has_totals else None)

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
                if len(cells) > width and any(map(str.strip, cells[width:])):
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
                    cells.append("")
                    yield row, cells
        except csv.Error as error:
            raise UserError(f"{self.path}, row {row + 1}: {error}. Check its quotes.") from None

    def _count(self, row: int, text: str, cells: list[str]) -> int:
        """Only the row's other numbers tell 57.000 from 57,000."""
        usual = "," if self.header.delimiter == ";" else "."
        mark = decimal_mark(map(str.strip, [text, *cells])) or usual
        if (count := parse_number(text or "1", mark)) is None or not count.is_integer():
            raise self._error(row, "count", f"{text!r}, which is not a whole number")
        return int(count)

    def _durations(self, rows: Sequence[int], texts: list[str]) -> Iterator[float]:
        if (mark := decimal_mark(texts)) is None:
            with_commas = (at for at, x in enumerate(texts) if "," in x and parse_number(x, ","))
            if (at := next(with_commas, None)) is not None and self.header.delimiter != ";":
                raise self._error(rows[at], "duration", f"{texts[at]!r}, a decimal or thousands")
            mark = "." if at is None else ","
        unit = self.header.microseconds
        for at, duration in enumerate(parse_numbers(texts, mark)):
            if duration is None:
                problem = f"{texts[at][:40]!r}, which is not a duration" if texts[at] else "empty"
                raise self._error(rows[at], "duration", problem)
            yield duration * unit

    def _empty(self, row: int, *meanings: str) -> UserError:
        return self._error(row, next(m for m in meanings if m in self.header.columns), "empty")

    def _error(self, row: int, meaning: str, problem: str) -> UserError:
        return UserError(
            f"{self.path}, row {row}, column {self.header.heading(meaning)!r}: the cell is "
            f"{problem}. Correct it, remove the row, or export the profile again."
        )


def _starts(texts: list[str]) -> Iterator[float]:
    """Starts only restore the order of a sorted table, so an unreadable one keeps its place."""
    start = 0.0
    for parsed in parse_numbers(texts, decimal_mark(texts) or "."):
        start = start if parsed is None else parsed
        yield start
