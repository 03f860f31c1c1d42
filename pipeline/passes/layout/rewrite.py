"""What a layout rewrite is given, and what it proposes. It never decides whether that pays."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tensortap.ops.tensors import FLOAT32
from tensortap.pipeline.ir.facts import Facts
from tensortap.pipeline.ir.graph import Graph, Layer, Node
from tensortap.pipeline.ir.wiring import Wiring


class Length(NamedTuple):
    """Of one axis: for the given inputs, and at the `others` sizes unless it is the same at all."""

    given: int
    others: tuple[int, ...] = ()

    @classmethod
    def of(cls, given: int, *others: int) -> "Length":
        return cls(given, others if set(others) - {given} else ())

    @property
    def fixed(self) -> int | None:
        """Only such a length may be written into a model."""
        return None if self.others else self.given

    def times(self, factor: int) -> "Length":
        return Length.of(*(factor * n for n in (self.given, *self.others)))


@dataclass(frozen=True)
class Context:
    """Each layer of `graph` is one node, and has its op. `block` is the target's, in channels.

    `other_facts` are for other sizes of the inputs. `leaving` are the images that the target
    converts out of their blocks.
    """

    graph: Graph
    facts: Facts
    other_facts: Sequence[Facts]
    block: int
    leaving: frozenset[str]

    @cached_property
    def wiring(self) -> Wiring:
        return Wiring(self.graph)

    def lengths(self, tensor: str) -> tuple[Length, ...]:
        """Empty unless it holds float32, in a shape that does not depend on data."""
        shapes = [facts.shapes.get(tensor, ()) for facts in (self.facts, *self.other_facts)]
        is_known = self.facts.dtypes[tensor] == FLOAT32 and len(set(map(len, shapes))) == 1
        return tuple(map(Length.of, *shapes)) if is_known else ()

    def channels(self, tensor: str) -> int | None:
        """Of a batch of images."""
        return lengths[1].fixed if len(lengths := self.lengths(tensor)) == 4 else None

    def setting(self, node: Node, name: str, position: int) -> list[int] | None:
        """Integers that are an attribute, or an input that is the same at any size."""
        if name in node.attributes:
            return list(node.attributes[name])
        tensor = node.inputs[position] if position < len(node.inputs) else ""
        value = self.facts.values.get(tensor)
        return value.ravel().tolist() if value is not None and self._is_constant(tensor) else None

    def _is_constant(self, tensor: str) -> bool:
        """Nothing on its way may change: a remainder can be the same at each size that is tried."""
        values: list[Any] = [x.values.get(tensor) for x in (self.facts, *self.other_facts)]
        if not all(np.array_equal(x, values[0]) for x in values):
            return False
        layer = self.wiring.writers.get(tensor)
        if layer is None or layer.op in ("Shape", "Size"):
            return True
        picks_lengths = layer.op in ("Gather", "Slice") and self._is_shape(layer.inputs[0])
        return all(map(self._is_constant, layer.inputs[picks_lengths:]))

    def _is_shape(self, tensor: str) -> bool:
        while (layer := self.wiring.writers.get(tensor)) and layer.op == "Cast":
            tensor = layer.inputs[0]
        return layer is not None and layer.op == "Shape"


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
