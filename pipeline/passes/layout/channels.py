"""Takes a choice of an image's channels, in any order, into the convolutions before or after it."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensortap.ops.tensors import Array
from tensortap.pipeline.ir.graph import Layer, Node
from tensortap.pipeline.passes.layout.draft import BROADCASTING, POINTWISE, POOLS, Draft

_MAX_DEPTH = 12


class Piece(NamedTuple):
    """A tensor that holds these `channels` of another, in this order."""

    tensor: str
    channels: Array


def pulled(draft: Draft, tensor: str, channels: Array) -> str:
    """These channels of `tensor`: from the filters that make them, or else by a 1x1 convolution.

    If `tensor` itself is still needed, its filters are applied twice.
    """
    count = draft.context.channels(tensor) or 0
    if np.array_equal(channels, np.arange(count)):
        return tensor
    return _from_filters(draft, tensor, channels, 0) or draft.mixed(
        tensor, _choosing(channels, count)
    )


def pushed(draft: Draft, tensor: str, pieces: Sequence[Piece]) -> list[str]:
    """Has the convolutions after `tensor` read its pieces. Returns the tensors that this spares."""
    context, held = draft.context, {tensor: list(pieces)}
    for layer in context.wiring.layers:
        (node,), read = layer.nodes, [name for name in layer.inputs if name in held]
        if not read or node.domain:
            continue
        if node.op == "Concat" and node.attributes["axis"] % 4 == 1:
            if all(map(context.channels, node.inputs)):
                held[layer.outputs[0]] = joined_pieces(draft, node, held)
        elif _by_channel(draft, layer) == read and _are_cut_alike([held[name] for name in read]):
            held[layer.outputs[0]] = []
            for alike in zip(*(held[name] for name in read), strict=True):
                images = {name: piece.tensor for name, piece in zip(read, alike, strict=True)}
                own = alike[0].channels
                held[layer.outputs[0]].append(Piece(_for_channels(draft, node, images, own), own))
            draft.place(layer)
        elif _is_convolution(draft, node) and read == [node.inputs[0]]:
            parts = enumerate(held[read[0]])
            sums = (_over_channels(draft, node, *piece, has_bias=not at) for at, piece in parts)
            draft.replace(layer, draft.summed(sums))
    return list(held)


def joined_pieces(draft: Draft, concat: Node, held: dict[str, list[Piece]]) -> list[Piece]:
    pieces, start = [], 0
    for name in concat.inputs:
        count = draft.context.channels(name) or 0
        own = held.get(name) or [Piece(name, np.arange(count))]
        pieces += [Piece(x.tensor, x.channels + start) for x in own]
        start += count
    return pieces


def _are_cut_alike(tensors: Sequence[Sequence[Piece]]) -> bool:
    return len({tuple(tuple(piece.channels) for piece in pieces) for pieces in tensors}) == 1


def _from_filters(draft: Draft, tensor: str, channels: Array, depth: int) -> str | None:
    """Only through layers that nothing else needs, so that no work is done twice."""
    context = draft.context
    layer = context.wiring.writers.get(tensor)
    if not layer or (depth and not context.wiring.sole_reader(tensor)) or depth > _MAX_DEPTH:
        return None
    (node,) = layer.nodes
    if (
        node.op == "Concat"
        and node.attributes["axis"] % 4 == 1
        and all(map(context.channels, node.inputs))
    ):
        parts = []
        for name, own in joined_pieces(draft, node, {}):
            if (inside := np.isin(channels, own)).all():
                return pulled(draft, name, channels - own[0])
            if inside.any():
                parts.append(draft.mixed(name, _choosing(channels - own[0], len(own))))
        return draft.summed(parts)
    if inputs := _by_channel(draft, layer):
        found = {name: _from_filters(draft, name, channels, depth + 1) or "" for name in inputs}
        return _for_channels(draft, node, found, channels) if all(found.values()) else None
    if not _is_convolution(draft, node):
        return None
    filters = _dense(draft, node, channels, np.arange(context.channels(node.inputs[0]) or 0))
    bias = (_rows(draft, name, channels) for name in filter(None, node.inputs[2:]))
    return draft.like(node, node.inputs[0], filters, *bias, group=1)


def _choosing(channels: Array, count: int) -> Array:
    return np.asarray(channels[:, None] == np.arange(count))


def _is_convolution(draft: Draft, node: Node) -> bool:
    is_stored = all(name in draft.weights for name in filter(None, node.inputs[1:]))
    return node.op == "Conv" and is_stored and bool(draft.context.channels(node.inputs[0]))


def _by_channel(draft: Draft, layer: Layer) -> list[str]:
    """The images that a layer reads, if each channel of its result needs only that of theirs."""
    (node,), context = layer.nodes, draft.context
    count, images = (
        context.channels(layer.outputs[0]),
        [x for x in layer.inputs if x not in draft.weights],
    )
    if node.domain or not count or any(context.wiring.readers[x] for x in layer.outputs[1:]):
        return []
    if any(context.channels(name) != count for name in images):
        return []
    if node.op in BROADCASTING:
        return images
    is_depthwise = _is_convolution(draft, node) and node.attributes.get("group", 1) == count
    is_scaling = node.op == "Resize" and not any(node.inputs[3:])  # sizes would name the channels
    is_alone = node.op in POINTWISE or node.op in POOLS or node.op == "BatchNormalization"
    return images if (is_depthwise or is_scaling or is_alone) and images == [node.inputs[0]] else []


def _for_channels(draft: Draft, node: Node, images: dict[str, str], channels: Array) -> str:
    def parameter(name: str) -> str:
        shape = draft.weights[name].type.shape if name else ()
        if node.op in ("BatchNormalization", "Conv"):
            return name and _rows(draft, name, channels)
        if node.op not in BROADCASTING or len(shape) < 3 or shape[-3] == 1:
            return name
        taken = functools.partial(np.take, indices=channels, axis=-3)
        return draft.derived(name, (*shape[:-3], len(channels), *shape[-2:]), taken)

    inputs = (images.get(name) or parameter(name) for name in node.inputs)
    return draft.like(node, *inputs, **({"group": len(channels)} if node.op == "Conv" else {}))


def _over_channels(draft: Draft, conv: Node, tensor: str, channels: Array, has_bias: bool) -> str:
    rows = np.arange(draft.weights[conv.inputs[1]].type.shape[0])
    bias = conv.inputs[2:] if has_bias else ()
    return draft.like(conv, tensor, _dense(draft, conv, rows, channels), *bias, group=1)


def _rows(draft: Draft, weight: str, rows: Array) -> str:
    shape = (len(rows), *draft.weights[weight].type.shape[1:])
    return draft.derived(weight, shape, functools.partial(np.take, indices=rows, axis=0))


def _dense(draft: Draft, conv: Node, rows: Array, columns: Array) -> str:
    """A part of its filters as they would be with no groups."""
    shape = (len(rows), len(columns), *draft.weights[conv.inputs[1]].type.shape[2:])
    part = functools.partial(_dense_part, conv.attributes.get("group", 1), rows, columns)
    return draft.derived(conv.inputs[1], shape, part)


def _dense_part(groups: int, rows: Array, columns: Array, filters: Array) -> Array:
    height, width = len(filters) // groups, filters.shape[1]
    is_own = rows[:, None] // height == columns // width
    return np.where(is_own[..., None, None], filters[rows[:, None], columns % width], 0)
