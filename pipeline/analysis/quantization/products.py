"""The convolutions and matrix products of a model, and their weights as matrices."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tensortap.ops.tensors import FLOAT32, Array, Shape
from tensortap.pipeline.ir.facts import Facts
from tensortap.pipeline.ir.graph import Graph, Layer, Node
from tensortap.pipeline.ir.wiring import Wiring
from tensortap.pipeline.passes.rescaling.homogeneity import VIEWS
from tensortap.pipeline.planner.work import macs_of
from tensortap.pipeline.targets.schemes import PRODUCTS


class Access(NamedTuple):
    """A tensor, as one layer reads or writes it."""

    layer: str
    tensor: str


@dataclass(frozen=True, slots=True, eq=False)
class Product:
    """`operands` are as its layer reads them, and `result` has had the `bias` added.

    `weight` is the second operand, if that is a matrix or filters that the node reads as stored.
    """

    layer: Layer
    node: Node
    macs: int
    operands: tuple[str, str]
    weight: str | None
    bias: Access | None
    result: Access

    @property
    def name(self) -> str:
        return self.layer.name

    @property
    def input_axis(self) -> int:
        """Of the first operand's channels."""
        return 1 if "Conv" in self.node.op else -1 - self.node.attributes.get("transA", 0)

    @property
    def result_axis(self) -> int:
        return 1 if "Conv" in self.node.op else -1

    @property
    def weight_axis(self) -> int:
        """Of the output channels."""
        return int(self.node.op != "Conv" and not self.node.attributes.get("transB"))

    @property
    def groups(self) -> int:
        return int(self.node.attributes.get("group", 1))

    def matrices(self, weights: Array) -> Array:
        """A view: groups, outputs, inputs and taps."""
        grouped = weights.reshape(self.groups, len(weights) // self.groups, weights.shape[1], -1)
        return grouped.swapaxes(1, 2) if self.weight_axis else grouped

    def stored(self, matrices: Array, shape: Shape) -> Array:
        """The inverse of `matrices`."""
        return (matrices.swapaxes(1, 2) if self.weight_axis else matrices).reshape(shape)


def primitive(layer: Layer | None) -> str | None:
    """The operator of a layer that is one of ONNX's own."""
    is_one = layer and len(layer.nodes) == 1 and not layer.nodes[0].domain
    return layer.nodes[0].op if layer and is_one else None


def total_macs(graph: Graph, facts: Facts) -> int:
    return sum(macs_of(node, facts) for _, node in graph.nodes())


def find_products(graph: Graph, facts: Facts) -> Iterator[Product]:
    """Those in float32 that depend on the inputs, and that read their operands from outside."""
    wiring = Wiring(graph)
    for layer in wiring.layers:
        for node in layer.nodes:
            if node.op not in PRODUCTS or node.domain or node.outputs[0] in facts.static:
                continue
            first, second = (_as_read(layer, name) for name in node.inputs[:2])
            if first and second and facts.dtypes[first] == facts.dtypes[second] == FLOAT32:
                source = graph.weights.get(node.inputs[1])
                has_weight = source and (source.type.ndim == 2 or "Conv" in node.op)
                weight = second if source and has_weight and source.type.size else None
                bias, result = _bias_and_result(graph, wiring, layer, node, weight)
                macs = macs_of(node, facts)
                yield Product(layer, node, macs, (first, second), weight, bias, result)
                break


def _as_read(layer: Layer, tensor: str) -> str | None:
    writers = {name: node for node in layer.nodes for name in node.outputs}
    while tensor in writers and writers[tensor].op in VIEWS:
        tensor = writers[tensor].inputs[0]
    return None if tensor in writers else tensor


def _bias_and_result(
    graph: Graph, wiring: Wiring, layer: Layer, node: Node, weight: str | None
) -> tuple[Access | None, Access]:
    """Exporters write the bias of a MatMul as an Add after it."""
    result = Access(layer.name, layer.outputs[0])
    if weight is None or {node.attributes.get(key, 1) for key in ("alpha", "beta")} != {1}:
        return None, result
    adder, addends = layer, node.inputs[2:]
    following = wiring.sole_reader(result.tensor)
    if node.op == "MatMul" and following and primitive(following) == "Add":
        adder, addends = following, following.inputs
    shape, biases = graph.weights[weight].type.shape, set(addends).intersection(graph.weights)
    if not biases or graph.weights[bias := biases.pop()].type.shape != (output_count(node, shape),):
        return None, result
    return Access(adder.name, bias), Access(adder.name, adder.outputs[0])


def output_count(node: Node, weights: Shape) -> int:
    """Of the channels of a product's result."""
    if node.op == "Conv" or node.attributes.get("transB"):
        return weights[0]
    return weights[1] * int(node.attributes.get("group", 1))
