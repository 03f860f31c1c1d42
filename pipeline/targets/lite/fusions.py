"""Paddle-Lite's fusions, in the order of its passes, and the order of ops that they leave."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from tensortap.ops.tensors import is_float
from tensortap.pipeline.ir.graph import Graph, Layer
from tensortap.pipeline.passes.folding import (
    fold_batch_norm,
    fold_bias,
    fold_pointwise,
    fold_weight_views,
)
from tensortap.pipeline.passes.identities import absorb_identity, bypass_identities
from tensortap.pipeline.passes.ordering import depth_first
from tensortap.pipeline.passes.patterns import (
    Match,
    Op,
    Replacement,
    Rule,
    Tensor,
    Weight,
    fuse,
    rewriting,
    rule,
)

_CONVOLUTIONS = ("conv2d", "depthwise_conv2d", "conv2d_transpose")
_PRODUCTS = ("mul", "matmul", "matmul_v2")
_RELUS = ("relu", "relu6", "leaky_relu")
_GPU_ACTIVATIONS = ("hard_swish", "hard_sigmoid", "prelu", "sigmoid", "tanh", "swish", "abs")
_VECTOR = Weight(where=lambda kind: kind.ndim == 1)


class _Pass(NamedTuple):
    """Some passes change an op, and others put a new one in its place, which sorts as younger."""

    rewrite: Callable[[Graph], Graph]
    renews: bool = False


def _in_place(*rules: Rule) -> _Pass:
    return _Pass(rewriting(*rules))


def _renewing(*rules: Rule) -> _Pass:
    return _Pass(rewriting(*rules), renews=True)


def _fold_constants(graph: Graph) -> Graph:
    """Lite leaves the constants from which a shape is put together."""
    integers = {name for name, source in graph.weights.items() if not is_float(source.type.dtype)}
    fills = (layer for layer in graph.layers if layer.op == "fill_constant")
    return fold_weight_views(graph, {fill for fill in fills if integers.issuperset(fill.inputs)})


def _chain(first: Op, seconds: str | tuple[str, ...], op: str | None = None) -> Rule:
    """Fuses two layers, where the second reads no other computed tensor."""
    return fuse(Op(seconds, (first,), rest=Weight(), any_order=True), op)


@rule(Op("elementwise_add", (Op(_PRODUCTS, name="product"), _VECTOR), rest=None, any_order=True))
def _dense(match: Match, product: Layer) -> Replacement | None:
    """A product with a matrix of weights, plus a vector of them."""
    factors = (match.weights.get(node.inputs[1]) for node in product.nodes if node.op == "MatMul")
    ranks = [source and source.type.ndim for source in factors]
    return Replacement([match.merged("fc")]) if ranks == [2] else None


@rule(Op("fc", (Op("flatten_contiguous_range"),), any_order=True, name="fc"))
def _flattened_dense(match: Match, fc: Layer) -> Replacement:
    return Replacement([replace(match.merged("fc"), name=fc.name)])


def _has_bias(layer: Layer) -> bool:
    return any(node.op == "Conv" and any(node.inputs[2:]) for node in layer.nodes)


def _activated_arithmetic(*activations: str) -> _Pass:
    ops = ("elementwise_add", "elementwise_sub", "elementwise_mul")
    return _renewing(*(_chain(Op(op), activations, f"fusion_{op}_activation") for op in ops))


def _is_sum(layer: Layer) -> bool:
    return [node.op for node in layer.nodes] in (["Add"], ["Add", "Relu"])


@rule(Op(inputs=(Tensor("other"), Op(("conv2d", "depthwise_conv2d"), name="conv")), where=_is_sum))
def _residual(match: Match, other: str, conv: Layer) -> Replacement | None:
    """A 1x1 convolution whose result is the second term of a sum, which a relu may follow."""
    filters = (match.weights.get(node.inputs[1]) for node in conv.nodes if node.op == "Conv")
    pointwise = all(source and set(source.type.shape[2:]) == {1} for source in filters)
    return Replacement([match.merged()]) if pointwise and other not in conv.inputs else None


_FOLDS = (_in_place(fold_bias, fold_batch_norm), _in_place(fold_pointwise))
_DENSE_AND_SCALES = (
    _renewing(_dense, _chain(Op("fc"), ("relu", "relu6"))),
    _in_place(absorb_identity("scale")),
    # Of a run of three scales, the last is left.
    _renewing(_chain(Op("scale", where=lambda layer: not layer.members), "scale")),
    _renewing(_chain(Op("scale"), _RELUS)),
    _renewing(_flattened_dense),
)
_ARM = (
    _Pass(_fold_constants),
    *_FOLDS,
    _renewing(
        _chain(Op(_CONVOLUTIONS), _RELUS), _chain(Op(("conv2d", "conv2d_transpose")), "hard_swish")
    ),
    *_DENSE_AND_SCALES,
    _activated_arithmetic("relu"),
    _in_place(_chain(Op(_CONVOLUTIONS, where=_has_bias), "scale"), absorb_identity("dropout")),
)
_OPENCL = (
    _Pass(_fold_constants),
    _Pass(partial(bypass_identities, ops={"scale"})),
    *_FOLDS,
    _renewing(_chain(Op(_CONVOLUTIONS), _RELUS + _GPU_ACTIVATIONS)),
    *_DENSE_AND_SCALES,
    _renewing(
        _chain(Op(("scale", "elementwise_mul")), "scale"), _chain(Op("instance_norm"), "relu")
    ),
    _activated_arithmetic("relu", "relu6", "gelu"),
    _renewing(_residual),
    _in_place(absorb_identity("dropout")),
)


def _optimise(graph: Graph, passes: Sequence[_Pass]) -> Graph:
    """Lite sorts depth first, from the oldest op. Its `fetch` ops are older than any new one."""
    clock = itertools.count()
    births = {layer.name: next(clock) for layer in graph.layers}
    fetched_at = next(clock)
    for rewrite, renews in passes:
        earlier, graph = set(graph.layers), rewrite(graph)
        if renews:
            births |= {layer.name: next(clock) for layer in graph.layers if layer not in earlier}
    return depth_first(graph, births, fetched_at)


fuse_for_arm = partial(_optimise, passes=_ARM)
fuse_for_opencl = partial(_optimise, passes=_OPENCL)
