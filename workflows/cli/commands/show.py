"""`tensortap show`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from tensortap.pipeline.errors import UserError
from tensortap.workflows.cli import options
from tensortap.workflows.cli.batch_output import show_batch
from tensortap.workflows.cli.output import print_summary, width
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
    from tensortap.workflows.render.table import tensor_details
    from tensortap.workflows.run import open_run, save_tensor

    if read_kind(store_location(store)) == "batch":
        if save is not None or form != "table":
            raise UserError("A batch holds merged figures only. Leave out --save and --format.")
        show_batch(store, tensor, json)
        return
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
