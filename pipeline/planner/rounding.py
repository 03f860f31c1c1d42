"""Where values are rounded, whatever the formats. Runs and written models both follow this."""

from collections.abc import Mapping

from tensortap.ops.tensors import is_float
from tensortap.pipeline.dispatch.binding import Binding
from tensortap.pipeline.ir.facts import Facts
from tensortap.pipeline.ir.graph import Graph, Layer, Node
from tensortap.pipeline.ir.sources import AttributeValue


class RoundingSites:
    """`exact` tensors feed only shapes, indices or scales, and are never rounded.

    `writers` has each rounded output's layer, which for a conversion is the one that it follows.
    """

    def __init__(self, graph: Graph, bindings: Mapping[Node, Binding], facts: Facts) -> None:
        self._bindings, self._static = bindings, facts.static
        self._owners = {name: layer for layer in graph.layers for name in layer.written}
        self.exact = _exact_tensors(graph, bindings, facts)
        self.writers = {
            name: layer.follows or layer.name
            for layer in graph.layers
            for name in layer.outputs
            if layer.rounds and name not in self.exact
        }

    def is_exact(self, node: Node, position: int, name: str) -> bool:
        """Of a node's argument."""
        feeds_exact = all(n in self.exact and n in self._static for n in node.outputs if n)
        return feeds_exact or name in self.exact or position in self._bindings[node].settings

    def is_own(self, layer: Layer, name: str) -> bool:
        return self._owners.get(name) is layer

    def rounds(self, layer: Layer, node: Node, position: int, name: str) -> bool:
        """Whether the layer rounds this argument of its node."""
        spared = layer.follows or self.is_own(layer, name) or self.is_exact(node, position, name)
        return layer.rounds and not spared


def _exact_tensors(graph: Graph, bindings: Mapping[Node, Binding], facts: Facts) -> frozenset[str]:
    """Exactness spreads backwards only through nodes that do not depend on the inputs' values.

    Scores on their way to an ArgMax also end as indices, but a device does round those.
    """
    as_setting, as_data = set[str](), set(graph.outputs)

    def is_exact(name: str) -> bool:
        if not is_float(facts.dtypes[name]):
            return name in facts.static
        if isinstance(graph.weights.get(name), AttributeValue):
            return True
        return name in as_setting and name not in as_data

    for _, node in reversed(list(graph.nodes())):
        binding = bindings[node]
        exact_node = all(n in facts.static and is_exact(n) for n in node.outputs if n)
        for position, name in binding.tensors():
            (as_setting if exact_node or position in binding.settings else as_data).add(name)
    return frozenset(filter(is_exact, facts.dtypes))
