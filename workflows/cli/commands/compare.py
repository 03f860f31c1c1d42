"""`tensortap compare`."""

from functools import partial
from typing import Annotated

import typer

from tensortap.workflows.cli import options
from tensortap.workflows.cli.output import print_result


def compare(
    reference: Annotated[
        str, typer.Argument(metavar="REFERENCE", help="The run that is taken to be right.")
    ],
    other: Annotated[str, typer.Argument(metavar="OTHER", help="The run to check.")],
    min_snr: Annotated[
        float | None,
        typer.Option(metavar="DB", help="Where a tensor diverges. Default: suits the precision."),
    ] = None,
    every_row: Annotated[bool, typer.Option("--all", help="List every tensor.")] = False,
    html: Annotated[
        str | None, typer.Option(metavar="FILE.html", help="Write a page with plots too.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace that page.")] = False,
    json: options.Json = False,
) -> None:
    """Find the first tensor that differs between two runs. Exits with 1 if one does.

    Each may be a run store, a Paddle-Lite log or dump folder, .npy files, an .npz, or Polygraphy's
    JSON.

    Example: tensortap compare run.zarr device.log
    """
    from tensortap.workflows.compare.command import compare as compare_runs
    from tensortap.workflows.output.text.comparison import comparison_text

    if html is not None:
        from tensortap.workflows.output.html.publish import destination, report

        destination(html, overwrite)
    comparison = compare_runs(reference, other, min_snr=min_snr)
    if html is not None:
        report(comparison, html, overwrite=overwrite)
    print_result(comparison, partial(comparison_text, every_row=every_row), json)
    raise typer.Exit(int(comparison.verdict != "match"))
