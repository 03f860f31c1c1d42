"""Folds what follows a convolution into its weights, and views of weights into weights.

The folded weights are recipes, so nothing is read here. They are computed in float32 from the
model's own weights, and rounded afterwards, as on a device.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from tensortap.ops.blocks import Block
from tensortap.ops.tensors import Array, TensorType, compute_dtype
from tensortap.pipeline.dispatch.binding import bind_graph
from tensortap.pipeline.errors import KERNEL_ERRORS
from tensortap.pipeline.ir.graph import Graph, Layer, Node
from tensortap.pipeline.ir.sources import MemorySource, Recipe, Source, read_whole
from tensortap.pipeline.passes.fusion import Fused, Pair

_VIEWS = frozenset({"Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"})


def fold_weight_views(graph: Graph, spared: Collection[Layer] = ()) -> Graph:
    """A layer that only reshapes a weight becomes one. Exporters write a bias in this way."""
    constant, views, kept = set(graph.weights), [], []
    for layer in graph.layers:
        only_views = all(node.op in _VIEWS and not node.domain for node in layer.nodes)
        removable = layer not in spared and layer.written.isdisjoint(graph.outputs)
        if only_views and removable and constant.issuperset(layer.inputs):
            views.append(layer)
            constant |= layer.written
        else:
            kept.append(layer)
    weights = dict(graph.weights)
    for node, binding in bind_graph(Graph((), (), tuple(views), weights)).items():
        source = weights[node.inputs[0]]
        settings = (
            read_whole(weights[x]) if isinstance(x, str) else x for x in binding.arguments[1:]
        )
        try:
            shape = binding.function(np.broadcast_to(False, source.type.shape), *settings).shape
        except KERNEL_ERRORS:
            return graph  # a faulty view, which is reported when it runs
        kind = TensorType(shape, source.type.dtype)
        weights[node.outputs[0]] = (
            source if kind == source.type else Recipe(_reshaped, (source,), kind)
        )
    return replace(graph, layers=tuple(kept), weights=weights).pruned()


def fold_batch_norm(pair: Pair) -> Fused | None:
    conv, (norm, *rest) = _convolution(pair.first, pair.weights), pair.second.nodes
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
    conv, (add, *rest) = _convolution(pair.first, pair.weights), pair.second.nodes
    if conv is None or rest or add.op != "Add" or len(pair.others) != 1:
        return None
    filters, bias = _parameters(conv, pair.weights)
    addend, column = pair.weights.get(pair.others[0]), (1,) * (filters.type.ndim - 2)
    shapes = ((bias.type.size, *column), (1, bias.type.size, *column))
    if addend is None or addend.type.shape not in shapes:
        return None
    return _with_parameters(pair, filters, Recipe(_sum, (bias, addend), bias.type))


def fold_pointwise(pair: Pair) -> Fused | None:
    """Two dense convolutions, the second 1x1, where Paddle-Lite reckons that one is less work."""
    first, second = _convolution(pair.first, pair.weights), _convolution(pair.second, pair.weights)
    if first is None or second is None or len(pair.second.nodes) > 1:
        return None
    filters, bias = _parameters(first, pair.weights)
    mixing, offset = _parameters(second, pair.weights)
    (middle, inputs, *window), outputs = filters.type.shape, offset.type.size
    dense = all(c.op == "Conv" and c.attributes.get("group", 1) == 1 for c in (first, second))
    pointwise = (
        mixing.type.shape == (outputs, middle, *[1] * len(window))
        and set(second.attributes.get("strides", ())) <= {1}
        and not any(second.attributes.get("pads", ()))
    )
    if not (dense and pointwise and 0 < inputs * (outputs - middle) <= middle * outputs):
        return None
    mixed = replace(filters.type, shape=(outputs, inputs, *window))
    mixed_bias = Recipe(_mixed, (mixing, bias), offset.type)
    return _with_parameters(
        pair,
        Recipe(_mixed, (mixing, filters), mixed),
        Recipe(_sum, (mixed_bias, offset), offset.type),
    )


def _convolution(layer: Layer, weights: Mapping[str, Source]) -> Node | None:
    """The layer's last node, if it is a convolution with well-formed, constant weights."""
    node = layer.nodes[-1]
    if node.op not in ("Conv", "ConvTranspose") or node.domain:
        return None
    given = [name for name in node.inputs[1:] if name]
    if not given or not all(name in weights for name in given):
        return None
    filters, *bias = (weights[name].type for name in given)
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


def _reshaped(block: Block, source: Source) -> Array:
    return np.asarray(read_whole(source).reshape(block.extent)[block.index])


def _mixed(block: Block, mixing: Source, rows: Source) -> Array:
    factors = _values(mixing, Block.whole(mixing.type.shape).along(0, block.spans[0]))
    values = _values(rows, Block.whole(rows.type.shape))
    product = np.tensordot(factors.reshape(factors.shape[:2]), values, 1)
    return np.asarray(product[(slice(None), *block.index[1:])])


def _scaled_rows(block: Block, filters: Source, gain: Source) -> Array:
    gains = gain.read(Block(block.spans[:1], gain.type.shape))
    return np.asarray(_values(filters, block) * gains.reshape(-1, *(1,) * (filters.type.ndim - 1)))


def _scaled_columns(block: Block, filters: Source, gain: Source) -> Array:
    """Transposed filters have a row for each input, and a column for each output of its group."""
    rows, columns, *window = filters.type.shape
    groups = read_whole(gain).reshape(-1, columns, *(1,) * len(window))
    gains = np.repeat(groups, rows // len(groups), axis=0)
    return np.asarray(_values(filters, block) * gains[block.index[:2]])
