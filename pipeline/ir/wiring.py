"""Who writes and who reads each tensor of a graph."""

from collections import defaultdict

from tensortap.pipeline.ir.flow import scopes
from tensortap.pipeline.ir.graph import Graph, Layer


class Wiring:
    """`layers` and `writers` are those outside control flow."""

    def __init__(self, graph: Graph) -> None:
        inside = scopes(graph)
        self.layers = [layer for layer in graph.layers if layer not in inside]
        self.writers = {name: layer for layer in self.layers for name in layer.outputs}
        self.readers, self._outputs = defaultdict[str, list[Layer]](list), set(graph.outputs)
        for layer in graph.layers:
            for name in layer.inputs:
                self.readers[name].append(layer)

    def sole_reader(self, tensor: str) -> Layer | None:
        readers = self.readers[tensor]
        return readers[0] if len(readers) == 1 and tensor not in self._outputs else None
