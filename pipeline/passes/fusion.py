"""Merges a layer with the one layer that reads its result, so that nothing is rounded between."""

import functools
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from tensortap.pipeline.ir.graph import Graph, Layer
from tensortap.pipeline.ir.sources import Source


class Pair(NamedTuple):
    """`link` is the only output that `first` writes, and nothing but `second` reads it."""

    first: Layer
    second: Layer
    link: str
    weights: Mapping[str, Source]

    @property
    def others(self) -> list[str]:
        """What else the second layer reads."""
        return [name for name in self.second.inputs if name != self.link]

    def merged(self, op: str | None = None) -> Layer:
        """The first layer's name and op, with the second's outputs."""
        first, second = self.first, self.second
        return replace(
            first,
            op=op or first.op,
            nodes=first.nodes + second.nodes,
            outputs=tuple(name for name in second.outputs if name in second.written),
            members=first.names + second.names,
        )


class Fused(NamedTuple):
    """A merged layer, and the weights that only it has."""

    layer: Layer
    weights: Mapping[str, Source] = {}


Fusion: TypeAlias = Callable[[Pair], Fused | None]


def chain(firsts: Collection[str], seconds: Collection[str], op: str | None = None) -> Fusion:
    """Fuses by the ops of the two layers, where the second reads no other computed tensor."""

    def fusion(pair: Pair) -> Fused | None:
        fits = pair.first.op in firsts and pair.second.op in seconds
        constant = all(name in pair.weights for name in pair.others)
        return Fused(pair.merged(op)) if fits and constant else None

    return fusion


def fusing(*fusions: Fusion) -> Callable[[Graph], Graph]:
    """A pass that walks the graph once. A fused layer may fuse again with its own reader."""
    return functools.partial(_fuse, fusions=fusions)


def _fuse(graph: Graph, fusions: Collection[Fusion]) -> Graph:
    readers = Counter(name for layer in graph.layers for name in layer.inputs)
    readers.update(graph.outputs)
    weights = dict(graph.weights)
    layers: dict[Layer, None] = {}  # an ordered set
    linkable: dict[str, Layer] = {}
    for layer in graph.layers:
        links = (name for name in layer.inputs if name in linkable)
        pairs = (Pair(linkable[name], layer, name, weights) for name in links)
        found = ((pair, fused) for pair in pairs for fusion in fusions if (fused := fusion(pair)))
        if match := next(found, None):
            pair, (layer, added) = match
            del layers[pair.first], readers[pair.link]
            weights |= added
        layers[layer] = None
        results = [name for name in layer.written if name in layer.outputs or readers[name]]
        if len(results) == 1 and readers[results[0]] == 1:
            linkable[results[0]] = layer
    return replace(graph, layers=tuple(layers), weights=weights).pruned()
