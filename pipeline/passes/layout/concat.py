"""Channels that are joined off the blocks' edges: one convolution for each part, and their sum."""

from functools import partial

from tensortap.pipeline.ir.graph import Layer
from tensortap.pipeline.passes.layout.channels import joined_pieces, pushed
from tensortap.pipeline.passes.layout.draft import Draft
from tensortap.pipeline.passes.layout.rewrite import (
    Attempt,
    Context,
    Proposal,
    Rewrite,
    layers_with,
)


def _attempts(context: Context) -> dict[str, Attempt]:
    return {
        x.name: partial(_by_part, context, x)
        for x in layers_with(context, "Concat")
        if _is_off(context, x)
    }


def _is_off(context: Context, layer: Layer) -> bool:
    counts = [context.channels(name) for name in layer.inputs]
    is_on_channels = layer.nodes[0].attributes["axis"] % 4 == 1
    return is_on_channels and all(counts) and any(n and n % context.block for n in counts)


def _by_part(context: Context, layer: Layer) -> Proposal | None:
    draft = Draft(context, layer)
    return draft.proposal(pushed(draft, layer.outputs[0], joined_pieces(draft, layer.nodes[0], {})))


REWRITE = Rewrite("a convolution for each part of a Concat", _attempts)
