"""Clamps the huge constant with which a mask hides scores from a softmax."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tensortap.ops.blocks import Block
from tensortap.ops.formats.floats import FloatFormat
from tensortap.ops.tensors import Array
from tensortap.pipeline.ir.graph import Graph, Node
from tensortap.pipeline.ir.sources import Recipe, Source
from tensortap.pipeline.passes.rescaling.homogeneity import VIEWS
from tensortap.pipeline.passes.rescaling.magnitudes import Magnitude

# Its exponential is zero in any format, and fp16 holds the sum of several masks and the scores.
MASK_LIMIT = 8192.0
_CARRIERS = VIEWS | {"Add", "Concat", "Max", "Min", "Mul", "Neg", "Sub", "Trilu", "Where"}


def mask_constants(
    graph: Graph, magnitudes: Mapping[str, Magnitude], form: FloatFormat
) -> list[str]:
    """The weights that are at or past the end of the range, and that reach only softmaxes.

    Clamping one is exact unless a whole row is masked, which only a run can show.
    """
    readers = defaultdict[str, list[Node]](list)
    for _, node in graph.nodes():
        if node.op not in ("Shape", "Size"):
            for name in node.inputs:
                readers[name].append(node)
    only_to_softmax = set[str]()

    def ends_in_softmax(name: str) -> bool:
        nodes = readers[name]
        return name not in graph.outputs and bool(nodes) and all(map(leads_to_softmax, nodes))

    def leads_to_softmax(node: Node) -> bool:
        carries = node.op in _CARRIERS and node.outputs[0] in only_to_softmax
        return not node.domain and (carries or node.op == "Softmax")

    for _, node in reversed(list(graph.nodes())):
        only_to_softmax.update(filter(ends_in_softmax, node.outputs))
    huge = (name for name, seen in magnitudes.items() if seen.peak > form.largest / 2)
    return [name for name in huge if name in graph.weights and ends_in_softmax(name)]


def clamp_masks(graph: Graph, names: list[str]) -> Graph:
    clamped = {n: Recipe(_clamped, (graph.weights[n],), graph.weights[n].type) for n in names}
    return replace(graph, weights={**graph.weights, **clamped})


def _clamped(block: Block, source: Source) -> Array:
    return np.asarray(np.clip(source.read(block), -MASK_LIMIT, MASK_LIMIT))
