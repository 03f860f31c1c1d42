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
from tensortap.pipeline.passes.patterns import Match, Op, Replacement, Weight, one_node, rule

_VIEWS = frozenset({"Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"})
CONVOLUTION = Op(where=lambda layer: layer.nodes[-1].op in ("Conv", "ConvTranspose"))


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


@rule(Op(inputs=(CONVOLUTION,), where=one_node("BatchNormalization")))
def fold_batch_norm(match: Match) -> Replacement | None:
    conv, norm = (layer.nodes[-1] for layer in match.layers)
    if not _is_foldable(conv, match.weights) or len(norm.outputs) > 1:
        return None
    filters, bias = _parameters(conv, match.weights)
    terms = [match.weights[name] for name in norm.inputs[1:] if name in match.weights]
    per_channel = [term.type.shape for term in terms] == [bias.type.shape] * 4
    if not per_channel or norm.attributes.get("training_mode"):
        return None
    scale, offset, mean, variance = terms
    gain = Recipe(_gain, (scale, variance, norm.attributes.get("epsilon", 1e-5)), _wide(bias))
    scaling = _scaled_rows if conv.op == "Conv" else _scaled_columns
    return _with_parameters(
        match,
        Recipe(scaling, (filters, gain), filters.type),
        Recipe(_normalised, (bias, mean, gain, offset), bias.type),
    )


@rule(Op(inputs=(CONVOLUTION, Weight("addend")), any_order=True, where=one_node("Add")))
def fold_bias(match: Match, addend: Source) -> Replacement | None:
    """For the addition of a weight with one value for each output channel."""
    conv = match.layers[0].nodes[-1]
    if not _is_foldable(conv, match.weights):
        return None
    filters, bias = _parameters(conv, match.weights)
    column = (bias.type.size, *(1,) * (filters.type.ndim - 2))
    if addend.type.shape not in (column, (1, *column)):
        return None
    return _with_parameters(match, filters, Recipe(_sum, (bias, addend), bias.type))


@rule(Op(inputs=(CONVOLUTION, Weight("addend")), any_order=True, where=one_node("Add")))
def fold_scalar_bias(match: Match, addend: Source) -> Replacement | None:
    conv = match.layers[0].nodes[-1]
    if not _is_foldable(conv, match.weights):
        return None
    filters, bias = _parameters(conv, match.weights)
    if addend.type.size != 1 or addend.type.ndim > filters.type.ndim:
        return None
    return _with_parameters(match, filters, Recipe(_sum, (bias, addend), bias.type))


@rule(Op(inputs=(Weight("weight", lambda kind: kind.ndim == 2),), where=one_node("Transpose")))
def fold_transposed_matrix(match: Match, weight: Source) -> Replacement | None:
    """As for tied embeddings. What is left is a view of a weight."""
    layer, (node,) = match.layers[0], match.layers[0].nodes
    if tuple(node.attributes.get("perm", (1, 0))) != (1, 0):
        return None
    name, kind = f"{node.outputs[0]}/folded", replace(weight.type, shape=weight.type.shape[::-1])
    view = replace(layer, nodes=(Node("Identity", (name,), node.outputs, node.opset),))
    return Replacement([view], {name: Recipe(_transposed, (weight,), kind)})


@rule(Op(inputs=(CONVOLUTION,), where=one_node("Conv")))
def fold_pointwise(match: Match) -> Replacement | None:
    """Two dense convolutions, the second 1x1, where Paddle-Lite reckons that one is less work."""
    first, second = (layer.nodes[-1] for layer in match.layers)
    if not (_is_foldable(first, match.weights) and _is_foldable(second, match.weights)):
        return None
    filters, bias = _parameters(first, match.weights)
    mixing, offset = _parameters(second, match.weights)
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
        match,
        Recipe(_mixed, (mixing, filters), mixed),
        Recipe(_sum, (mixed_bias, offset), offset.type),
    )


def _is_foldable(conv: Node, weights: Mapping[str, Source]) -> bool:
    """Whether it is ONNX's own convolution, with well-formed, constant weights."""
    given = [name for name in conv.inputs[1:] if name]
    if conv.domain or not given or not all(name in weights for name in given):
        return False
    filters, *bias = (weights[name].type for name in given)
    return filters.ndim > 2 and all(b.shape == (_channels(conv, filters),) for b in bias)


def _channels(conv: Node, filters: TensorType) -> int:
    if conv.op == "Conv":
        return filters.shape[0]
    return filters.shape[1] * int(conv.attributes.get("group", 1))


def _parameters(conv: Node, weights: Mapping[str, Source]) -> tuple[Source, Source]:
    filters, *bias = (weights[name] for name in conv.inputs[1:] if name)
    zeros = np.zeros(_channels(conv, filters.type), filters.type.dtype)
    return filters, bias[0] if bias else MemorySource(zeros)


def _with_parameters(match: Match, filters: Source, bias: Source) -> Replacement:
    *before, conv = match.layers[0].nodes
    outputs = match.layers[-1].nodes[-1].outputs
    weights = {f"{outputs[0]}/folded_filters": filters, f"{outputs[0]}/folded_bias": bias}
    folded = replace(conv, inputs=(conv.inputs[0], *weights), outputs=outputs)
    return Replacement([replace(match.merged(), nodes=(*before, folded))], weights)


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
    addends = np.broadcast_to(read_whole(addend).ravel(), block.extent)
    return np.asarray(_values(bias, block) + addends[block.index])


def _transposed(block: Block, source: Source) -> Array:
    return source.read(Block(block.spans[::-1], block.extent[::-1])).T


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
