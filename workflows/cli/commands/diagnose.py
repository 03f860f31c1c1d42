"""`tensortap diagnose`."""

import sys
from typing import Annotated, Any

import typer

from tensortap.pipeline.errors import UserError
from tensortap.workflows.cli import options
from tensortap.workflows.cli.output import print_message, print_styled, width
from tensortap.workflows.render.text import as_json


def diagnose(
    model: options.ModelArgument,
    inputs: options.Inputs = None,
    shapes: options.Shapes = None,
    fill: options.Fill = "ones",
    seed: options.Seed = 0,
    plugins: options.Plugins = None,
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
) -> None:
    """Find the layers that break a model in low precision, prove it, and mend them.

    Example: tensortap diagnose model.onnx -i inputs.npz --precision fp16 --fix mended.onnx
    """
    from tensortap.workflows.diagnose import diagnose as diagnosed

    summary = diagnosed(
        model,
        inputs or (),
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
    ).to_dict()
    _print(summary, json, every_kept=bool(fix) and not summary["fix"])
    if "degraded" in (summary["verdict"], summary["fix"] and summary["fix"]["verdict"]):
        raise typer.Exit(1)


def show_diagnosis(location: str, json: bool) -> None:
    """Print a stored diagnosis as `diagnose` did."""
    from tensortap.pipeline.store import read_summary

    summary = read_summary(location, "diagnosis")
    try:
        for warning in summary["warnings"]:
            print_message("warning", warning)
        _print(summary, json)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UserError(f"{location} has a damaged summary. Diagnose again.") from error


def _print(summary: dict[str, Any], json: bool, every_kept: bool = False) -> None:
    from tensortap.workflows.render.diagnosis import diagnosis_text

    if json:
        sys.stdout.write(as_json(summary))
    else:
        print_styled(diagnosis_text(summary, width(), every_kept))
