"""Makes each node a layer, as it is in a model that is written as ONNX."""

from dataclasses import replace

from tensortap.pipeline.ir.graph import Graph, Layer
from tensortap.pipeline.ir.sources import AttributeValue, MemorySource


def split_layers(graph: Graph) -> Graph:
    """A layer's own tensors, and its attributes' values, are then rounded like any others.

    Each is named after its output, and has the layer that it came from as its one member.
    """
    has_attributes = any(isinstance(source, AttributeValue) for source in graph.weights.values())
    if not has_attributes and all(len(layer.nodes) == 1 for layer in graph.layers):
        return graph
    layers = []
    for layer, node in graph.nodes():
        outputs = tuple(filter(None, node.outputs))
        name = layer.name if len(layer.nodes) == 1 else outputs[0]
        op = layer.op if len(layer.nodes) == 1 else node.op
        layers.append(Layer(name, op, (node,), outputs, members=(layer.name,)))
    weights = {
        name: MemorySource(source.array) if isinstance(source, AttributeValue) else source
        for name, source in graph.weights.items()
    }
    return replace(graph, layers=tuple(layers), weights=weights, deployment=None)
