"""DepthToSpace, with the convolution before it if that pays, becomes a transposed convolution."""

from functools import partial

import numpy as np

from tensortap.ops.tensors import Array
from tensortap.pipeline.ir.graph import Layer, Node
from tensortap.pipeline.passes.layout.draft import Draft
from tensortap.pipeline.passes.layout.rewrite import (
    Attempt,
    Context,
    Proposal,
    Rewrite,
    layers_with,
)
from tensortap.pipeline.passes.layout.space_to_depth import plain_window
from tensortap.pipeline.passes.patterns import Match, Op, matches

_AFTER_CONVOLUTION = Op("DepthToSpace", (Op("Conv"),))


def _attempts(context: Context) -> dict[str, Attempt]:
    alone = {x.name: partial(_alone, context, x) for x in layers_with(context, "DepthToSpace")}
    found = matches(context.graph, _AFTER_CONVOLUTION)
    return {**{f"{x.layers[1].name} merged": partial(_merged, context, x) for x in found}, **alone}


def _alone(context: Context, layer: Layer) -> Proposal | None:
    if not (count := context.channels(layer.inputs[0])):
        return None
    (node,), draft = layer.nodes, Draft(context, layer)
    filters = draft.values(_transposed(node, np.eye(count, dtype=np.float32)[..., None, None]))
    draft.replace(layer, _enlarged(draft, node, node.inputs[0], filters))
    return draft.proposal()


def _merged(context: Context, match: Match) -> Proposal | None:
    (conv,), (node,) = (layer.nodes for layer in match.layers)
    draft, side = Draft(context, match.layers[1]), node.attributes["blocksize"]
    if not (context.channels(conv.inputs[0]) and plain_window(draft, conv)):
        return None
    rows, inputs, *taps = draft.weights[conv.inputs[1]].type.shape
    pads = [
        side * (k - 1 - pad)
        for k, pad in zip(taps * 2, conv.attributes.get("pads", [0] * 4), strict=True)
    ]
    if min(pads) < 0:
        return None
    count, turned = rows // side**2, partial(_transposed, node)
    filters = draft.derived(conv.inputs[1], (inputs, count, *(side * k for k in taps)), turned)
    result = _enlarged(draft, node, conv.inputs[0], filters, pads)
    if any(conv.inputs[2:]):  # it differs within a cell, so it is spread from an image of ones
        blank = draft.values(np.zeros((1, inputs, *taps)))
        ones = draft.like(conv, conv.inputs[0], blank, draft.values(np.ones(1)))
        bias = draft.derived(conv.inputs[2], (1, count, side, side), turned)
        result = draft.emit("Add", result, _enlarged(draft, node, ones, bias))
    draft.replace(match.layers[1], result)
    return draft.proposal()


def _enlarged(
    draft: Draft, node: Node, image: str, filters: str, pads: list[int] | None = None
) -> str:
    window, strides = draft.weights[filters].type.shape[2:], (node.attributes["blocksize"],) * 2
    return draft.emit(
        "ConvTranspose", image, filters, kernel_shape=window, strides=strides, pads=pads or [0] * 4
    )


def _transposed(node: Node, filters: Array) -> Array:
    side, filters = (
        node.attributes["blocksize"],
        filters.reshape(*filters.shape, *[1] * (4 - filters.ndim)),
    )
    if node.attributes.get("mode", "DCR") == "CRD":
        cells = filters.reshape(-1, side, side, *filters.shape[1:])
    else:
        cells = np.moveaxis(filters.reshape(side, side, -1, *filters.shape[1:]), 2, 0)
    turned = cells[..., ::-1, ::-1].transpose(3, 0, 4, 1, 5, 2)
    return turned.reshape(*turned.shape[:2], side * filters.shape[2], side * filters.shape[3])


REWRITE = Rewrite("a transposed convolution for depth-to-space", _attempts)
