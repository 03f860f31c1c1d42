"""Finds the values that feed only shapes, indices or scales, which are never rounded."""

from collections.abc import Mapping

from tensortap.ops.tensors import is_float
from tensortap.pipeline.attribute_values import AttributeValue
from tensortap.pipeline.binding import Binding
from tensortap.pipeline.graph import Graph, Node
from tensortap.pipeline.passes.shapes import Facts


def exact_tensors(graph: Graph, bindings: Mapping[Node, Binding], facts: Facts) -> frozenset[str]:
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
