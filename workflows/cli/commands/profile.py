"""`tensortap profile`."""

from typing import Any

from tensortap.workflows.cli import options
from tensortap.workflows.cli.output import print_summary
from tensortap.workflows.options.groups import (
    Emulation,
    Inputs,
    Placement,
    ProfileOutput,
    Splitting,
)


@options.flags(Inputs, Emulation, Splitting, Placement, ProfileOutput)
def profile(
    model: options.ModelArgument,
    form: options.Format = "table",
    json: options.Json = False,
    all_rows: options.AllRows = False,
    **keywords: Any,
) -> None:
    """Run a model, and print the statistics of every tensor.

    Example: tensortap profile model.onnx -i inputs.npz --precision fp16 --dump -o run.zarr
    """
    from tensortap.workflows.profile.profiler import Profiler

    of_run = {name: keywords.pop(name, None) for name in Inputs.options() | ProfileOutput.options()}
    with Profiler(model, **keywords) as profiler:
        run = profiler.run(**of_run)
        print_summary(run._summary, form, json, all_rows)
