"""`tensortap batch`."""

from contextlib import closing
from typing import Annotated

import typer

from tensortap.workflows.cli import options
from tensortap.workflows.cli.output import print_batch
from tensortap.workflows.cli.progress import progress_display, wait_for_interrupt


def batch(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A model, or a JOBS.toml file.")],
    dataset: Annotated[
        str | None,
        typer.Argument(
            metavar="DATASET",
            help="A folder or quoted glob of .npz, .npy or image files, or a Zarr group.",
        ),
    ] = None,
    shapes: options.Shapes = None,
    fill: options.Fill = "ones",
    seed: options.Seed = 0,
    plugins: options.Plugins = None,
    size: options.Size = None,
    scale: options.Scale = None,
    mean: options.Mean = None,
    std: options.Std = None,
    channel_order: options.ChannelOrder = None,
    target: options.Target = "host",
    precision: options.PrecisionName = None,
    overflow: options.Overflow = "inf",
    keep_fp32: options.KeepFp32 = None,
    output: options.Output = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
    blocks: options.Blocks = None,
    memory_limit: options.MemoryLimit = None,
    threads: options.Threads = None,
    workers: options.Workers = None,
    dashboard: options.Dashboard = False,
    dashboard_address: options.DashboardAddress = None,
    keep_open: options.KeepOpen = False,
    scheduler: options.Scheduler = None,
    preload: options.Preload = None,
    detach: Annotated[
        bool,
        typer.Option(
            "--detach",
            help="With --scheduler: leave the run to the cluster, and return.",
            rich_help_panel="Where it runs",
        ),
    ] = False,
) -> None:
    """Profile a model over a dataset. The same command resumes a run that was stopped.

    Example: tensortap batch model.onnx images/ --size 320x320 --precision fp16 -o run.zarr
    """
    from tensortap.workflows.batch.settings import Options
    from tensortap.workflows.batch.submission import Submission, check_detach
    from tensortap.workflows.placement import open_executor

    job = Options(
        target=target,
        precision=precision,
        overflow=overflow,
        keep_fp32=keep_fp32 or None,
        size=size,
        scale=scale,
        mean=mean,
        std=std,
        channel_order=channel_order,
        shapes=options.parse_shapes(shapes) or None,
        fill=fill,
        seed=seed,
        plugins=plugins or None,
        blocks=blocks,
        memory_limit=memory_limit,
    )
    check_detach(detach, scheduler is not None)
    submission = Submission(model, dataset, output, overwrite, job)
    shown = dashboard_address or dashboard or keep_open
    with closing(open_executor(threads, workers, scheduler, None, shown, preload)) as executor:
        if detach:
            summary = submission.detach(executor)._summary
        else:
            with progress_display() as watcher:
                summary = submission.run(executor, watcher)._summary
        if json or not detach:
            print_batch(summary, json)
        if keep_open:
            wait_for_interrupt()
    if summary.failed and not detach:
        raise typer.Exit(1)
