"""Results go to standard output; notes and errors go to standard error."""

import logging
import os
import shutil
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, TextIO, TypeVar

from tensortap.workflows.text import as_json, printable

if TYPE_CHECKING:
    from rich.text import Text

    from tensortap.pipeline.analysis.profile.summary import Summary
    from tensortap.workflows.transdata.command import TransData

T = TypeVar("T")
_WIDTH_OF_A_FILE = 120


def width() -> int:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else _WIDTH_OF_A_FILE


def is_whole(all_rows: bool) -> bool:
    """Only a terminal gets a long table in short."""
    return all_rows or not sys.stdout.isatty()


def print_json(result: object) -> None:
    """Of a job's result, or of a record."""
    from tensortap.pipeline.store.strict_json import to_json  # --help needs no NumPy

    sys.stdout.write(as_json(result.to_dict() if hasattr(result, "to_dict") else to_json(result)))


def print_result(result: T, as_text: "Callable[[T, int], str | Text]", json: bool) -> None:
    """`as_text` lays the result out within a width."""
    if json:
        print_json(result)
    else:
        print_text(as_text(result, width()))


def print_text(text: "str | Text") -> None:
    """A string is written as it is. Styled text gets a final newline."""
    if isinstance(text, str):
        sys.stdout.write(text)
        return
    from rich.console import Console

    Console(soft_wrap=True).print(text)


def print_summary(summary: "Summary", form: str, json: bool, all_rows: bool = True) -> None:
    from tensortap.workflows.output.text.csv import csv_table
    from tensortap.workflows.output.text.lite import lite_table
    from tensortap.workflows.output.text.table import summary_table, wrapped
    from tensortap.workflows.output.text.transdata import transdata_text
    from tensortap.workflows.profile.overview import NO_VERDICT, diagnose_command

    if json:
        print_json(summary)
    elif form == "csv":
        print_text(csv_table(summary))
    else:
        print_text(
            lite_table(summary)
            if form == "lite"
            else summary_table(summary, width(), is_whole(all_rows))
        )
        if summary.transdata:
            print_text(f"\n{transdata_text(summary.transdata, width())}")
        if form != "lite" and (command := diagnose_command(summary)):
            print_text(f"\n{wrapped(NO_VERDICT, width())}\n  {command}\n")


def print_transdata(result: "TransData", json: bool) -> None:
    from tensortap.pipeline.store.strict_json import json_pieces
    from tensortap.workflows.output.text.transdata import transdata_text

    if json:
        sys.stdout.writelines(json_pieces(result._fields()))
        print()
    else:
        print_text(transdata_text(result._summary, width()))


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
