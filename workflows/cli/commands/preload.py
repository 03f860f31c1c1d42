"""`tensortap preload`."""

from typing import Annotated

import typer

from tensortap.workflows.cli import options
from tensortap.workflows.cli.output import print_result


def preload(
    file: Annotated[str, typer.Argument(metavar="FILE.json", help="As MxInitFromConfig takes it.")],
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit with 1 if anything is skipped.")
    ] = False,
    json: options.Json = False,
) -> None:
    """Check, compile and try each entry of a Vision SDK preload file.

    Example: tensortap preload ops.json --strict
    """
    from tensortap.workflows.output.text.preload import preload_table
    from tensortap.workflows.preload import preload

    result = preload(file)
    print_result(result, preload_table, json)
    if strict and result._skipped:
        raise typer.Exit(1)
