"""`tensortap apply`."""

from typing import Annotated

import typer

from tensortap.pipeline.errors import UserError, dims
from tensortap.workflows.cli import options
from tensortap.workflows.cli.output import print_json
from tensortap.workflows.text import printable


def apply(
    op: Annotated[str, typer.Argument(metavar="OP", help="A vision operator, such as Rotate.")],
    inputs: Annotated[
        list[str], typer.Argument(metavar="INPUT", help=".npy files, images or Zarr arrays.")
    ],
    outputs: Annotated[
        list[str],
        typer.Option(
            "--output", "-o", metavar="OUT", help=".npy, .zarr or an image. One for each output."
        ),
    ],
    attributes: Annotated[
        list[str] | None,
        typer.Option("--attribute", "-a", metavar="NAME=VALUE", help="Repeatable."),
    ] = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
    blocks: options.Blocks = None,
    threads: options.Threads = None,
    workers: options.Workers = None,
    dashboard: options.Dashboard = False,
    scheduler: options.Scheduler = None,
) -> None:
    """Run one vision operator on files of any size.

    Example: tensortap apply Rotate scan.zarr -a angle=90 -o turned.zarr
    """
    from tensortap.workflows.apply.command import apply

    result = apply(
        op,
        inputs,
        outputs,
        attributes=_parse_attributes(attributes or []),
        overwrite=overwrite,
        blocks=blocks,
        threads=threads,
        workers=workers,
        dashboard=dashboard,
        scheduler=scheduler,
    ).to_dict()
    if json:
        print_json(result)
        return
    for written in result["outputs"]:
        print(f"{printable(written['path'])}: {written['dtype']} {dims(written['shape'])}")


def _parse_attributes(arguments: list[str]) -> dict[str, str]:
    attributes = {}
    for argument in arguments:
        name, separator, value = (part.strip() for part in argument.partition("="))
        if not separator:
            raise UserError(f"-a {argument!r} is not of the form NAME=VALUE.")
        if name in attributes:
            raise UserError(f"-a is given twice for {name!r}.")
        attributes[name] = value
    return attributes
