"""Results go to standard output; notes and errors go to standard error."""

import logging
import os
import shutil
import sys
from typing import TYPE_CHECKING, TextIO

from tensortap.workflows.text import as_json, printable

if TYPE_CHECKING:
    from rich.text import Text

    from tensortap.pipeline.analysis.diagnosis.summary import DiagnosisSummary
    from tensortap.pipeline.analysis.profile.summary import Summary
    from tensortap.workflows.batch.summary import JobsSummary, JobSummary
    from tensortap.workflows.transdata import TransData

_WIDTH_OF_A_FILE = 120


def width() -> int:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else _WIDTH_OF_A_FILE


def print_json(result: object) -> None:
    from tensortap.pipeline.store.strict_json import to_json  # --help needs no NumPy

    sys.stdout.write(as_json(to_json(result)))


def print_text(text: "str | Text") -> None:
    """A string is written as it is. Styled text gets a final newline."""
    if isinstance(text, str):
        sys.stdout.write(text)
        return
    from rich.console import Console

    Console(soft_wrap=True).print(text)


def print_summary(summary: "Summary", form: str, json: bool) -> None:
    from tensortap.workflows.output.text.csv import csv_table
    from tensortap.workflows.output.text.lite import lite_table
    from tensortap.workflows.output.text.table import summary_table
    from tensortap.workflows.output.text.transdata import transdata_text

    if json:
        print_json(summary)
    elif form == "csv":
        print_text(csv_table(summary))
    else:
        print_text(lite_table(summary) if form == "lite" else summary_table(summary, width()))
        if summary.transdata:
            print_text(f"\n{transdata_text(summary.transdata, width())}")


def print_transdata(result: "TransData", json: bool) -> None:
    from tensortap.workflows.output.text.transdata import transdata_text

    if json:
        print_json(result.to_dict())
    else:
        print_text(transdata_text(result._summary, width()))


def print_batch(summary: "JobSummary | JobsSummary", json: bool) -> None:
    from tensortap.workflows.output.text.batch import batch_table

    if json:
        print_json(summary)
    else:
        print_text(batch_table(summary, width()))


def print_diagnosis(summary: "DiagnosisSummary", json: bool, every_kept: bool = False) -> None:
    from tensortap.workflows.output.text.diagnosis import diagnosis_text

    if json:
        print_json(summary)
    else:
        print_text(diagnosis_text(summary, width(), every_kept))


def print_message(label: str, message: str) -> None:
    """A message that cannot be delivered does not end the run."""
    try:
        print(f"{label}:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)
    except OSError:
        _discard(sys.stderr)


def flush_results() -> None:
    """While a failure can still set the exit code."""
    try:
        sys.stdout.flush()
    except OSError:
        _discard(sys.stdout)
        raise


def _discard(stream: TextIO) -> None:
    """Python would try to write the stream's buffer again at exit, and complain."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


class NoteHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_message(
            "note" if record.levelno < logging.WARNING else "warning", record.getMessage()
        )
