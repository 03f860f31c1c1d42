"""The new layers of a rewrite, and the graph that has them in place of old ones."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from tensortap.ops.blocks import Block
from tensortap.ops.tensors import FLOAT32, Array, Shape, TensorType
from tensortap.pipeline.frontends.nodes import NodeBuilder
from tensortap.pipeline.ir.graph import Layer, Names, Node
from tensortap.pipeline.ir.sources import MemorySource, Recipe, Source, read_whole
from tensortap.pipeline.passes.cutting import needed_layers
from tensortap.pipeline.passes.layout.rewrite import Context, Proposal

POINTWISE = frozenset(
    {"Abs", "Celu", "Clip", "Dropout", "Elu", "Erf", "Exp", "Gelu", "HardSigmoid", "HardSwish"}
    | {"Identity", "LeakyRelu", "Log", "Mish", "Neg", "Reciprocal", "Relu", "Selu", "Sigmoid"}
    | {"Softplus", "Softsign", "Sqrt", "Swish", "Tanh"}
)
BROADCASTING = frozenset({"Add", "Div", "Max", "Min", "Mul", "Pow", "PRelu", "Sub", "Sum"})
POOLS = frozenset({"AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool"})


class Draft(NodeBuilder):
    """Nodes are emitted, and then given a place. Old layers that nothing needs any more go."""

    def __init__(self, context: Context, first: Layer) -> None:
        self.context, self.weights = context, dict(context.graph.weights)
        super().__init__("", first.nodes[0].opset, self.weights)
        self._names, self.stem = Names(context.graph), first.outputs[0]
        self._after: dict[Layer, list[Node]] = {}
        self._replaced: set[Layer] = set()

    def like(self, node: Node, *inputs: str, **changed: Any) -> str:
        return self.emit(node.op, *inputs, **{**node.attributes, **changed})

    def values(self, values: Array) -> str:
        return self.stored(MemorySource(np.asarray(values, FLOAT32)))

    def derived(self, weight: str, shape: Shape, function: Callable[[Array], Array]) -> str:
        source, recipe = self.weights[weight], functools.partial(_of_whole, function)
        return self.stored(Recipe(recipe, (source,), TensorType(shape, source.type.dtype)))

    def mixed(self, tensor: str, matrix: Array) -> str:
        """By a 1x1 convolution, with a row for each new channel."""
        return self.emit("Conv", tensor, self.values(matrix[..., None, None]), kernel_shape=(1, 1))

    def summed(self, tensors: Iterable[str]) -> str:
        return functools.reduce(functools.partial(self.emit, "Add"), tensors)

    def place(self, layer: Layer) -> None:
        """What has been emitted since the last call goes after this layer."""
        self._after.setdefault(layer, []).extend(self.nodes)
        self.nodes = []

    def replace(self, layer: Layer, *results: str) -> None:
        """As `place`, and the `results` take the names of the layer's outputs."""
        for result, name in zip(results, layer.outputs, strict=False):
            self.nodes.append(Node("Identity", (result,), (name,), self.opset))
        self._replaced.add(layer)
        self.place(layer)

    def proposal(self, gone: Iterable[str] = ()) -> Proposal | None:
        """None if anything still needs one of the tensors that should be `gone`."""
        graph, layers = self.context.graph, list[Layer]()
        for layer in graph.layers:
            layers += [] if layer in self._replaced else [layer]
            for node in self._after.get(layer, ()):
                name = self._names.fresh(f"{node.outputs[0]}/{node.op}")
                layers.append(Layer(name, node.op, (node,), node.outputs))
        kept, old = needed_layers(layers, graph.outputs, graph.lods), set(graph.layers)
        if not {name for layer in kept for name in layer.outputs}.isdisjoint(gone):
            return None
        alive = set(kept).union(
            old.difference(needed_layers(graph.layers, graph.outputs, graph.lods))
        )
        lost = (layer for layer in graph.layers if layer not in alive)
        names = tuple(x.name for x in lost if self.context.lengths(x.outputs[0]))  # not of shapes
        new = _without_copies(kept, old, set(graph.outputs), {x.name for x in graph.inputs})
        return Proposal(names, replace(graph, layers=new, weights=self.weights).pruned())

    def _new_name(self) -> str:
        return self._names.fresh(f"{self.stem}_layout")


def _without_copies(
    layers: Iterable[Layer], old: set[Layer], outputs: set[str], inputs: set[str]
) -> tuple[Layer, ...]:
    """A new Identity goes, and a new tensor that it read takes its name."""
    fixed = outputs | inputs | {name for layer in old for name in layer.outputs}
    renamed, kept = dict[str, str](), []
    for layer in layers:
        if layer in old or layer.op != "Identity":
            kept.append(layer)
            continue
        source, name = renamed.get(layer.inputs[0], layer.inputs[0]), layer.outputs[0]
        if source not in fixed:
            renamed[source] = name
        elif name in outputs:
            kept.append(layer)
        else:
            renamed[name] = source
    return tuple(
        x.renamed(renamed) if renamed.keys() & {*x.inputs, *x.outputs} else x for x in kept
    )


def _of_whole(function: Callable[[Array], Array], block: Block, source: Source) -> Array:
    return np.asarray(function(read_whole(source)).reshape(block.extent)[block.index])
