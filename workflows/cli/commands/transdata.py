"""`tensortap transdata`."""

from typing import Annotated

import typer

from tensortap.workflows.cli import options
from tensortap.workflows.cli.output import print_transdata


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
    inputs: options.Inputs = None,
    sample: options.Sample = None,
    shapes: options.Shapes = None,
    fill: options.Fill = "ones",
    seed: options.Seed = 0,
    plugins: options.Plugins = None,
    size: options.Size = None,
    scale: options.Scale = None,
    mean: options.Mean = None,
    std: options.Std = None,
    channel_order: options.ChannelOrder = None,
    target: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The device to emulate. Default: ascend310.",
            rich_help_panel="Emulation",
        ),
    ] = None,
    precision: options.PrecisionName = None,
    output: options.Output = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Tell what layout conversions cost, and which layers force them.

    Example: tensortap transdata op_summary.csv --model model.onnx
    """
    from tensortap.workflows.transdata import transdata

    result = transdata(
        source,
        model=model,
        target=target,
        precision=precision,
        inputs=inputs,
        sample=sample,
        size=size,
        scale=scale,
        mean=mean,
        std=std,
        channel_order=channel_order,
        shapes=options.parse_shapes(shapes),
        fill=fill,
        seed=seed,
        output=output,
        overwrite=overwrite,
    )
    print_transdata(result, json)
