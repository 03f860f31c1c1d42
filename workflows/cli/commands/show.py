"""`tensortap show`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from tensortap.pipeline.errors import UserError
from tensortap.workflows.cli import options
from tensortap.workflows.cli.batch_output import show_batch
from tensortap.workflows.cli.commands.diagnose import show_diagnosis
from tensortap.workflows.cli.output import print_summary, print_transdata, width
from tensortap.workflows.render.text import as_json


def show(
    store: options.RunArgument,
    tensor: Annotated[str | None, typer.Argument(help="A tensor's name or alias.")] = None,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE.npy", help="Save the tensor's values.")
    ] = None,
    form: options.Format = "table",
    json: options.Json = False,
) -> None:
    """Print a stored run, or one of its tensors.

    Example: tensortap show run.zarr conv_3 --save conv_3.npy
    """
    from tensortap.pipeline.store import read_kind, store_location
    from tensortap.workflows.transdata import open_transdata

    kind = read_kind(store_location(store))
    if kind == "profile":
        _show_profile(store, tensor, save, form, json)
    elif save is not None or form != "table" or (tensor is not None and kind != "batch"):
        raise UserError(f"{store} is a {kind} store and holds no tensors. Try: tensortap show RUN")
    elif kind == "batch":
        show_batch(store, tensor, json)
    elif kind == "diagnosis":
        show_diagnosis(store_location(store), json)
    else:
        print_transdata(open_transdata(store), json)


def _show_profile(store: str, tensor: str | None, save: Path | None, form: str, json: bool) -> None:
    from tensortap.workflows.render.table import tensor_details
    from tensortap.workflows.run import open_run, save_tensor

    run = open_run(store)
    if tensor is None:
        if save is not None:
            raise UserError("--save needs a tensor: tensortap show RUN TENSOR --save FILE.npy")
        print_summary(run._summary, form, json)
        return
    row = run._row(tensor)
    if save is not None:
        save_tensor(run, tensor, save)
    if json:
        sys.stdout.write(as_json(row.to_dict()))
    elif form == "table":
        values = run.tensor(tensor) if row.path and save is None else None
        sys.stdout.write(tensor_details(row, values, width()))
    else:
        print_summary(replace(run._summary, tensors=(row,)), form, json)
