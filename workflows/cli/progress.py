"""What a long run shows on standard error while it goes on."""

import datetime
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from tensortap.pipeline.engine.progress import Progress
from tensortap.workflows.cli.output import print_message
from tensortap.workflows.text import printable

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
