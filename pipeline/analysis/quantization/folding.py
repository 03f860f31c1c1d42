"""Brings a model to the form in which it is quantized. Each layer is one node."""

from dataclasses import replace

import numpy as np

from tensortap.ops.tensors import FLOAT32
from tensortap.pipeline.analysis.quantization.products import find_products, output_count
from tensortap.pipeline.ir.facts import Facts
from tensortap.pipeline.ir.graph import Graph, Names
from tensortap.pipeline.ir.sources import MemorySource
from tensortap.pipeline.passes import folding
from tensortap.pipeline.passes.patterns import rewriting
from tensortap.pipeline.passes.rescaling.channels import fold_factors

_INTO_CONVOLUTIONS = rewriting(folding.fold_batch_norm, folding.fold_bias, folding.fold_scalar_bias)


def prepared(graph: Graph, facts: Facts) -> Graph:
    """Each product reads its weights as they are stored, and has a bias if its operator can."""
    graph = folding.fold_weight_views(rewriting(folding.fold_transposed_matrix)(graph))
    names, weights, changed = Names(graph), dict(graph.weights), {}
    for product in find_products(graph, facts):
        if product.weight and product.node.op != "MatMul" and not any(product.node.inputs[2:]):
            count = output_count(product.node, weights[product.weight].type.shape)
            bias = names.fresh(f"{product.weight}_bias")
            weights[bias] = MemorySource(np.zeros(count, FLOAT32))
            node = replace(product.node, inputs=(*product.operands, bias))
            changed[product.layer] = replace(product.layer, nodes=(node,))
    return replace(graph, layers=tuple(changed.get(x, x) for x in graph.layers), weights=weights)


def folded(graph: Graph, facts: Facts) -> Graph:
    """Without the norms, biases and constant factors that the weights before them can take."""
    return _INTO_CONVOLUTIONS(fold_factors(_INTO_CONVOLUTIONS(graph), facts))
