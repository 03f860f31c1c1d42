"""Paddle-Lite's fusions, in the order of its passes, and the order of ops that they leave."""

import itertools
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from tensortap.ops.tensors import is_float
from tensortap.pipeline.ir.graph import Graph
from tensortap.pipeline.passes.folding import (
    fold_batch_norm,
    fold_bias,
    fold_pointwise,
    fold_weight_views,
)
from tensortap.pipeline.passes.fusion import Fused, Fusion, Pair, chain, fusing
from tensortap.pipeline.passes.identities import absorb_identity, bypass_identities
from tensortap.pipeline.passes.ordering import depth_first

_CONVOLUTIONS = ("conv2d", "depthwise_conv2d", "conv2d_transpose")
_PRODUCTS = ("mul", "matmul", "matmul_v2")
_RELUS = ("relu", "relu6", "leaky_relu")
_GPU_ACTIVATIONS = ("hard_swish", "hard_sigmoid", "prelu", "sigmoid", "tanh", "swish", "abs")


class _Pass(NamedTuple):
    """Some passes change an op, and others put a new one in its place, which sorts as younger."""

    rewrite: Callable[[Graph], Graph]
    renews: bool = False


def _in_place(*fusions: Fusion) -> _Pass:
    return _Pass(fusing(*fusions))


def _renewing(*fusions: Fusion) -> _Pass:
    return _Pass(fusing(*fusions), renews=True)


def _fold_constants(graph: Graph) -> Graph:
    """Lite leaves the constants from which a shape is put together."""
    integers = {name for name, source in graph.weights.items() if not is_float(source.type.dtype)}
    fills = (layer for layer in graph.layers if layer.op == "fill_constant")
    return fold_weight_views(graph, {fill for fill in fills if integers.issuperset(fill.inputs)})


def _dense(pair: Pair) -> Fused | None:
    """A product with a matrix of weights, plus a vector of them."""
    if pair.first.op not in _PRODUCTS or pair.second.op != "elementwise_add":
        return None
    products = (node for node in pair.first.nodes if node.op == "MatMul")
    operands = [*(node.inputs[1] for node in products), *pair.others]
    ranks = [pair.weights[name].type.ndim if name in pair.weights else None for name in operands]
    return Fused(pair.merged("fc")) if ranks == [2, 1] else None


def _flattened_dense(pair: Pair) -> Fused | None:
    if (pair.first.op, pair.second.op) != ("flatten_contiguous_range", "fc"):
        return None
    return Fused(replace(pair.merged("fc"), name=pair.second.name))


def _identity(op: str) -> Fusion:
    def fusion(pair: Pair) -> Fused | None:
        return absorb_identity(pair) if pair.second.op == op != pair.first.op else None

    return fusion


def _two_scales(pair: Pair) -> Fused | None:
    """Of a run of three, the last is left."""
    return None if pair.first.members else chain({"scale"}, {"scale"})(pair)


def _scaled_convolution(pair: Pair) -> Fused | None:
    has_bias = any(node.op == "Conv" and any(node.inputs[2:]) for node in pair.first.nodes)
    return chain(_CONVOLUTIONS, {"scale"})(pair) if has_bias else None


def _activated_arithmetic(activations: Collection[str]) -> _Pass:
    ops = ("elementwise_add", "elementwise_sub", "elementwise_mul")
    return _renewing(*(chain({op}, activations, f"fusion_{op}_activation") for op in ops))


def _residual(pair: Pair) -> Fused | None:
    """A 1x1 convolution whose result is the second term of a sum, which a relu may follow."""
    ops = [node.op for node in pair.second.nodes]
    if pair.first.op not in ("conv2d", "depthwise_conv2d") or ops not in (["Add"], ["Add", "Relu"]):
        return None
    filters = (pair.weights.get(node.inputs[1]) for node in pair.first.nodes if node.op == "Conv")
    pointwise = all(source and set(source.type.shape[2:]) == {1} for source in filters)
    other, *rest = pair.second.nodes[0].inputs
    fits = rest == [pair.link] and other not in (pair.link, *pair.first.inputs)
    return Fused(pair.merged()) if pointwise and fits else None


_FOLDS = (_in_place(fold_bias, fold_batch_norm), _in_place(fold_pointwise))
_DENSE_AND_SCALES = (
    _renewing(_dense, chain({"fc"}, {"relu", "relu6"})),
    _in_place(_identity("scale")),
    _renewing(_two_scales),
    _renewing(chain({"scale"}, _RELUS)),
    _renewing(_flattened_dense),
)
_ARM = (
    _Pass(_fold_constants),
    *_FOLDS,
    _renewing(chain(_CONVOLUTIONS, _RELUS), chain({"conv2d", "conv2d_transpose"}, {"hard_swish"})),
    *_DENSE_AND_SCALES,
    _activated_arithmetic({"relu"}),
    _in_place(_scaled_convolution, _identity("dropout")),
)
_OPENCL = (
    _Pass(_fold_constants),
    _Pass(bypass_identities({"scale"})),
    *_FOLDS,
    _renewing(chain(_CONVOLUTIONS, _RELUS + _GPU_ACTIVATIONS)),
    *_DENSE_AND_SCALES,
    _renewing(chain({"scale", "elementwise_mul"}, {"scale"}), chain({"instance_norm"}, {"relu"})),
    _activated_arithmetic({"relu", "relu6", "gelu"}),
    _renewing(_residual),
    _in_place(_identity("dropout")),
)


def fuse_for_arm(graph: Graph) -> Graph:
    return _optimise(graph, _ARM)


def fuse_for_opencl(graph: Graph) -> Graph:
    return _optimise(graph, _OPENCL)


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
