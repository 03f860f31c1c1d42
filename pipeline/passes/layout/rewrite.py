"""What a layout rewrite is given, and what it proposes. It never decides whether that pays."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tensortap.ops.tensors import FLOAT32, Array
from tensortap.pipeline.ir.facts import Facts
from tensortap.pipeline.ir.graph import Graph, Layer, Node
from tensortap.pipeline.ir.wiring import Wiring


class Length(NamedTuple):
    """Of one axis: for the given inputs, and for inputs whose open dimensions are all others."""

    given: int
    other: int

    @property
    def fixed(self) -> int | None:
        """Only such a length may be written into a model."""
        return self.given if self.given == self.other else None


@dataclass(frozen=True)
class Context:
    """Each layer of `graph` is one node, and has its op. `block` is the target's, in channels.

    `leaving` are the images that the target converts out of their blocks.
    """

    graph: Graph
    facts: Facts
    other_facts: Facts
    block: int
    leaving: frozenset[str]

    @cached_property
    def wiring(self) -> Wiring:
        return Wiring(self.graph)

    def lengths(self, tensor: str) -> tuple[Length, ...]:
        """Empty unless it holds float32, in a shape that does not depend on data."""
        shapes = [facts.shapes.get(tensor, ()) for facts in (self.facts, self.other_facts)]
        is_known = self.facts.dtypes[tensor] == FLOAT32 and len(shapes[0]) == len(shapes[1])
        return tuple(map(Length, *shapes)) if is_known else ()

    def channels(self, tensor: str) -> int | None:
        """Of a batch of images."""
        return lengths[1].fixed if len(lengths := self.lengths(tensor)) == 4 else None

    def setting(self, node: Node, name: str, position: int) -> list[int] | None:
        """Integers that are an attribute, or an input that is the same at any size."""
        if name in node.attributes:
            return list(node.attributes[name])
        tensor = node.inputs[position] if position < len(node.inputs) else ""
        values: list[Array | None] = [x.values.get(tensor) for x in (self.facts, self.other_facts)]
        listed = [None if x is None else x.ravel().tolist() for x in values]
        return listed[0] if listed[0] == listed[1] else None


class Proposal(NamedTuple):
    """`graph` has the same inputs and outputs. `layers` are the old ones that it replaces.

    One that `is_partial` may pay only after the same rewrite has been applied again.
    """

    layers: tuple[str, ...]
    graph: Graph
    is_partial: bool = False


# It does its work only when it is called, and gives None for a near miss.
Attempt = Callable[[], Proposal | None]


class Rewrite(NamedTuple):
    """`attempts` are by a key that names their place, and that outlasts changes elsewhere."""

    name: str
    attempts: Callable[[Context], Mapping[str, Attempt]]


def layers_with(context: Context, *ops: str) -> Iterator[Layer]:
    return (x for x in context.wiring.layers if x.op in ops and not x.nodes[0].domain)
