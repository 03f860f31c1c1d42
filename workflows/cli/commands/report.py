"""`tensortap report`."""

from typing import Annotated

import typer

from tensortap.workflows.cli import options
from tensortap.workflows.cli.output import print_json
from tensortap.workflows.text import printable


def report(
    store: options.RunArgument,
    output: Annotated[
        str,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE.html",
            help="The page to write. FILE.json gives an overlay for Model Explorer.",
        ),
    ],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file.")] = False,
    json: options.Json = False,
) -> None:
    """Write any stored run as one page with plots.

    Example: tensortap report run.zarr -o run.html
    """
    from tensortap.workflows.output.html.publish import report as write_report

    result = write_report(store, output, overwrite=overwrite).to_dict()
    if json:
        print_json(result)
    else:
        print(printable(result["headline"]))
