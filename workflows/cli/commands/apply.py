"""`tensortap apply`."""

from typing import Annotated, Any

import typer

from tensortap.pipeline.errors import UserError, dims
from tensortap.workflows.cli import options
from tensortap.workflows.cli.output import print_json
from tensortap.workflows.options.groups import Output, Placement, Splitting
from tensortap.workflows.text import printable


@options.flags(Splitting, Placement, Output, without=["output", "memory_limit"])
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
    json: options.Json = False,
    **keywords: Any,
) -> None:
    """Run one vision operator on files of any size.

    Example: tensortap apply Rotate scan.zarr -a angle=90 -o turned.zarr
    """
    from tensortap.workflows.apply.command import apply

    parsed = _parse_attributes(attributes or [])
    result = apply(op, inputs, outputs, attributes=parsed, **keywords).to_dict()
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
