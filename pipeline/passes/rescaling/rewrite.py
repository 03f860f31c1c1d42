"""Applies the chosen powers of two: to weights, to epsilons, and by a new Mul where need be."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from tensortap.ops.blocks import Block
from tensortap.ops.formats.floats import FloatFormat
from tensortap.ops.tensors import FLOAT32, Array
from tensortap.pipeline.ir.graph import Graph, Layer, Names, Node
from tensortap.pipeline.ir.sources import MemorySource, Recipe, Source
from tensortap.pipeline.passes.rescaling.exponents import Key, Read, choose_exponents
from tensortap.pipeline.passes.rescaling.homogeneity import SCALE_BLIND_NORMS, VARIANCE
from tensortap.pipeline.passes.rescaling.magnitudes import Magnitude

_DEFAULT_EPSILON = 1e-5


class Scaling(NamedTuple):
    """`name` is that of a weight, of the layer that has the epsilon, or of the new layer."""

    kind: Literal["weight", "epsilon", "layer"]
    name: str
    factor: float


def rescale(
    graph: Graph, magnitudes: Mapping[str, Magnitude], form: FloatFormat
) -> tuple[Graph, list[Scaling]]:
    """The same function, with its tensors as far inside `form`'s range as they can be put.

    `magnitudes` are those of the float32 weights, inputs and results. Each layer is one node.
    """
    rewriter = _Rewriter(graph, magnitudes, choose_exponents(graph, magnitudes, form))
    for layer in graph.layers:
        rewriter.add(layer)
    rescaled = replace(graph, layers=tuple(rewriter.layers), weights=rewriter.weights)
    return rescaled, rewriter.scalings


class _Rewriter:
    def __init__(
        self, graph: Graph, magnitudes: Mapping[str, Magnitude], exponents: Mapping[Key, int]
    ) -> None:
        self.layers, self.weights = list[Layer](), dict(graph.weights)
        self.scalings = list[Scaling]()
        self._graph, self._magnitudes, self._exponents = graph, magnitudes, exponents
        self._fresh = Names(graph).fresh
        self._versions = {(name, 0, 0.0): name for name in graph.outputs}
        self._products: dict[tuple[str, int], str] = {}
        self._named = set(graph.outputs)  # the weights whose own name one version already has

    def add(self, layer: Layer) -> None:
        (node,) = layer.nodes
        inputs = tuple(self._input(node, at) for at in range(len(node.inputs)))
        attributes = node.attributes
        if exponent := self._epsilon_exponent(node):
            epsilon = attributes.get("epsilon", _DEFAULT_EPSILON) * 2.0**exponent
            attributes = {**attributes, "epsilon": epsilon}
            self.scalings.append(Scaling("epsilon", layer.name, 2.0**exponent))
        node = replace(node, inputs=inputs, attributes=attributes)
        self.layers.append(replace(layer, nodes=(node,)))

    def _exponent(self, node: Node, at: int) -> int:
        name = node.inputs[at]
        read = Read(node, at if name in self._graph.weights else node.inputs.index(name))
        return self._exponents.get(read, self._exponents.get(name, 0))

    def _input(self, node: Node, at: int) -> str:
        name, exponent = node.inputs[at], self._exponent(node, at)
        if name not in self._magnitudes:
            return name
        if name in self._graph.weights:
            offset = self._variance_offset(node) if at == VARIANCE else 0.0
            return self._weight(name, exponent if self._magnitudes[name].peak else 0, offset)
        return self._multiplied(name, exponent - self._exponents.get(name, 0), node.opset)

    def _weight(self, name: str, exponent: int, offset: float) -> str:
        if (key := (name, exponent, offset)) not in self._versions:
            new = self._fresh(f"{name}_scaled") if name in self._named else name
            self._named.add(name)
            self._versions[key] = new
            self.weights[new] = source = self._graph.weights[name]
            if exponent:
                self.weights[new] = Recipe(_scaled, (source, 2.0**exponent, offset), source.type)
                self.scalings.append(Scaling("weight", new, 2.0**exponent))
        return self._versions[key]

    def _multiplied(self, name: str, exponent: int, opset: int) -> str:
        if exponent and (name, exponent) not in self._products:
            new = self._products[name, exponent] = self._fresh(f"{name}_scaled")
            factor = self._fresh(f"{new}_factor")
            self.weights[factor] = MemorySource(np.array(2.0**exponent, FLOAT32))
            self.layers.append(
                Layer(new, "Mul", (Node("Mul", (name, factor), (new,), opset),), (new,))
            )
            self.scalings.append(Scaling("layer", new, 2.0**exponent))
        return self._products[name, exponent] if exponent else name

    def _epsilon_exponent(self, node: Node) -> int:
        if node.domain:
            return 0
        if node.op in SCALE_BLIND_NORMS:
            return 2 * self._exponent(node, 0)
        if node.op == "BatchNormalization" and not self._variance_offset(node):
            return self._exponent(node, VARIANCE)
        return 0

    def _variance_offset(self, node: Node) -> float:
        """What a batch norm's variance can take on in place of its epsilon, which then stays."""
        if node.op != "BatchNormalization" or node.inputs[VARIANCE] not in self._graph.weights:
            return 0.0
        seen = self._magnitudes.get(node.inputs[VARIANCE], Magnitude())
        factor = 2.0 ** self._exponent(node, VARIANCE)
        offset: float = node.attributes.get("epsilon", _DEFAULT_EPSILON) * (factor - 1)
        return offset if seen.peak and seen.least * factor + offset >= 0 else 0.0


def _scaled(block: Block, source: Source, factor: float, offset: float) -> Array:
    return np.asarray(source.read(block) * factor + offset)
