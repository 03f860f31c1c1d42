"""`tensortap compare`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from tensortap.pipeline.errors import UserError
from tensortap.workflows.cli import options
from tensortap.workflows.cli.output import print_result
from tensortap.workflows.options.groups import (
    Emulation,
    Metrics,
    Placement,
    SampleOrDataset,
    Splitting,
)


@options.flags(Metrics, SampleOrDataset, Emulation, Splitting, Placement)
def compare(
    reference: Annotated[
        str, typer.Argument(metavar="REFERENCE", help="The model or run that is taken to be right.")
    ],
    other: Annotated[str, typer.Argument(metavar="OTHER", help="The model or run to check.")],
    every_row: Annotated[bool, typer.Option("--all", help="List every tensor.")] = False,
    html: Annotated[
        str | None, typer.Option(metavar="FILE.html", help="Write a page with plots too.")
    ] = None,
    junit: Annotated[
        str | None, typer.Option(metavar="FILE.xml", help="Write a test report for CI too.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace those files.")] = False,
    json: options.Json = False,
    **keywords: Any,
) -> bool:
    """Find the first tensor that differs between two models or runs. Exits with 1 if one does.

    Two models are run here, the second with the flags for emulation. A run may be a run store, a
    Paddle-Lite log or dump folder, .npy files, an .npz, or Polygraphy's JSON. Of two msprof exports
    or TransData stores, it tells which conversions went.

    Example: tensortap compare run.zarr device.log
    """
    from tensortap.workflows.compare.command import compare as compared
    from tensortap.workflows.compare.conversions import TransDataComparison
    from tensortap.workflows.options.paths import check_new_file
    from tensortap.workflows.output.text.comparison import comparison_text
    from tensortap.workflows.output.text.junit import write_junit
    from tensortap.workflows.output.text.transdata import changes_text

    if html is not None:
        from tensortap.workflows.output.html.publish import destination, report

        destination(html, overwrite)
    if junit is not None:
        check_new_file(Path(junit).expanduser(), overwrite)
    comparison = compared(reference, other, **keywords)
    if junit is not None and isinstance(comparison, TransDataComparison):
        raise UserError("--junit reports on outputs, and conversions have none. Leave it out.")
    if html is not None:
        report(comparison, html, overwrite=overwrite)
    if isinstance(comparison, TransDataComparison):
        print_result(comparison, lambda found, width: changes_text(found._changes, width), json)
        return False
    if junit is not None:
        write_junit(comparison, Path(junit).expanduser())
    print_result(comparison, partial(comparison_text, every_row=every_row), json)
    return comparison.verdict != "match" or bool(comparison._summary.failed)
