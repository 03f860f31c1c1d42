"""`tensortap show`."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from tensortap.pipeline.errors import UserError, did_you_mean
from tensortap.workflows.cli import options, output


def show(
    store: options.RunArgument,
    tensor: Annotated[
        str | None, typer.Argument(metavar="TENSOR", help="A tensor's name or alias.")
    ] = None,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE.npy", help="Save the tensor's values.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace that file.")] = False,
    form: options.Format = "table",
    json: options.Json = False,
    all_rows: options.AllRows = False,
) -> None:
    """Print a stored run, or one of its tensors.

    Example: tensortap show run.zarr conv_3 --save conv_3.npy
    """
    from tensortap.pipeline.store.locations import located
    from tensortap.pipeline.store.reader import read_kind

    kind = read_kind(located(store))
    if kind == "profile":
        _show_profile(store, tensor, save, overwrite, form, json, all_rows)
    elif save is not None or form != "table":
        flag = "--format" if save is None else "--save"
        raise UserError(f"{flag} is for a profile, and {store} is a {kind} store. Use --json.")
    elif kind == "batch":
        _show_batch(store, tensor, json, all_rows)
    elif tensor is not None:
        raise UserError(f"{store} is a {kind} store and holds no tensors. Try: tensortap show RUN")
    elif kind == "diagnosis":
        _show_diagnosis(located(store), json)
    elif kind == "quantization":
        _show_quantization(located(store), json)
    else:
        from tensortap.workflows.transdata.command import open_transdata

        output.print_transdata(open_transdata(store), json)


def _show_profile(
    store: str,
    tensor: str | None,
    save: Path | None,
    overwrite: bool,
    form: str,
    json: bool,
    all_rows: bool,
) -> None:
    from tensortap.workflows.output.text.table import tensor_details
    from tensortap.workflows.profile.run import open_run, save_tensor

    run = open_run(store)
    if tensor is None:
        if save is not None:
            raise UserError("--save needs a tensor: tensortap show RUN TENSOR --save FILE.npy")
        output.print_summary(run._summary, form, json, all_rows)
        return
    row = run._row(tensor)
    if save is not None:
        save_tensor(run, tensor, save, overwrite)
    if json or form == "table":
        values = run.tensor(tensor) if row.path and not (json or save) else None
        output.print_result(row, partial(tensor_details, values=values), json)
    else:
        output.print_summary(replace(run._summary, tensors=(row,)), form, json)


def _show_batch(store: str, tensor: str | None, json: bool, all_rows: bool) -> None:
    from tensortap.workflows.batch.result import open_batch
    from tensortap.workflows.batch.summary import JobsSummary
    from tensortap.workflows.output.text.batch import batch_table
    from tensortap.workflows.output.text.table import tensor_details

    summary = open_batch(store)._summary
    jobs = summary.jobs if isinstance(summary, JobsSummary) else [summary]
    for warning in dict.fromkeys(warning for job in jobs for warning in job.warnings):
        output.print_message("warning", warning)
    if tensor is None:
        output.print_result(summary, partial(batch_table, whole=output.is_whole(all_rows)), json)
        return
    if isinstance(summary, JobsSummary):
        raise UserError(f"{store} holds several jobs. Name one, as {summary.jobs[0].store}.")
    rows = {row.name: row for row in summary.tensors}
    if tensor not in rows:
        raise UserError(f"The batch has no tensor {tensor!r}.{did_you_mean(tensor, rows)}")
    output.print_result(rows[tensor], tensor_details, json)


def _show_diagnosis(location: str, json: bool) -> None:
    from tensortap.workflows.diagnose.result import open_diagnosis
    from tensortap.workflows.output.text.diagnosis import diagnosis_text

    summary = open_diagnosis(location)._summary
    for warning in summary.warnings:
        output.print_message("warning", warning)
    output.print_result(summary, diagnosis_text, json)


def _show_quantization(location: str, json: bool) -> None:
    from tensortap.workflows.output.text.quantization import quantization_text
    from tensortap.workflows.quantize.result import open_quantization

    summary = open_quantization(location)._summary
    for warning in summary.warnings:
        output.print_message("warning", warning)
    output.print_result(summary, quantization_text, json)
