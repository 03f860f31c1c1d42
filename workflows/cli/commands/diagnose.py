"""`tensortap diagnose`."""

from typing import Annotated

import typer

from tensortap.workflows.cli import options
from tensortap.workflows.cli.output import print_diagnosis


def diagnose(
    model: options.ModelArgument,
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
    target: options.Target = "host",
    precision: options.PrecisionName = None,
    overflow: options.Overflow = "inf",
    keep_fp32: options.KeepFp32 = None,
    min_snr: Annotated[
        float, typer.Option(metavar="DB", help="An output under this SNR is degraded.")
    ] = 20.0,
    fix: Annotated[
        str | None,
        typer.Option(metavar="OUT.onnx", help="Write the mixed-precision model, and try it."),
    ] = None,
    output: options.Output = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
    blocks: options.Blocks = None,
    memory_limit: options.MemoryLimit = None,
    threads: options.Threads = None,
    workers: options.Workers = None,
    dashboard: options.Dashboard = False,
    scheduler: options.Scheduler = None,
    preload: options.Preload = None,
) -> None:
    """Find the layers that break a model in low precision, prove it, and mend them.

    Exits with 1 if the model is degraded. Where the target's precision is fp32, fp16 is tried.

    Example: tensortap diagnose model.onnx -i inputs.npz --precision fp16 --fix mended.onnx
    """
    from tensortap.workflows.diagnose.command import diagnose as diagnosed

    summary = diagnosed(
        model,
        inputs,
        sample=sample,
        size=size,
        scale=scale,
        mean=mean,
        std=std,
        channel_order=channel_order,
        precision=precision,
        min_snr=min_snr,
        fix=fix,
        output=output,
        overwrite=overwrite,
        shapes=options.parse_shapes(shapes),
        fill=fill,
        seed=seed,
        target=target,
        overflow=overflow,
        keep_fp32=keep_fp32 or (),
        blocks=blocks,
        memory_limit=memory_limit,
        threads=threads,
        workers=workers,
        dashboard=dashboard,
        scheduler=scheduler,
        preload=preload,
    )._summary
    print_diagnosis(summary, json, every_kept=bool(fix) and not summary.fix)
    if "degraded" in (summary.verdict, summary.fix and summary.fix.verdict):
        raise typer.Exit(1)
