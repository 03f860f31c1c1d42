"""`tensortap ops`."""

from typing import Annotated, Any

import typer

from tensortap.workflows.cli import options
from tensortap.workflows.cli.output import print_result
from tensortap.workflows.options.groups import Plugins


@options.flags(Plugins)
def ops(
    model: Annotated[
        str | None, typer.Argument(metavar="[MODEL]", help="Check this model's operators.")
    ] = None,
    json: options.Json = False,
    **keywords: Any,
) -> bool:
    """List the operators that tensortap runs, or check a model's. Exits with 1 if one is missing.

    Example: tensortap ops model.onnx
    """
    from tensortap.workflows.operators import list_ops
    from tensortap.workflows.output.text.operators import operator_text

    result = list_ops(model, **keywords)
    print_result(result, operator_text, json)
    return not result.supported
