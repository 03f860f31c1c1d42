"""Clamps the huge constant with which a mask hides scores from a softmax."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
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
_MIN_LEVEL = 256.0  # half of it, as an exponent, still leaves nothing in float32
_JOINS = frozenset({"Add", "Max", "Min", "Sub", "Where"})
_CARRIERS = VIEWS | _JOINS | {"Concat", "Mul", "Neg", "Trilu"}


def mask_constants(
    graph: Graph, magnitudes: Mapping[str, Magnitude], form: FloatFormat
) -> list[str]:
    """The weights that are at or past the end of the range, and that reach only softmaxes.

    Clamping one is exact if it `hides_scores` and no whole row is masked, which only a run shows.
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


def hides_scores(graph: Graph, masks: Collection[str], magnitudes: Mapping[str, Magnitude]) -> bool:
    """Whether the clamped constants would outweigh the scores, wherever an input switched them on.

    The samples may mask nothing, so agreement on them does not show that. On its way a mask may be
    multiplied only by a switch or a stored factor: anything else makes it a gain.
    """
    levels, joined = dict.fromkeys(masks, MASK_LIMIT), set[str]()
    for _, node in graph.nodes():
        if not (carried := [name for name in node.inputs if name in levels]):
            continue
        level = min(levels[name] for name in carried)
        others = {n: magnitudes[n] for n in node.inputs if n in magnitudes and n not in levels}
        if node.op == "Softmax" and (level < _MIN_LEVEL or joined.isdisjoint(carried)):
            return False
        if node.op == "Mul":
            factors = [(name, seen) for name, seen in others.items() if not _is_switch(seen)]
            if any(name not in graph.weights for name, _ in factors):
                return False
            level *= math.prod(seen.least for _, seen in factors)
        elif any(seen.peak > level / 4 for seen in others.values()):
            return False
        if node.op in _CARRIERS:
            levels[node.outputs[0]] = level
            if node.op in _JOINS or joined.intersection(carried):
                joined.add(node.outputs[0])
    return True


def _is_switch(seen: Magnitude) -> bool:
    """Zeros and ones."""
    return seen.peak in (0, 1) and seen.squares.is_integer()


def clamp_masks(graph: Graph, names: list[str]) -> Graph:
    clamped = {n: Recipe(_clamped, (graph.weights[n],), graph.weights[n].type) for n in names}
    return replace(graph, weights={**graph.weights, **clamped})


def _clamped(block: Block, source: Source) -> Array:
    return np.asarray(np.clip(source.read(block), -MASK_LIMIT, MASK_LIMIT))
