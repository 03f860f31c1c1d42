"""A box head's distribution over bins: its Softmax and its convolution move onto each scale.

The head flattens and joins its scales, reshapes the boxes to {batch, sides, bins, anchors}, and
takes the mean bin. Done on each scale's channels, that keeps the blocks, and less is converted.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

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
from tensortap.pipeline.passes.layout.split import cut_channels

_BINS_FIRST = [0, 2, 1, 3]
_MIN_OPSET = 13  # before it, a Softmax over channels takes in the positions too


class _Head(NamedTuple):
    """`cuts` divide the `joined` scales into the boxes and the rest, if there is a rest."""

    conv: Layer
    sides: int
    bins: int
    joined: Layer
    cuts: list[Layer]
    between: list[str]


def _attempts(context: Context) -> dict[str, Attempt]:
    heads = filter(None, (_head(context, conv) for conv in layers_with(context, "Conv")))
    return {head.conv.name: partial(_on_each_scale, context, head) for head in heads}


def _head(context: Context, conv: Layer) -> _Head | None:
    (node,), writers, chain = conv.nodes, context.wiring.writers, list[Layer]()
    tensor, filters = node.inputs[0], context.graph.weights.get(node.inputs[1])
    while (layer := writers.get(tensor)) and layer.op in ("Softmax", "Transpose"):
        chain.insert(0, layer)
        tensor = layer.inputs[0]
    shape = context.lengths(tensor)
    if not (layer and layer.op == "Reshape" and len(shape) == 4 and _is_over_bins(chain)):
        return None
    sides, bins, boxes = shape[1].fixed or 0, shape[2].fixed or 0, layer.inputs[0]
    is_mean = filters and filters.type.shape == (1, bins, 1, 1) and not any(node.inputs[2:])
    is_dense = context.lengths(conv.outputs[0])[2:] == (shape[1], shape[3])
    if (
        not (is_mean and is_dense and node.opset >= _MIN_OPSET)
        or context.lengths(boxes)[::2] != shape[::3]
    ):
        return None
    joined, cuts = writers.get(boxes), list[Layer]()
    if joined and joined.op in ("Slice", "Split"):
        first = cut_channels(context, joined)[:1]
        if boxes != joined.outputs[0] or not (
            first and np.array_equal(first[0], np.arange(sides * bins))
        ):
            return None
        cuts = [x for x in context.wiring.readers[joined.inputs[0]] if cut_channels(context, x)]
        joined = writers.get(joined.inputs[0])
    if not (joined and joined.op == "Concat" and joined.nodes[0].attributes["axis"] % 3 == 2):
        return None
    between = [boxes, tensor, *joined.outputs, *(x.outputs[0] for x in chain)]
    return _Head(conv, sides, bins, joined, cuts, between)


def _is_over_bins(chain: list[Layer]) -> bool:
    """Whether one Softmax goes along the bins, and they end as the channels."""
    axes, softmaxes = [0, 1, 2, 3], []
    for node in (layer.nodes[0] for layer in chain):
        if node.op == "Softmax":
            softmaxes.append(axes[node.attributes.get("axis", -1)])
        else:
            axes = [axes[at] for at in node.attributes.get("perm", (3, 2, 1, 0))]
    return softmaxes == [2] and axes == _BINS_FIRST


def _on_each_scale(context: Context, head: _Head) -> Proposal | None:
    draft, boxes = Draft(context, head.conv), head.sides * head.bins
    total, scales = context.lengths(head.joined.outputs[0])[1].given, []
    # Beside other channels, the sides fill whole blocks, so that the two are converted as one.
    width = head.sides if total == boxes else -(-head.sides // context.block) * context.block
    for name in head.joined.nodes[0].inputs:
        view = context.wiring.writers.get(name)
        if not (
            view
            and view.op == "Reshape"
            and context.lengths(view.inputs[0])[:2] == context.lengths(name)[:2]
        ):
            return None
        if not context.channels(image := view.inputs[0]):
            return None
        new = draft.summed(_side(draft, head, image, side, width) for side in range(head.sides))
        if total > boxes:
            new = draft.emit("Concat", new, pulled(draft, image, np.arange(boxes, total)), axis=1)
        scales.append(draft.emit("Reshape", new, [0, 0, -1]))
    joined = draft.emit("Concat", *scales, axis=2)
    draft.place(head.joined)
    for cut in head.cuts:
        spans = (
            ([int(x[0]) - boxes + width], [int(x[-1]) + 1 - boxes + width])
            for x in cut_channels(context, cut)
        )
        draft.replace(cut, *(draft.emit("Slice", joined, *span, [1]) for span in spans))
    sides = draft.emit("Slice", joined, [0], [head.sides], [1]) if total > boxes else joined
    draft.replace(head.conv, draft.over("Unsqueeze", sides, 1))
    lost = [
        cut.outputs[at]
        for cut in head.cuts
        for at, x in enumerate(cut_channels(context, cut))
        if x.min() < boxes or (np.diff(x) != 1).any()
    ]
    return draft.proposal([*head.between, *lost])


def _side(draft: Draft, head: _Head, image: str, side: int, width: int) -> str:
    shares = draft.emit(
        "Softmax", pulled(draft, image, side * head.bins + np.arange(head.bins)), axis=1
    )
    row = partial(np.multiply, (np.arange(width) == side)[:, None, None, None])
    filters = draft.derived(head.conv.nodes[0].inputs[1], (width, head.bins, 1, 1), row)
    return draft.emit("Conv", shares, filters, kernel_shape=(1, 1))


REWRITE = Rewrite("a box head's Softmax over channels, on each scale", _attempts)
