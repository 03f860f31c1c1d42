"""`tensortap batch`."""

from functools import partial
from typing import Annotated, Any

import typer

from tensortap.pipeline.errors import UserError
from tensortap.workflows.cli import options
from tensortap.workflows.cli.output import is_whole, print_result
from tensortap.workflows.cli.progress import progress_display
from tensortap.workflows.options.groups import BatchPlacement, JobOptions, Output


@options.flags(JobOptions, BatchPlacement, Output)
def batch(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A model, or a JOBS.toml file.")],
    dataset: Annotated[
        str | None,
        typer.Argument(
            metavar="DATASET",
            help="A folder or quoted glob of .npz, .npy or image files, or a Zarr group.",
        ),
    ] = None,
    strict: Annotated[
        bool,
        typer.Option(
            "--strict", help="Exit with 1 if a sample is degraded.", rich_help_panel="Verdict"
        ),
    ] = False,
    json: options.Json = False,
    all_rows: options.AllRows = False,
    **keywords: Any,
) -> bool:
    """Profile a model over a dataset. The same command resumes a run that was stopped.

    Example: tensortap batch model.onnx images/ --size 320x320 --precision fp16 -o run.zarr
    """
    from tensortap.workflows.batch.command import run_batch
    from tensortap.workflows.batch.summary import has_bad_sample
    from tensortap.workflows.output.text.batch import batch_table

    if strict and "detach" in keywords:
        raise UserError("--strict needs the result, and --detach returns before it. Give only one.")
    with progress_display() as watcher:
        summary = run_batch(model, dataset, keywords, watcher)._summary
    if json or "detach" not in keywords:
        print_result(summary, partial(batch_table, whole=is_whole(all_rows)), json)
    return (
        bool(summary.failed) or (strict and has_bad_sample(summary))
    ) and "detach" not in keywords
