"""`tensortap quantize`."""

from typing import Annotated, Any

import typer

from tensortap.workflows.cli import options
from tensortap.workflows.cli.output import print_result
from tensortap.workflows.options.groups import (
    Deployment,
    Filling,
    Metrics,
    Placement,
    Preprocessing,
    Quantizing,
    Splitting,
)


@options.flags(Quantizing, Preprocessing, Filling, Deployment, Metrics, Splitting, Placement)
def quantize(
    model: options.ModelArgument,
    dataset: Annotated[
        str, typer.Argument(metavar="DATASET", help="32 or more real inputs, as batch takes them.")
    ],
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="OUT.onnx", help="The model to write.")
    ],
    json: options.Json = False,
    **keywords: Any,
) -> bool:
    """Write a model in int8, with the layers that hurt in float32, and check the file.

    Exits with 1 if the file misses the limit on the samples that were held out.

    Example: tensortap quantize model.onnx images/ --size 320x320 -o int8.onnx
    """
    from tensortap.workflows.output.text.quantization import quantization_text
    from tensortap.workflows.quantize.command import quantize as quantized

    summary = quantized(model, dataset, output, **keywords)._summary
    print_result(summary, quantization_text, json)
    return summary.verdict != "ok" or summary.is_under_share
