"""`tensortap diagnose`."""

from functools import partial
from typing import Annotated, Any

import typer

from tensortap.workflows.cli import options
from tensortap.workflows.cli.output import print_result
from tensortap.workflows.options.groups import (
    Emulation,
    Judging,
    Output,
    Placement,
    SampleOrDataset,
    Searching,
    Splitting,
)


@options.flags(SampleOrDataset, Emulation, Judging, Splitting, Searching, Placement, Output)
def diagnose(
    model: options.ModelArgument,
    fix: Annotated[
        str | None,
        typer.Option(metavar="OUT.onnx", help="Write the fixed model, and try it."),
    ] = None,
    fix_by: Annotated[
        str,
        typer.Option(
            metavar="keep|rescale|both",
            help="Keep layers in float32; scale weights so that none need be; or scale, then keep.",
        ),
    ] = "keep",
    json: options.Json = False,
    **keywords: Any,
) -> bool:
    """Find the layers that break a model in low precision, prove it, and fix them.

    Exits with 1 if the model is degraded. Where the target's precision is fp32, fp16 is tried.

    Example: tensortap diagnose model.onnx -i inputs.npz --precision fp16 --fix fixed.onnx
    """
    from tensortap.workflows.diagnose.command import diagnose as diagnosed
    from tensortap.workflows.output.text.diagnosis import diagnosis_text

    summary = diagnosed(model, fix=fix, fix_by=fix_by, **keywords)._summary
    print_result(summary, partial(diagnosis_text, every_kept=bool(fix) and not summary.fix), json)
    return "degraded" in (summary.verdict, summary.fix and summary.fix.verdict) or bool(
        summary.failed
    )
