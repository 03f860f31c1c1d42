"""Moves constant factors, one for a tensor or one for each channel, into the weights around it.

A factor is an array that broadcasts to its tensor: a scalar, or the channels followed by ones.
Each layer is one node.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tensortap.ops.blocks import Block
from tensortap.ops.tensors import FLOAT32, Array, Shape, TensorType
from tensortap.pipeline.ir.facts import Facts
from tensortap.pipeline.ir.flow import scopes
from tensortap.pipeline.ir.graph import Graph, Layer, Names, Node
from tensortap.pipeline.ir.sources import MemorySource, Recipe, Source, read_whole
from tensortap.pipeline.passes.rescaling.homogeneity import OUT, Equation, homogeneity

_MAX_DEPTH = 8
_ARITHMETIC = frozenset({"Add", "Div", "Mul", "Sub"})
_POINTWISE = _ARITHMETIC | {"Identity", "LeakyRelu", "PRelu", "Relu"}
_SPATIAL = frozenset({"AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool", "Resize"})
_CHANNELS_FIRST = frozenset(
    {"BatchNormalization", "Conv", "ConvTranspose", "InstanceNormalization"}
)
_CHANNELS_LAST = frozenset({"Gemm", "LayerNormalization", "MatMul", "RMSNormalization"})
_ANY_SIGN = _ARITHMETIC | _CHANNELS_FIRST | _CHANNELS_LAST


class Change(NamedTuple):
    """The weight at a `position` of a layer's node is multiplied by `factor`."""

    layer: str
    position: int
    factor: Array


def over_weight(node: Node, shape: Shape, factors: Array, *, of_inputs: bool) -> Array:
    """Factors of a product's input or output channels, as they broadcast to its weights."""
    if "Conv" not in node.op:
        is_last = of_inputs == bool(node.attributes.get("transB"))
        return factors.ravel() if is_last else factors.reshape(-1, 1)
    ones, groups = (1,) * (len(shape) - 2), node.attributes.get("group", 1)
    if of_inputs == (node.op == "ConvTranspose"):
        return factors.reshape(-1, 1, *ones)
    rows = factors.reshape(groups, -1, *ones)
    return rows if groups == 1 else rows.repeat(shape[0] // groups, 0)


class Rescaler:
    """A graph while it is edited. Control flow is left alone."""

    def __init__(self, graph: Graph, facts: Facts) -> None:
        self._graph, self._types = graph, {n: facts.type_of(n) for n in facts.shapes}
        self._names, self._weights, inside = Names(graph), dict(graph.weights), scopes(graph)
        self._layers = {layer.name: layer for layer in graph.layers}
        self._writers = {n: x.name for x in graph.layers if x not in inside for n in x.outputs}
        self._added = defaultdict[str | None, list[str]](list)  # after each layer
        self._uses = defaultdict[str, int](int, dict.fromkeys(graph.outputs, 1))
        for _, node in graph.nodes():
            self._count(node.inputs, 1)

    def graph(self) -> Graph:
        own = (None, *(layer.name for layer in self._graph.layers))
        order = (name for first in own for name in self._from(first))
        layers = tuple(self._layers[name] for name in order if name in self._layers)
        return replace(self._graph, layers=layers, weights=self._weights).pruned()

    def node(self, layer: str) -> Node:
        return self._layers[layer].nodes[0]

    def uses(self, tensor: str) -> int:
        return self._uses[tensor]

    def absorbing(self, tensor: str, factor: Array, depth: int = 0) -> list[Change] | None:
        """The changes of weights that multiply `tensor` by `factor`, and change nothing else."""
        kind, layer = self._types.get(tensor), self._writers.get(tensor)
        if not (kind and layer and kind.dtype == FLOAT32 and depth < _MAX_DEPTH):
            return None
        node = self.node(layer)
        equations = [x for x in homogeneity(node, self._weights).equations if OUT in x]
        if any(node.outputs[1:]) or not (equations and _passes(node, kind.shape, factor)):
            return None
        found = [self._solved(layer, equation, factor, depth) for equation in equations]
        return None if None in found else [change for some in found for change in some or ()]

    def apply(self, changes: Iterable[Change]) -> None:
        for layer, position, factor in changes:
            name = self.node(layer).inputs[position]
            source = self._weights[name]
            if self._uses[name] > 1:
                self.redirect(layer, position, name := self._names.fresh(f"{name}_scaled"))
            kind = TensorType(np.broadcast_shapes(source.type.shape, factor.shape), FLOAT32)
            if kind != source.type:
                source = MemorySource(np.broadcast_to(read_whole(source), kind.shape))
            self._weights[name] = Recipe(_times, (source, MemorySource(factor)), kind)

    def redirect(self, layer: str, position: int, tensor: str) -> None:
        inputs = list(self.node(layer).inputs)
        self._count([inputs[position]], -1)
        self._count([tensor], 1)
        inputs[position] = tensor
        node = replace(self.node(layer), inputs=tuple(inputs))
        self._layers[layer] = replace(self._layers[layer], nodes=(node,))

    def multiplied(self, tensor: str, factor: Array, opset: int, result: str = "") -> str:
        """By a new layer."""
        result = result or self._names.fresh(f"{tensor}_scaled")
        weight, layer = (self._names.fresh(f"{result}_{x}") for x in ("factor", "rescale"))
        self._weights[weight] = MemorySource(factor.astype(FLOAT32))
        node = Node("Mul", (tensor, weight), (result,), opset)
        self._layers[layer] = Layer(layer, node.op, (node,), node.outputs)
        self._added[self._writers.get(tensor)].append(layer)
        self._count(node.inputs, 1)
        self._writers[result], self._types[result] = layer, self._types[tensor]
        return result

    def renamed(self, tensor: str, name: str = "") -> str:
        """Only where it is written."""
        name, layer = name or self._names.fresh(f"{tensor}_scaled"), self._writers.pop(tensor)
        self._layers[layer] = self._layers[layer].renamed({tensor: name})
        self._writers[name], self._types[name] = layer, self._types[tensor]
        return name

    def fold(self, layer: str) -> None:
        """Removes a Mul or Div by a constant, if the weights before it can take that."""
        node = self.node(layer)
        if node.op not in ("Div", "Mul") or node.domain or node.outputs[0] not in self._writers:
            return
        is_first = node.op == "Mul" and node.inputs[0] in self._weights
        tensor, constant = node.inputs[::-1] if is_first else node.inputs
        kind = self._types.get(tensor)
        if constant not in self._weights or not kind or kind != self._types.get(node.outputs[0]):
            return
        factor = np.asarray(read_whole(self._weights[constant]), np.float64)
        while factor.shape[:1] == (1,):
            factor = factor.squeeze(0)
        if self._uses[tensor] > 1 or not (factor.all() and np.isfinite(factor).all()):
            return
        if changes := self.absorbing(
            tensor, np.asarray(1 / factor if node.op == "Div" else factor)
        ):
            self.apply(changes)
            self.renamed(tensor, node.outputs[0])
            self._count(node.inputs, -1)
            del self._layers[layer]

    def _solved(
        self, layer: str, equation: Equation, factor: Array, depth: int
    ) -> list[Change] | None:
        """One of the equation's operands takes the whole factor: a weight, if it has one."""
        node = self.node(layer)
        linear = [at for at in equation if at != OUT and abs(equation[at]) == equation[OUT]]
        if node.op in _CHANNELS_FIRST or (factor.ndim and node.op in _CHANNELS_LAST):
            linear = [at for at in linear if at and node.inputs[at] in self._weights]
        for at in sorted(linear, key=lambda at: node.inputs[at] not in self._weights):
            name, share = node.inputs[at], np.asarray(1 / factor if equation[at] > 0 else factor)
            if weight := self._weights.get(name):
                if weight.type.dtype == FLOAT32 and (node.op != "MatMul" or weight.type.ndim > 1):
                    return [Change(layer, at, _placed(node, at, weight, share))]
            elif self._uses[name] == 1 and (changes := self.absorbing(name, share, depth + 1)):
                return changes
        return None

    def _count(self, tensors: Iterable[str], change: int) -> None:
        for name in tensors:
            self._uses[name] += change

    def _from(self, layer: str | None) -> Iterable[str | None]:
        yield layer
        for added in self._added.get(layer, ()):
            yield from self._from(added)


def fold_factors(graph: Graph, facts: Facts) -> Graph:
    rescaler = Rescaler(graph, facts)
    for layer in graph.layers:
        rescaler.fold(layer.name)
    return rescaler.graph()


def _passes(node: Node, shape: Shape, factor: Array) -> bool:
    """Whether the node keeps apart the channels that the factor tells apart."""
    if factor.min() < 0 and node.op not in _ANY_SIGN:
        return False
    if not factor.ndim:
        return True
    if factor.ndim > len(shape) or not factor.size == len(factor) == shape[-factor.ndim]:
        return False
    if node.op in _CHANNELS_FIRST or node.op in _SPATIAL:
        return factor.ndim == len(shape) - 1
    return node.op in _POINTWISE or (node.op in _CHANNELS_LAST and factor.ndim == 1)


def _placed(node: Node, position: int, weight: Source, factor: Array) -> Array:
    if not factor.ndim or node.op in _POINTWISE:
        return factor
    if position == 1 and node.op in ("Conv", "ConvTranspose", "Gemm"):
        return over_weight(node, weight.type.shape, factor, of_inputs=False)
    return factor.ravel()


def _times(block: Block, source: Source, factor: Source) -> Array:
    factors = np.broadcast_to(read_whole(factor).astype(FLOAT32), block.extent)
    return np.asarray(source.read(block) * factors[block.index])
