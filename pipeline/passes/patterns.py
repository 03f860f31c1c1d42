"""Finds patterns of layers in a graph, and replaces them. Every fusion and fold is such a rule.

    x = Tensor("x")
    swish = fuse(Op("Mul", (x, Op("Sigmoid", (x,))), any_order=True), "Swish")
    graph = rewriting(swish)(graph)

A part of a pattern that has a `name` is captured. Parts with one name match the same thing.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from tensortap.ops.tensors import TensorType
from tensortap.pipeline.ir.flow import scopes
from tensortap.pipeline.ir.graph import Graph, Layer
from tensortap.pipeline.ir.sources import Source


@dataclass(frozen=True, slots=True)
class Tensor:
    """Any tensor. It captures the tensor's name."""

    name: str = ""


@dataclass(frozen=True, slots=True)
class Weight:
    """A weight. It captures the `Source`."""

    name: str = ""
    where: Callable[[TensorType], bool] = lambda _: True


@dataclass(frozen=True, slots=True)
class Op:
    """A layer with one of `ops`, or with any op if there are none. It captures the `Layer`.

    `inputs` match the first of `Layer.inputs`, which has each tensor once, or with `any_order` any
    of them. Each other input must match `rest`, and None allows no other.
    """

    ops: str | tuple[str, ...] = ()
    inputs: tuple["Pattern", ...] = ()
    rest: "Pattern | None" = Tensor()
    any_order: bool = False
    where: Callable[[Layer], bool] = lambda _: True
    name: str = ""


Pattern: TypeAlias = Tensor | Weight | Op


class Replacement(NamedTuple):
    """Layers that write the outputs of a match's last layer, and the weights that they add."""

    layers: Sequence[Layer]
    weights: Mapping[str, Source] = {}


class Match(NamedTuple):
    """Each layer comes after those that it reads. Only the last is read from outside the match."""

    layers: tuple[Layer, ...]
    weights: Mapping[str, Source]

    def merged(self, op: str | None = None) -> Layer:
        """All the nodes, with the first layer's name and op, and the last one's outputs."""
        first, last = self.layers[0], self.layers[-1]
        return replace(
            first,
            op=op or first.op,
            nodes=tuple(node for layer in self.layers for node in layer.nodes),
            outputs=tuple(name for name in last.outputs if name in last.written),
            members=tuple(name for layer in self.layers for name in layer.names),
        )


# A pattern, and a function of the `Match` and the captures, as keywords. None declines the match.
Rule: TypeAlias = tuple[Op, Callable[..., Replacement | None]]


def rule(pattern: Op) -> Callable[[Callable[..., Replacement | None]], Rule]:
    return lambda rewrite: (pattern, rewrite)


def fuse(pattern: Op, op: str | None = None) -> Rule:
    """Merges the layers into one, so that nothing is rounded between them."""
    return pattern, lambda match, **_: Replacement([match.merged(op)])


def one_node(*ops: str) -> Callable[[Layer], bool]:
    """For a layer that is just one of these primitives, whatever its model calls it."""
    return lambda layer: len(layer.nodes) == 1 and layer.nodes[0].op in ops


def rewriting(*rules: Rule) -> Callable[[Graph], Graph]:
    """A pass that walks the graph once, and applies the first rule that ends at each layer.

    A replacement takes that layer's place, and may become part of a later match.
    """
    return functools.partial(_rewrite, rules=rules)


def _rewrite(graph: Graph, rules: Sequence[Rule]) -> Graph:
    rewriter = _Rewriter(graph)
    for layer in graph.layers:
        rewriter.visit(layer, rules)
    return replace(graph, layers=tuple(rewriter.layers), weights=rewriter.weights).pruned()


def matches(graph: Graph, pattern: Op) -> Iterator[Match]:
    """All of them, even those that overlap. Nothing is replaced."""
    rewriter = _Rewriter(graph)
    for last in graph.layers:
        rewriter.add(last)
        found = rewriter.replacements(last, [(pattern, lambda _, **__: Replacement(()))])
        yield from (match for match, _ in found if last not in rewriter.bodies)


class _Partial(NamedTuple):
    layers: tuple[Layer, ...] = ()
    captures: Mapping[str, object] = {}

    def capturing(self, name: str, value: object) -> Iterator["_Partial"]:
        if not name:
            yield self
        elif self.captures.get(name, value) == value:
            yield self._replace(captures={**self.captures, name: value})


class _Rewriter:
    def __init__(self, graph: Graph) -> None:
        self.weights, self.bodies = dict(graph.weights), scopes(graph)
        self.layers: dict[Layer, None] = {}  # an ordered set
        self.writers: dict[str, Layer] = {}
        # None stands for whoever reads the model's outputs.
        self.readers = defaultdict[str, set[Layer | None]](set, {x: {None} for x in graph.outputs})
        for layer in graph.layers:
            for name in layer.inputs:
                self.readers[name].add(layer)

    def visit(self, last: Layer, rules: Sequence[Rule]) -> None:
        self.add(last)
        if first := next(self.replacements(last, rules), None):
            self._replace(*first)

    def replacements(
        self, last: Layer, rules: Sequence[Rule]
    ) -> Iterator[tuple[Match, Replacement]]:
        for pattern, rewrite in rules:
            for found in self._match_layer(pattern, last, _Partial()):
                match = Match(tuple(dict.fromkeys(found.layers)), self.weights)
                new = rewrite(match, **found.captures) if self._is_closed(match) else None
                # A body lists its tensors, so in one there can be no new tensor between layers.
                if new and (last not in self.bodies or len(new.layers) == 1):
                    yield match, new

    def _match_layer(self, pattern: Op, layer: Layer, found: _Partial) -> Iterator[_Partial]:
        ops = (pattern.ops,) if isinstance(pattern.ops, str) else pattern.ops
        if (ops and layer.op not in ops) or not pattern.where(layer):
            return
        inputs, count = layer.inputs, len(pattern.inputs)
        if len(inputs) < count:
            return
        orders = itertools.permutations(inputs, count) if pattern.any_order else [inputs[:count]]
        for chosen in orders:
            ways = list(found.capturing(pattern.name, layer))
            for part, name in zip(pattern.inputs, chosen, strict=True):
                ways = [new for way in ways for new in self._match(part, name, way)]
            for way in ways:
                others = (name for name in inputs if name not in chosen)
                if whole := self._match_each(pattern.rest, others, way):
                    yield whole._replace(layers=(*whole.layers, layer))

    def _match_each(
        self, pattern: Pattern | None, tensors: Iterator[str], found: _Partial
    ) -> _Partial | None:
        """Takes the first way for each tensor, since all their combinations could be too many."""
        for tensor in tensors:
            if (way := next(self._match(pattern, tensor, found), None)) is None:
                return None
            found = way
        return found

    def _match(self, pattern: Pattern | None, tensor: str, found: _Partial) -> Iterator[_Partial]:
        match pattern:
            case Tensor(name):
                yield from found.capturing(name, tensor)
            case Weight(name, where) if tensor in self.weights and where(self.weights[tensor].type):
                yield from found.capturing(name, self.weights[tensor])
            case Op() if tensor in self.writers:
                yield from self._match_layer(pattern, self.writers[tensor], found)

    def _is_closed(self, match: Match) -> bool:
        """Whether it lies in one body, and its inner results are all read, and only by itself."""
        inside = set(match.layers)
        return len({self.bodies.get(layer) for layer in inside}) == 1 and all(
            self.readers[name] <= inside and (self.readers[name] or name not in layer.outputs)
            for layer in match.layers[:-1]
            for name in layer.written
        )

    def add(self, layer: Layer) -> None:
        self.layers[layer] = None
        self.writers |= dict.fromkeys(layer.written, layer)
        for name in layer.inputs:
            self.readers[name].add(layer)

    def _replace(self, match: Match, new: Replacement) -> None:
        for layer in match.layers:
            del self.layers[layer]
            for name in layer.inputs:
                self.readers[name].remove(layer)
        for layer in new.layers:
            self.add(layer)
        if body := self.bodies.get(match.layers[-1]):
            self.bodies |= dict.fromkeys(new.layers, body)
        self.weights |= new.weights
