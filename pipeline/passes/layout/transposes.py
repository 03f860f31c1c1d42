"""Transposes of an image sink through the layers after them, until they cancel.

On the way, a product or a norm on the last axis becomes a 1x1 convolution or a norm over channels.
"""

from tensortap.pipeline.passes.layout.images import carrying
from tensortap.pipeline.passes.layout.rewrite import Attempt, Context, Rewrite, layers_with

_CHANNELS_FIRST = (0, 3, 1, 2)


def _attempts(context: Context) -> dict[str, Attempt]:
    """One that brings channels-last data in is where a run ends, and starts none."""
    turns = (x for x in layers_with(context, "Transpose") if len(context.lengths(x.inputs[0])) == 4)
    seeds = [x for x in turns if tuple(x.nodes[0].attributes.get("perm", ())) != _CHANNELS_FIRST]
    return carrying(context, [x for x in seeds if context.wiring.readers[x.outputs[0]]])


REWRITE = Rewrite("transposes that cancel, with the layers between them on channels", _attempts)
