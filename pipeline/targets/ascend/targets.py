"""Ascend NPUs: heavy formats spread from the operators that need them, with TransData between."""

import functools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from tensortap.ops.layouts.ascend import c0_of
from tensortap.ops.tensors import FLOAT16
from tensortap.pipeline.ir.facts import Facts
from tensortap.pipeline.ir.flow import scopes
from tensortap.pipeline.ir.graph import Conversion, Graph, Layer
from tensortap.pipeline.passes.conversions import conversion_layer, insert_conversions
from tensortap.pipeline.passes.folding import CONVOLUTION, fold_batch_norm, fold_bias
from tensortap.pipeline.passes.patterns import Op, fuse, one_node, rewriting
from tensortap.pipeline.targets.ascend.formats import FILTERS, FIVE_D, NZ, SIX_D, FormatRules
from tensortap.pipeline.targets.schemes import ASCEND
from tensortap.pipeline.targets.target import Target

_ACTIVATIONS = ("Relu", "LeakyRelu", "PRelu", "Clip", "Sigmoid", "HardSigmoid", "HardSwish")
_PLAIN_SIDES = {FIVE_D: "NCHW", FILTERS: "NCHW", SIX_D: "NCDHW", NZ: "ND"}
_TYPE_NAMES = {"fp32": "float", "fp16": "float16", "bf16": "bfloat16"}


def _ends_in_residual(layer: Layer) -> bool:
    return [node.op for node in layer.nodes[-2:]] in (["Conv", "Add"], ["ConvTranspose", "Add"])


# A convolution takes in one addition, such as a residual, and then one activation.
_FUSIONS = rewriting(
    fold_bias,
    fold_batch_norm,
    fuse(Op(inputs=(CONVOLUTION,), any_order=True, where=one_node("Add", *_ACTIVATIONS))),
    fuse(Op(inputs=(Op(where=_ends_in_residual),), any_order=True, where=one_node(*_ACTIVATIONS))),
)


class _Placement:
    """The heavy format of each layer that runs in one, and of the tensors that it writes."""

    def __init__(self, graph: Graph, rules: FormatRules, aipp: bool) -> None:
        self.graph, self.rules = graph, rules
        self.through_aipp = {x.name for x in graph.inputs if aipp and rules.is_image(x.name)}
        self.taken = {name for _, node in graph.nodes() for name in node.outputs}
        self.taken.update(graph.weights, (given.name for given in graph.inputs))
        self.taken.update(layer.name for layer in graph.layers)
        self.readers = defaultdict[str, list[Layer]](list)
        for layer in graph.layers:
            for name in layer.inputs:
                self.readers[name].append(layer)
        self.layers: dict[str, str] = {}
        self.tensors: dict[str, str] = {}
        in_bodies = scopes(graph)
        free = [layer for layer in graph.layers if layer not in in_bodies]
        for layer in free:
            if needed := rules.needed_by(layer):
                self._assign(layer, needed)
        self._spread_forwards(free)
        self._spread_backwards(free)
        self._spread_forwards(free)

    def labelled(self, layer: Layer, precision: str) -> Layer:
        """With the places of Paddle-Lite's table. A conversion has its output's format."""
        heavy = layer.conversion.output_format if layer.conversion else self.layers.get(layer.name)
        place = f"ascend/{_TYPE_NAMES[precision]}/{heavy or 'ND'}"
        return replace(layer, kernel_place=place)

    def route(self, tensor: str, reader: Layer | None) -> list[Layer]:
        """Between two heavy formats the way is through the plain one, as on the device."""
        if tensor in self.rules.facts.static or (reader and not self.rules.working_nodes(reader)):
            return []
        held, wanted = self.tensors.get(tensor), reader and self._read_as(reader, tensor)
        if tensor in self.through_aipp and wanted == FIVE_D:
            return []
        changes = held != wanted or self.rules.is_row(held, tensor)
        steps = [Conversion(held, _PLAIN_SIDES[held])] if held and changes else []
        steps += [Conversion(_PLAIN_SIDES[wanted], wanted)] if wanted and changes else []
        layers, source = [], tensor
        for formats in steps:
            output = f"{tensor}/{formats.output_format}"
            while output in self.taken:
                output += "_"
            layers.append(conversion_layer("TransData", source, output, formats))
            source = output
        return layers

    def _spread_forwards(self, layers: list[Layer]) -> None:
        for layer in layers:
            self._offer(layer, map(self.tensors.get, layer.inputs))

    def _spread_backwards(self, layers: list[Layer]) -> None:
        for layer in reversed(layers):
            reads = ((reader, name) for name in layer.outputs for reader in self.readers[name])
            self._offer(layer, (self._read_as(*read) for read in reads))

    def _offer(self, layer: Layer, formats: Iterable[str | None]) -> None:
        for heavy in formats if layer.name not in self.layers else ():
            if heavy and heavy != FILTERS and self.rules.takes(layer, heavy):
                self._assign(layer, heavy)
                return

    def _assign(self, layer: Layer, heavy: str) -> None:
        self.layers[layer.name] = heavy
        self.tensors |= {name: heavy for name in layer.outputs if self.rules.holds(heavy, name)}

    def _read_as(self, layer: Layer, tensor: str) -> str | None:
        heavy = self.layers.get(layer.name)
        return heavy and self.rules.read_as(layer, heavy, tensor)


def _place(
    graph: Graph, facts: Facts, precision: str, *, heavy_products: bool, aipp: bool = False
) -> Graph:
    placement = _Placement(graph, FormatRules(facts, heavy_products), aipp)
    graph = insert_conversions(graph, placement.route)
    return replace(graph, layers=tuple(placement.labelled(x, precision) for x in graph.layers))


def _target(name: str, heavy_products: bool) -> Target:
    place = functools.partial(_place, heavy_products=heavy_products)
    return Target(
        name,
        "fp16",
        (_FUSIONS,),
        place,
        scheme=ASCEND,
        block=c0_of(FLOAT16),
        place_with_aipp=functools.partial(place, aipp=True),
    )


TARGETS = (_target("ascend310", heavy_products=True), _target("ascend910b", heavy_products=False))
