"""Folds a bias or a batch norm into the weights of the convolution before it.

The folded weights are recipes, so nothing is read here. They are computed in float32 from the
model's own weights, and rounded afterwards, as on a device.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tensortap.ops.blocks import Block
from tensortap.ops.tensors import Array, TensorType, compute_dtype
from tensortap.pipeline.graph import Node
from tensortap.pipeline.passes.fusion import Fused, Pair
from tensortap.pipeline.sources import MemorySource, Recipe, Source, read_whole


def fold_batch_norm(pair: Pair) -> Fused | None:
    conv, (norm, *rest) = _convolution(pair), pair.second.nodes
    if conv is None or rest or norm.op != "BatchNormalization" or len(norm.outputs) > 1:
        return None
    filters, bias = _parameters(conv, pair.weights)
    terms = [pair.weights[name] for name in norm.inputs[1:] if name in pair.weights]
    per_channel = [term.type.shape for term in terms] == [bias.type.shape] * 4
    if not per_channel or norm.attributes.get("training_mode"):
        return None
    scale, offset, mean, variance = terms
    gain = Recipe(_gain, (scale, variance, norm.attributes.get("epsilon", 1e-5)), _wide(bias))
    scaling = _scaled_rows if conv.op == "Conv" else _scaled_columns
    return _with_parameters(
        pair,
        Recipe(scaling, (filters, gain), filters.type),
        Recipe(_normalised, (bias, mean, gain, offset), bias.type),
    )


def fold_bias(pair: Pair) -> Fused | None:
    """For the addition of a weight with one value for each output channel."""
    conv, (add, *rest) = _convolution(pair), pair.second.nodes
    if conv is None or rest or add.op != "Add" or len(pair.others) != 1:
        return None
    filters, bias = _parameters(conv, pair.weights)
    addend, column = pair.weights.get(pair.others[0]), (1,) * (filters.type.ndim - 2)
    shapes = ((bias.type.size, *column), (1, bias.type.size, *column))
    if addend is None or addend.type.shape not in shapes:
        return None
    return _with_parameters(pair, filters, Recipe(_sum, (bias, addend), bias.type))


def _convolution(pair: Pair) -> Node | None:
    """The node that writes the link, if it is a convolution with well-formed, constant weights."""
    node = pair.first.nodes[-1]
    if node.op not in ("Conv", "ConvTranspose") or node.outputs != (pair.link,):
        return None
    given = [name for name in node.inputs[1:] if name]
    if not given or not all(name in pair.weights for name in given):
        return None
    filters, *bias = (pair.weights[name].type for name in given)
    fits = filters.ndim > 2 and all(b.shape == (_channels(node, filters),) for b in bias)
    return node if fits else None


def _channels(conv: Node, filters: TensorType) -> int:
    if conv.op == "Conv":
        return filters.shape[0]
    return filters.shape[1] * int(conv.attributes.get("group", 1))


def _parameters(conv: Node, weights: Mapping[str, Source]) -> tuple[Source, Source]:
    filters, *bias = (weights[name] for name in conv.inputs[1:] if name)
    zeros = np.zeros(_channels(conv, filters.type), filters.type.dtype)
    return filters, bias[0] if bias else MemorySource(zeros)


def _with_parameters(pair: Pair, filters: Source, bias: Source) -> Fused:
    *before, conv = pair.first.nodes
    outputs = pair.second.nodes[-1].outputs
    weights = {f"{outputs[0]}/folded_filters": filters, f"{outputs[0]}/folded_bias": bias}
    folded = replace(conv, inputs=(conv.inputs[0], *weights), outputs=outputs)
    return Fused(replace(pair.merged(), nodes=(*before, folded)), weights)


def _wide(source: Source) -> TensorType:
    return TensorType(source.type.shape, compute_dtype(source.type.dtype))


def _values(source: Source, block: Block) -> Array:
    return np.asarray(source.read(block), compute_dtype(source.type.dtype))


def _gain(block: Block, scale: Source, variance: Source, epsilon: float) -> Array:
    return np.asarray(_values(scale, block) / np.sqrt(_values(variance, block) + epsilon))


def _normalised(block: Block, *terms: Source) -> Array:
    bias, mean, gain, offset = (_values(term, block) for term in terms)
    return np.asarray((bias - mean) * gain + offset)


def _sum(block: Block, bias: Source, addend: Source) -> Array:
    return np.asarray(_values(bias, block) + read_whole(addend).ravel()[block.index])


def _scaled_rows(block: Block, filters: Source, gain: Source) -> Array:
    gains = gain.read(Block(block.spans[:1], gain.type.shape))
    return np.asarray(_values(filters, block) * gains.reshape(-1, *(1,) * (filters.type.ndim - 1)))


def _scaled_columns(block: Block, filters: Source, gain: Source) -> Array:
    """Transposed filters have a row for each input, and a column for each output of its group."""
    rows, columns, *window = filters.type.shape
    groups = read_whole(gain).reshape(-1, columns, *(1,) * len(window))
    gains = np.repeat(groups, rows // len(groups), axis=0)
    return np.asarray(_values(filters, block) * gains[block.index[:2]])
