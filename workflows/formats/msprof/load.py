"""Reads any export of msprof into iterations of tasks."""

import logging
import operator
from collections import defaultdict
from collections.abc import Hashable
from pathlib import Path

from tensortap.pipeline.analysis.transdata.tasks import Task
from tensortap.pipeline.errors import UserError, listing
from tensortap.workflows.formats.msprof.database import is_database, read_database
from tensortap.workflows.formats.msprof.fields import Entry
from tensortap.workflows.formats.msprof.folder import find_exports
from tensortap.workflows.formats.msprof.mindspore import is_mindspore, read_mindspore
from tensortap.workflows.formats.msprof.table import read_table

_log = logging.getLogger(__name__)


def read_profile(path: Path) -> list[list[Task]]:
    """The tasks of each device, model and iteration, in the order in which they started."""
    iterations = defaultdict[Hashable, list[Task]](list)
    for table, slices in enumerate(_tables_in(path) if path.is_dir() else [[path]]):
        for file in slices:
            for run, task in _read_file(file):
                iterations[table, run].append(task)
    if not iterations:
        raise UserError(f"{path} has no compute tasks. Profile while the model runs on the device.")
    for tasks in iterations.values():
        tasks.sort(key=operator.attrgetter("start_us"))
    return list(iterations.values())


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


def _read_file(path: Path) -> list[Entry]:
    try:
        if path.exists() and not path.is_file():
            raise UserError(f"{path} is not a regular file. Save the profile as one.")
        if is_mindspore(path):
            return read_mindspore(path)
        return read_database(path) if is_database(path) else read_table(path)
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from None
