"""What a batch shows at a terminal: its progress, and then its result."""

import datetime
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from tensortap.pipeline.errors import UserError, did_you_mean
from tensortap.pipeline.progress import Progress
from tensortap.workflows.cli.output import print_message, print_styled, width
from tensortap.workflows.render.text import as_json, printable

_SECONDS_BETWEEN_LINES = 10


@contextmanager
def progress_display() -> Iterator[Callable[[Progress], None]]:
    """A bar for each job at a terminal, and a line now and then in a log."""
    if not sys.stderr.isatty():
        yield _ProgressLines()
        return
    from rich import console, progress

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TextColumn("{task.fields[state]}"),
    )
    with progress.Progress(*columns, console=console.Console(stderr=True)) as bars:
        tasks = {}

        def update(job: Progress) -> None:
            if job.key not in tasks:
                tasks[job.key] = bars.add_task(printable(job.job), total=job.total, state="")
            bars.update(tasks[job.key], completed=job.done, state=_state(job))

        yield update


def print_batch(summary: dict[str, Any], json: bool) -> None:
    from tensortap.workflows.render.batch import batch_table

    if json:
        sys.stdout.write(as_json(summary))
    else:
        print_styled(batch_table(summary, width()))


def show_batch(store: str, tensor: str | None, json: bool) -> None:
    from tensortap.workflows.batching.result import open_batch

    summary = open_batch(store).to_dict()
    if tensor is None:
        print_batch(summary, json)
        return
    if "jobs" in summary:
        raise UserError(f"{store} holds several jobs. Name one, as {summary['jobs'][0]['store']}.")
    rows = {row["name"]: row for row in summary["tensors"]}
    if tensor not in rows:
        raise UserError(f"The batch has no tensor {tensor!r}.{did_you_mean(tensor, rows)}")
    lines = (f"{key:<20} {printable(str(x))}\n" for key, x in rows[tensor].items() if x is not None)
    sys.stdout.write(as_json(rows[tensor]) if json else "".join(lines))


def wait_for_interrupt() -> None:
    with suppress(KeyboardInterrupt):
        sys.stdout.flush()
        print_message("note", "The dashboard stays open. Press Ctrl-C to end.")
        threading.Event().wait()


class _ProgressLines:
    def __init__(self) -> None:
        self._printed, self._ended = time.monotonic(), set[str]()

    def __call__(self, job: Progress) -> None:
        due = job.done == job.total or time.monotonic() > self._printed + _SECONDS_BETWEEN_LINES
        if due and job.key not in self._ended:
            self._printed = time.monotonic()
            if job.done == job.total:
                self._ended.add(job.key)
            print_message("note", f"{job.job}: {_state(job)}")


def _state(job: Progress) -> str:
    parts = [f"{job.done:,} of {job.total:,} samples"]
    if job.failed:
        parts.append(f"{job.failed:,} failed")
    if job.rate:
        parts.append(f"{job.rate:.1f} a second")
    if job.seconds_left:
        parts.append(f"{datetime.timedelta(seconds=round(job.seconds_left))} left")
    return ", ".join(parts)
