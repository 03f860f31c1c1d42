"""`tensortap batch`."""

from typing import Annotated, Any

import typer

from tensortap.workflows.cli import options
from tensortap.workflows.cli.output import print_result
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
    json: options.Json = False,
    **keywords: Any,
) -> bool:
    """Profile a model over a dataset. The same command resumes a run that was stopped.

    Example: tensortap batch model.onnx images/ --size 320x320 --precision fp16 -o run.zarr
    """
    from tensortap.workflows.batch.command import run_batch
    from tensortap.workflows.output.text.batch import batch_table

    with progress_display() as watcher:
        summary = run_batch(model, dataset, keywords, watcher)._summary
    if json or "detach" not in keywords:
        print_result(summary, batch_table, json)
    return bool(summary.failed) and "detach" not in keywords
