"""`tensortap transdata`."""

from typing import Annotated, Any

import typer

from tensortap.workflows.cli import options
from tensortap.workflows.cli.output import print_transdata
from tensortap.workflows.options.groups import (
    Emulation,
    Inputs,
    Output,
    Placement,
    Rewriting,
    Splitting,
)


@options.flags(
    Inputs,
    Emulation,
    Rewriting,
    Splitting,
    Placement,
    Output,
    without=["blocks"],
    target="ascend310",
)
def transdata(
    source: Annotated[
        str,
        typer.Argument(
            metavar="PROFILE|RUN|MODEL",
            help="An msprof CSV, database or folder; a store made with -o; or a model.",
        ),
    ],
    model: Annotated[
        str | None,
        typer.Option(
            "--model", metavar="MODEL", help="Take a profile's causes from this model's graph."
        ),
    ] = None,
    fix: Annotated[
        str | None, typer.Option(metavar="OUT.onnx", help="Write the model with fewer conversions.")
    ] = None,
    json: options.Json = False,
    **keywords: Any,
) -> None:
    """Tell what layout conversions cost, which layers force them, and remove them.

    Example: tensortap transdata op_summary.csv --model model.onnx
    """
    from tensortap.workflows.transdata.command import transdata

    result = transdata(source, model=model, fix=fix, **keywords)
    print_transdata(result, json)
