"""Inserts the layers that move, cast or repack a tensor on its way to a reader."""

from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from typing import TypeAlias

from tensortap.ops.layouts.convert import DOMAIN
from tensortap.pipeline.ir.graph import Conversion, Graph, Layer, Node

# The layers through which a tensor reaches a layer, or leaves the model where that is None.
Route: TypeAlias = Callable[[str, Layer | None], Sequence[Layer]]


def conversion_layer(op: str, source: str, output: str, formats: Conversion | None = None) -> Layer:
    """A layer named after its output. Without `formats` it only copies, as a move or cast does."""
    node = Node("Convert", (source,), (output,), 1, formats._asdict() if formats else {}, DOMAIN)
    return Layer(output, op, (node,), (output,), conversion=formats)


def insert_conversions(graph: Graph, route: Route) -> Graph:
    """Put each route before its first reader; routes share the layers that have the same output.

    Weights take no route. The model's outputs keep their names, and their routes come last.
    """
    layers: list[Layer] = []
    lods = dict(graph.lods)
    # The layer that decides whether a tensor is rounded: the one that made its values, if any.
    makers = {name: layer.name for layer in graph.layers if layer.rounds for name in layer.outputs}
    inserted = set[str]()

    def routed(tensor: str, reader: Layer | None) -> str:
        steps = () if tensor in graph.weights else route(tensor, reader)
        follows = makers.get(tensor, reader.name if reader else None)
        for step in steps:
            if step.outputs[0] not in inserted:
                inserted.add(step.outputs[0])
                layers.append(replace(step, follows=follows))
                if tensor in lods:
                    lods[step.outputs[0]] = lods[tensor]
        return steps[-1].outputs[0] if steps else tensor

    for layer in graph.layers:
        layers.append(layer.renamed({name: routed(name, layer) for name in layer.inputs}))
    for name in graph.outputs:
        routed(name, None)
    return replace(graph, layers=tuple(layers), lods=lods)


def with_followed_layers(graph: Graph, conversions: Container[str]) -> Graph:
    """Makes the conversions that a model came with follow the layers that inserted ones would."""
    makers, readers = dict[str, str](), dict[str, str]()
    for layer in graph.layers:
        if layer.name not in conversions:
            makers |= dict.fromkeys(layer.outputs if layer.rounds else (), layer.name)
        elif maker := makers.get(layer.inputs[0]):
            makers[layer.name] = maker
    for layer in reversed(graph.layers):
        if reader := readers.get(layer.name) if layer.name in conversions else layer.name:
            readers |= dict.fromkeys(layer.inputs, reader)
    followed = readers | makers
    layers = (
        replace(layer, follows=followed.get(layer.name)) if layer.name in conversions else layer
        for layer in graph.layers
    )
    return replace(graph, layers=tuple(layers))
