"""Results go to standard output; notes and errors go to standard error."""

import logging
import shutil
import sys
from typing import TYPE_CHECKING

from tensortap.workflows.render.text import as_json, printable

if TYPE_CHECKING:
    from rich.text import Text

    from tensortap.pipeline.summary import Summary
    from tensortap.workflows.transdata import TransData

_WIDTH_OF_A_FILE = 120


def width() -> int:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else _WIDTH_OF_A_FILE


def print_styled(text: "Text") -> None:
    from rich.console import Console

    Console(soft_wrap=True).print(text)


def print_summary(summary: "Summary", form: str, json: bool) -> None:
    from tensortap.workflows.render.csv import csv_table
    from tensortap.workflows.render.lite import lite_table
    from tensortap.workflows.render.table import summary_table
    from tensortap.workflows.render.transdata import transdata_text

    if json:
        sys.stdout.write(as_json(summary.to_dict()))
    elif form == "table":
        print_styled(summary_table(summary, width()))
    else:
        sys.stdout.write(lite_table(summary) if form == "lite" else csv_table(summary))
    if summary.transdata and not json and form != "csv":
        sys.stdout.write(f"\n{transdata_text(summary.transdata, width())}")


def print_transdata(result: "TransData", json: bool) -> None:
    from tensortap.workflows.render.transdata import transdata_text

    text = as_json(result.to_dict()) if json else transdata_text(result._summary, width())
    sys.stdout.write(text)


def print_message(label: str, message: str) -> None:
    print(f"{label}:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)


class NoteHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_message(
            "note" if record.levelno < logging.WARNING else "warning", record.getMessage()
        )
