"""`tensortap ops`."""

from typing import Annotated

import typer

from tensortap.workflows.cli import options
from tensortap.workflows.cli.output import print_json, print_text, width


def ops(
    model: Annotated[
        str | None, typer.Argument(metavar="[MODEL]", help="Check this model's operators.")
    ] = None,
    plugins: options.Plugins = None,
    json: options.Json = False,
) -> None:
    """List the operators that tensortap runs, or check a model's. Exits with 1 if one is missing.

    Example: tensortap ops model.onnx
    """
    from tensortap.workflows.operators import list_ops
    from tensortap.workflows.output.text.operators import operator_text

    result = list_ops(model)
    if json:
        print_json(result.to_dict())
    else:
        print_text(operator_text(result, width()))
    raise typer.Exit(0 if result.supported else 1)
