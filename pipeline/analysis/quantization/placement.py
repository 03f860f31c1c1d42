"""Where a scheme rounds a model's tensors, and where the ranges of the values forbid that."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from tensortap.ops.tensors import FLOAT32
from tensortap.pipeline.analysis.quantization.products import (
    Access,
    Product,
    find_products,
    primitive,
)
from tensortap.pipeline.analysis.verdict.parts import SCALE_GAP
from tensortap.pipeline.ir.facts import Facts
from tensortap.pipeline.ir.graph import Graph, Layer
from tensortap.pipeline.ir.wiring import Wiring
from tensortap.pipeline.stats.ranges import Ranges
from tensortap.pipeline.targets.schemes import Scheme

_MAX_PEAK = 1e9  # larger values are masks, which stand for infinity
_MAX_LOGITS = 255.0  # over a wider range, one step changes a probability by more than e times
_JOINED_GAP = 4.0  # the smaller of two joined tensors then loses two of its eight bits


@dataclass(slots=True)
class Site:
    """A product and the layers after it, up to the next: what is in int8 or float as one.

    `rounded` has, for each access but to the product's weights, the tensor whose grid it takes.
    """

    product: Product
    rounded: dict[Access, str] = field(default_factory=dict)


class Candidates:
    """All that a scheme would round, whatever the values. `kept` layers stay in float32."""

    def __init__(self, graph: Graph, facts: Facts, scheme: Scheme, kept: Collection[str]) -> None:
        self.graph, self.facts, self.scheme, self.wiring = graph, facts, scheme, Wiring(graph)
        self.kept = {x for x in graph.layers if not {x.name, *x.members}.isdisjoint(kept)}
        found = find_products(graph, facts)
        self.products = [product for product in found if product.weight or not scheme.weights]
        self.results = {
            product: self._activated(product.result)
            for product in self.products
            if product.node.op in scheme.results
        }
        self.others = [x for x in self.wiring.layers if self._is_other(x)]

    def observed(self) -> dict[str, int | None]:
        """The tensors to calibrate, each with the axis of its channels if that is known."""
        axes = {n: None for x in self.others for n in (*self.data(x), *x.outputs)}
        known: dict[str, int | None] = {x.tensor: p.result_axis for p, x in self.results.items()}
        for product in self.products:
            axes |= dict.fromkeys((product.operands[1], *self.joined(product.operands[0])))
            known[product.operands[0]] = product.input_axis
        return {name: at for name, at in (axes | known).items() if name not in self.graph.weights}

    def joined(self, tensor: str) -> tuple[str, ...]:
        """The tensors that a Concat made it of."""
        writer = self.wiring.writers.get(tensor)
        return writer.inputs if writer and primitive(writer) == "Concat" else ()

    def data(self, layer: Layer) -> tuple[str, ...]:
        """The inputs that are not settings."""
        return (
            layer.inputs
            if primitive(layer) in ("Add", "Concat", "Mul", "Sub")
            else layer.inputs[:1]
        )

    def _is_other(self, layer: Layer) -> bool:
        if primitive(layer) not in self.scheme.others or layer in self.kept:
            return False
        output = layer.outputs[0]
        return self.facts.dtypes[output] == FLOAT32 and output not in self.facts.static

    def _activated(self, result: Access) -> Access:
        following = self.wiring.sole_reader(result.tensor)
        if following and primitive(following) in self.scheme.activations:
            return Access(following.name, following.outputs[0])
        return result


class Placement:
    """`spared` has the reason for each tensor that the scheme would round, but must not."""

    def __init__(self, candidates: Candidates, ranges: Mapping[str, Ranges]) -> None:
        self._candidates, self._ranges = candidates, ranges
        self.masked = dict.fromkeys(self._masks(), "it holds a mask, or values that are not finite")
        self.spared = dict(self._mixed_outputs()) | self.masked
        self.sites = self._sites()

    def _sites(self) -> dict[str, Site]:
        candidates = self._candidates
        fused = {name for p, x in candidates.results.items() for name in (p.result.layer, x.layer)}
        others = [
            layer
            for layer in candidates.others
            if layer.name not in fused
            and self.spared.keys().isdisjoint(layer.outputs)
            and self.masked.keys().isdisjoint(layer.inputs)
        ]
        owners, is_other = self._owners(others), set(others)
        sites = {product.layer: Site(product) for product in candidates.products}
        site = next(iter(sites.values()), None)
        for layer in candidates.wiring.layers:
            if (site := sites.get(layer, site)) is None:
                break
            if layer is site.product.layer:
                site.rounded |= {x: owners.get(x.tensor, x.tensor) for x in self._of(site.product)}
            elif layer in is_other:
                shared = primitive(layer) in candidates.scheme.same_scale
                for name in (*candidates.data(layer), *layer.outputs):
                    like = layer.outputs[0] if shared else name
                    site.rounded[Access(layer.name, name)] = owners.get(like, like)
        return {
            layer.name: site
            for layer, site in sites.items()
            if layer not in candidates.kept and self.masked.keys().isdisjoint(site.product.operands)
        }

    def _of(self, product: Product) -> Iterator[Access]:
        if not self._candidates.scheme.weights:
            yield from (Access(product.name, x) for x in product.operands if x != product.weight)
        if (result := self._candidates.results.get(product)) and result.tensor not in self.spared:
            yield result

    def _owners(self, others: list[Layer]) -> dict[str, str]:
        """For a tensor that shares another's grid, that other. A join sets its inputs'."""
        scheme, wiring = self._candidates.scheme, self._candidates.wiring
        sharing, owners = [x for x in others if primitive(x) in scheme.same_scale], dict[str, str]()
        for layer in reversed(sharing):
            output = layer.outputs[0]
            if primitive(layer) == "Concat" or (output in owners and len(layer.outputs) == 1):
                for name in filter(wiring.sole_reader, self._candidates.data(layer)):
                    is_free = primitive(wiring.writers.get(name)) not in scheme.fixed
                    if is_free and "Pool" not in layer.nodes[0].op:
                        owners[name] = owners.get(output, output)
        for layer in sharing:
            if primitive(layer) != "Concat":
                owners |= dict.fromkeys(layer.outputs, owners.get(layer.inputs[0], layer.inputs[0]))
        return owners

    def _masks(self) -> Iterator[str]:
        readers = self._candidates.wiring.readers
        for name, seen in self._ranges.items():
            are_logits = any(primitive(reader) == "Softmax" for reader in readers[name])
            is_masked = are_logits and -seen.low > max(_MAX_LOGITS, SCALE_GAP * seen.high)
            if is_masked or seen.non_finite or seen.peak > _MAX_PEAK:
                yield name

    def _mixed_outputs(self) -> Iterator[tuple[str, str]]:
        """After the last product, a tensor whose parts differ in range, and all that follows it."""
        graph, products = self._candidates.graph, {x.layer for x in self._candidates.products}
        tail, reasons = set(graph.outputs), dict[str, str]()
        for layer in reversed(graph.layers):
            if layer not in products and tail.intersection(layer.outputs):
                tail.update(layer.inputs)
        for layer in graph.layers:
            earlier = (reasons.get(name) for name in layer.inputs if layer not in products)
            inherited = next(filter(None, earlier), None)
            for name in tail.intersection(layer.outputs):
                if reason := inherited or self._mixture(name):
                    reasons[name] = reason
        return ((name, reason) for name, reason in reasons.items() if name in self._ranges)

    def _mixture(self, tensor: str) -> str | None:
        if words := unlike_parts(self._candidates.joined(tensor), self._ranges):
            return words
        if tensor not in self._ranges:
            return None
        peaks = np.unique(self._ranges[tensor].peaks)
        peaks = peaks[peaks > 0]
        if (gap := (peaks[1:] / peaks[:-1]).max(initial=1)) >= SCALE_GAP:
            return f"some channels of {tensor} are {gap:,.0f} times the others"
        return None


def unlike_parts(parts: Iterable[str], ranges: Mapping[str, Ranges]) -> str | None:
    """Words for joined tensors that one scale does not suit."""
    peaks = sorted((ranges[x].peak, x) for x in parts if x in ranges and ranges[x].peak)
    if not peaks or (gap := peaks[-1][0] / peaks[0][0]) < _JOINED_GAP:
        return None
    return f"{peaks[-1][1]} is {gap:,.0f} times {peaks[0][1]}, with which it is joined"
