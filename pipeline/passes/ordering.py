"""Sorts layers as Paddle-Lite does."""

from collections.abc import Mapping
from dataclasses import replace

from tensortap.pipeline.ir.flow import scopes
from tensortap.pipeline.ir.graph import Graph, Layer


def depth_first(graph: Graph, ranks: Mapping[str, int], outputs_rank: int) -> Graph:
    """Take the layers by rank, each after whatever it still needs, again by rank.

    The model's outputs, in their order, ask for their layers at `outputs_rank`. A graph with
    control flow keeps its order, in which each body's layers stand together.
    """
    if scopes(graph):
        return graph
    makers = {name: layer for layer in graph.layers for name in layer.written}
    ranked = sorted(graph.layers, key=lambda layer: ranks[layer.name])
    early = [layer for layer in ranked if ranks[layer.name] < outputs_rank]
    fetched = [makers[name] for name in graph.outputs if name in makers]
    stack = [*early, *fetched, *ranked[len(early) :]][::-1]
    order: dict[Layer, None] = {}  # an ordered set
    while stack:
        needed = {makers[name] for name in stack[-1].inputs if name in makers}
        if missing := [layer for layer in needed if layer not in order]:
            stack += sorted(missing, key=lambda layer: -ranks[layer.name])
        else:
            order.setdefault(stack.pop())
    return replace(graph, layers=tuple(order))
