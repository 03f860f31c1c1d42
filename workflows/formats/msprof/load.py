"""Reads any export of msprof into iterations of tasks."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Hashable, Iterator
from pathlib import Path

import numpy as np

from tensortap.ops.tensors import Array
from tensortap.pipeline.analysis.transdata.tasks import Iteration
from tensortap.pipeline.errors import UserError, listing
from tensortap.workflows.formats.msprof.database import is_database, read_database
from tensortap.workflows.formats.msprof.fields import Rows
from tensortap.workflows.formats.msprof.folder import find_exports
from tensortap.workflows.formats.msprof.mindspore import is_mindspore, read_mindspore
from tensortap.workflows.formats.msprof.table import read_table

_log = logging.getLogger(__name__)
_MIN_TASKS = 10  # fewer may be in order of duration by chance


def read_profile(path: Path) -> list[Iteration]:
    """The tasks of each device, model and iteration, in the order in which they started."""
    tables = _tables_in(path) if path.is_dir() else [[path]]
    iterations = [x for slices in tables for x in _iterations(list(map(_read_file, slices)))]
    if not iterations:
        raise UserError(f"{path} has no compute tasks. Profile while the model runs on the device.")
    return iterations


def _iterations(slices: list[Rows]) -> Iterator[Iteration]:
    numbers = defaultdict[Hashable, int](itertools.count().__next__)
    runs = np.array([numbers[run] for rows in slices for run in rows.runs])
    starts = np.concatenate([rows.starts for rows in slices])
    order = np.lexsort((starts, runs))
    tasks = np.array([task for rows in slices for task in rows.tasks], object)[order].tolist()
    durations = np.concatenate([rows.durations_us for rows in slices])
    if tasks and tasks[0].count is None:  # totals have no order
        _check_order(starts[order], durations)
    durations = durations[order]
    edges = np.searchsorted(runs[order], np.arange(len(numbers) + 1)).tolist()
    for start, stop in itertools.pairwise(edges):
        yield Iteration(tuple(tasks[start:stop]), durations[start:stop].tolist())


def _check_order(starts: Array, durations: Array) -> None:
    """A cause is among the tasks beside its conversion. `durations` are in the file's order."""
    if len(starts) < _MIN_TASKS or np.count_nonzero(np.diff(starts)) > len(starts) // 4:
        return
    steps = np.diff(durations)
    if starts.any():
        problem = "The start times are rounded, as a spreadsheet saves them"
    elif steps.any() and (steps.min() >= 0 or steps.max() <= 0):
        problem = "The rows are sorted by duration, and have no start times"
    else:
        return
    _log.warning(
        f"{problem}. The causes hold only if the rows are in the order in which the tasks ran. "
        "Give the file as it was exported."
    )


def _tables_in(folder: Path) -> list[list[Path]]:
    tables = find_exports(folder)
    if not tables:
        raise UserError(
            f"{folder} holds no op_summary*.csv, kernel_details*.csv, op_statistic*.csv, "
            "aicore_intermediate*.csv or profiler database. Export the profile with "
            "`msprof --export=on --output=FOLDER`, or name the file itself."
        )
    files = [str(file.relative_to(folder.absolute())) for slices in tables for file in slices]
    _log.info(f"Reading {listing(files)}.")
    return tables


def _read_file(path: Path) -> Rows:
    try:
        if path.exists() and not path.is_file():
            raise UserError(f"{path} is not a regular file. Save the profile as one.")
        if is_mindspore(path):
            return read_mindspore(path)
        return read_database(path) if is_database(path) else read_table(path)
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from None
