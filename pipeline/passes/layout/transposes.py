"""Transposes of an image sink through the layers after them, until they cancel.

On the way, a product or a norm on the last axis becomes a 1x1 convolution or a norm over channels.
"""

from tensortap.pipeline.passes.layout.images import carrying
from tensortap.pipeline.passes.layout.rewrite import Attempt, Context, Rewrite, layers_with

_CHANNELS_FIRST = (0, 3, 1, 2)


def _attempts(context: Context) -> dict[str, Attempt]:
    """One that brings channels-last data in is where a run ends, and starts none."""
    turns = (x for x in layers_with(context, "Transpose") if x.inputs[0] in context.leaving)
    seeds = [
        layer
        for layer in turns
        if len(context.lengths(layer.inputs[0])) == 4
        and tuple(layer.nodes[0].attributes.get("perm", ())) != _CHANNELS_FIRST
        and context.wiring.readers[layer.outputs[0]]
    ]
    return carrying(context, seeds)


REWRITE = Rewrite("transposes that cancel, with the layers between them on channels", _attempts)
