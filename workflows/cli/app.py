"""The `tensortap` program: its commands and its exit codes."""

import atexit
import gc
import importlib
import io
import logging
import pkgutil
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from tensortap.pipeline.errors import RunFailed, UserError
from tensortap.workflows.cli import commands
from tensortap.workflows.cli.output import NoteHandler, flush_results, print_message

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _name in (module.name for module in pkgutil.iter_modules(commands.__path__)):
    app.command()(getattr(importlib.import_module(f"{commands.__name__}.{_name}"), _name))

GC_THRESHOLD = 500_000
_NOTES = NoteHandler()
_EXIT_CLOSED_PIPE = 141  # what a shell reports for a program that SIGPIPE ended


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"tensortap {version('tensortap')}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Per-layer precision profiles of neural networks, without the device.

    Try: tensortap profile example:segmenter
    """


def _run(arguments: Sequence[str] | None) -> None:
    try:
        app(arguments, prog_name="tensortap")
    except SystemExit as end:
        # Typer and Rich answer a closed pipe with the exit code 1, which here means a finding.
        if isinstance(end.__context__, BrokenPipeError):
            raise end.__context__ from None
        raise
    finally:
        flush_results()


def main(arguments: Sequence[str] | None = None) -> None:
    # Otherwise, collections that walk the libraries' own objects take about a second in all.
    gc.set_threshold(GC_THRESHOLD)
    atexit.register(gc.freeze)
    log = logging.getLogger("tensortap")
    log.addHandler(_NOTES)
    log.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _run(arguments)
    except BrokenPipeError:
        sys.exit(_EXIT_CLOSED_PIPE)
    except UserError as error:
        print_message("error", str(error))
        sys.exit(2)
    except (RunFailed, MemoryError, OSError) as error:
        print_message("error", f"The run failed. {str(error) or 'It ran out of memory.'}")
        sys.exit(3)
