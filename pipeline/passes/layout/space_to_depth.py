"""SpaceToDepth, or strided slices joined on channels, becomes a strided convolution."""

import itertools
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

Phase = tuple[int, int]  # the row and the column within a cell
_END = 10**6  # exporters write 10**9 or more for the end of an open axis, and less is a crop


def _attempts(context: Context) -> dict[str, Attempt]:
    return {
        f"{layer.name} {merges}": partial(_strided, context, layer, merges, *found)
        for layer in layers_with(context, "Concat", "SpaceToDepth")
        if (found := _phases(context, layer))
        for merges in (True, False)
    }


def plain_window(draft: Draft, conv: Node) -> bool:
    """A dense 2-D convolution with stored filters, and no stride, dilation or implied padding."""
    given = conv.attributes
    steps = {*given.get("strides", ()), *given.get("dilations", ()), given.get("group", 1)}
    is_stored = all(name in draft.weights for name in filter(None, conv.inputs[1:]))
    is_explicit = given.get("auto_pad", "NOTSET") in ("NOTSET", "VALID")
    return conv.op == "Conv" and not conv.domain and steps == {1} and is_stored and is_explicit


def _phases(context: Context, layer: Layer) -> tuple[str, int, list[Phase], list[str]] | None:
    """The image, the side of a cell, each part's place in it, and the tensors in between."""
    (node,) = layer.nodes
    if node.op == "SpaceToDepth":
        side = node.attributes["blocksize"]
        phases = list(itertools.product(range(side), range(side)))
        is_plain = context.channels(node.inputs[0]) and node.attributes.get("mode", "DCR") == "DCR"
        return (node.inputs[0], side, phases, []) if is_plain else None
    parts = [_sliced(context, name) for name in node.inputs]
    sources = {(source, rows[1], columns[1]) for source, (rows, columns), _ in parts}
    if len(sources) != 1 or node.attributes["axis"] % 4 != 1:
        return None
    ((source, side, across),) = sources
    pairs = zip(context.lengths(source)[2:], context.lengths(layer.outputs[0])[2:], strict=False)
    covers = all(whole == part.times(side) for whole, part in pairs)
    phases = [(rows[0], columns[0]) for _, (rows, columns), _ in parts]
    if not (
        context.channels(source) and covers and side == across > max(map(max, phases)) and side > 1
    ):
        return None
    return source, side, phases, [name for _, _, between in parts for name in between]


def _sliced(context: Context, tensor: str) -> tuple[str, list[tuple[int, int]], list[str]]:
    """What it was sliced from, with the start and step along the height and the width."""
    cuts, between = {2: (0, 1), 3: (0, 1)}, list[str]()
    while (layer := context.wiring.writers.get(tensor)) and layer.op == "Slice":
        named = enumerate(("starts", "ends", "axes", "steps"), 1)
        starts, ends, axes, steps = (context.setting(layer.nodes[0], x, at) for at, x in named)
        lengths = context.lengths(layer.inputs[0])
        if not (starts and ends and axes and steps and len(lengths) == 4) or min(starts) < 0:
            break
        pairs = zip(axes, ends, strict=True)
        if any(cuts.get(x % 4) != (0, 1) or (lengths[x].others and end < _END) for x, end in pairs):
            break
        cuts |= {
            axis % 4: (start, step) for axis, start, step in zip(axes, starts, steps, strict=True)
        }
        between.append(tensor)
        tensor = layer.nodes[0].inputs[0]
    return tensor, list(cuts.values()), between


def _strided(
    context: Context,
    layer: Layer,
    merges: bool,
    source: str,
    side: int,
    phases: list[Phase],
    between: list[str],
) -> Proposal | None:
    """With `merges`, it is one with the convolution that follows."""
    draft, count = Draft(context, layer), context.channels(source) or 0
    spread = partial(_spread, side, phases)
    if not merges:
        filters = draft.values(
            spread(np.eye(count * len(phases), dtype=np.float32)[..., None, None])
        )
        draft.replace(
            layer,
            draft.emit("Conv", source, filters, kernel_shape=(side,) * 2, strides=(side,) * 2),
        )
        return draft.proposal(between)
    reader = context.wiring.sole_reader(layer.outputs[0])
    if not (reader and plain_window(draft, conv := reader.nodes[0])):
        return None
    outputs, _, *taps = draft.weights[conv.inputs[1]].type.shape
    window, pads = (
        [side * n for n in lengths] for lengths in (taps, conv.attributes.get("pads", [0] * 4))
    )
    filters = draft.derived(conv.inputs[1], (outputs, count, *window), spread)
    result = draft.emit(
        "Conv",
        source,
        filters,
        *conv.inputs[2:],
        kernel_shape=window,
        pads=pads,
        strides=(side,) * 2,
    )
    draft.replace(reader, result)
    return draft.proposal(between)


def _spread(side: int, phases: list[Phase], filters: Array) -> Array:
    parts, (height, width) = np.split(filters, len(phases), 1), filters.shape[2:]
    wide = np.zeros((*parts[0].shape[:2], height * side, width * side), filters.dtype)
    for (row, column), part in zip(phases, parts, strict=True):
        wide[:, :, row::side, column::side] += part
    return wide


REWRITE = Rewrite("a strided convolution for space-to-depth", _attempts)
