"""A run of 1-D convolutions becomes 2-D ones, with one reshape at each end."""

from tensortap.pipeline.passes.layout.images import carrying
from tensortap.pipeline.passes.layout.rewrite import Attempt, Context, Rewrite, layers_with


def _attempts(context: Context) -> dict[str, Attempt]:
    windows = layers_with(context, "AveragePool", "Conv", "ConvTranspose", "MaxPool")
    return carrying(context, [x for x in windows if len(context.lengths(x.inputs[0])) == 3])


REWRITE = Rewrite("2-D convolutions for 1-D ones", _attempts)
