"""Channels that are cut off the blocks' edges: one convolution for each part."""

import itertools
from functools import partial

import numpy as np

from tensortap.ops.tensors import Array
from tensortap.pipeline.ir.graph import Layer
from tensortap.pipeline.passes.layout.channels import pulled
from tensortap.pipeline.passes.layout.draft import Draft
from tensortap.pipeline.passes.layout.rewrite import (
    Attempt,
    Context,
    Proposal,
    Rewrite,
    layers_with,
)


def cut_channels(context: Context, layer: Layer) -> list[Array]:
    """Those of each output of a Split or a Slice along axis 1 alone. Empty for any other layer."""
    (node,) = layer.nodes
    whole, parts = context.lengths(node.inputs[0]), [context.lengths(x) for x in node.outputs if x]
    count = whole[1].fixed if len(whole) > 1 else None
    if not count or len(parts) != len(node.outputs) or not all(x and x[1].fixed for x in parts):
        return []
    if node.op == "Split" and node.attributes.get("axis", 0) % len(whole) == 1:
        ends = itertools.accumulate((part[1].given for part in parts), initial=0)
        return [np.arange(*span) for span in itertools.pairwise(ends)]
    names = "starts", "ends", "axes", "steps"
    starts, stops, axes, steps = (context.setting(node, x, at) for at, x in enumerate(names, 1))
    steps = steps if any(node.inputs[4:]) else [1]
    if node.op != "Slice" or not (starts and stops and steps and axes in ([1], [1 - len(whole)])):
        return []
    return [np.arange(count)[starts[0] : stops[0] : steps[0]]]


def _attempts(context: Context) -> dict[str, Attempt]:
    """All the Slices of one tensor go together, since each alone would leave its conversion."""
    cuts: dict[str, dict[Layer, list[Array]]] = {}
    for layer in layers_with(context, "Slice", "Split"):
        if context.channels(source := layer.nodes[0].inputs[0]) and (
            parts := cut_channels(context, layer)
        ):
            cuts.setdefault(source, {})[layer] = parts
    return {source: partial(_by_part, context, source, found) for source, found in cuts.items()}


def _by_part(context: Context, source: str, cuts: dict[Layer, list[Array]]) -> Proposal | None:
    if source in context.graph.outputs or len(context.wiring.readers[source]) > len(cuts):
        return None
    draft = Draft(context, next(iter(cuts)))
    for layer, parts in cuts.items():
        draft.replace(layer, *(pulled(draft, source, channels) for channels in parts))
    return draft.proposal()


REWRITE = Rewrite("a convolution for each part of a Split", _attempts)
