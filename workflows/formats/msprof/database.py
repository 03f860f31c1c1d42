"""Reads the profiler's SQLite database."""

import functools
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from tensortap.pipeline.errors import UserError
from tensortap.workflows.formats.decoding import decoding
from tensortap.workflows.formats.msprof.fields import Fields, Rows

_MAGIC = b"SQLite format 3\0"
_TABLES = ("COMPUTE_TASK_INFO", "TASK", "STRING_IDS")
# Each holds the id of a string. They are in the order of `Fields`.
_STRINGS = (
    *("name", "opType", "taskType"),
    *("inputShapes", "inputDataTypes", "inputFormats"),
    *("outputShapes", "outputDataTypes", "outputFormats"),
)
_TASKS = f"""
    SELECT task.rowid, task.deviceId, task.startNs, task.endNs,
        {", ".join(f"info.{column}" for column in _STRINGS)}
    FROM TASK AS task JOIN COMPUTE_TASK_INFO AS info USING (globalTaskId)
    ORDER BY task.startNs, task.rowid
"""


def is_database(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


def is_other_database(path: Path) -> bool:
    """An intact one with no tasks, such as msproftx.db. A damaged one is left to be refused."""
    with suppress(UserError), _connected(path) as database:
        return bool(_missing_tables(database))
    return False


def read_database(path: Path) -> Rows:
    with _connected(path) as database:
        return _read_tasks(database, path)


@contextmanager
def _connected(path: Path) -> Iterator[sqlite3.Connection]:
    # Immutable, so that SQLite leaves no journal beside the user's file.
    address = f"{path.absolute().as_uri()}?mode=ro&immutable=1"
    with decoding(path, "a profiler's database"), closing(sqlite3.connect(address, uri=True)) as db:
        yield db


def _missing_tables(database: sqlite3.Connection) -> list[str]:
    present = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
    return [table for table in _TABLES if (table,) not in present]


def _read_tasks(database: sqlite3.Connection, path: Path) -> Rows:
    if missing := _missing_tables(database):
        raise UserError(
            f"{path} is not a profiler's database: it has no table {missing[0]}. "
            "Give msprof_*.db or ascend_pytorch_profiler_*.db, or a CSV export."
        )
    strings = dict(database.execute("SELECT id, value FROM STRING_IDS"))
    rows, task_of = Rows(), functools.cache(Fields.task)
    for row, device, start, end, *ids in database.execute(_TASKS):
        fields = Fields._make(str(strings.get(key) or "") for key in ids)
        if fields.is_communication:
            continue
        if not (isinstance(start, int) and isinstance(end, int) and start <= end):
            raise UserError(
                f"{path}, row {row} of TASK, columns 'startNs' and 'endNs': {start!r} to {end!r} "
                "is not a duration. Export the profile again."
            )
        rows.add(task_of(fields), (end - start) / 1000, device)
    return rows
