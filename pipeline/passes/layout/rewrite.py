"""What a layout rewrite is given, and what it proposes. It never decides whether that pays."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from tensortap.pipeline.ir.facts import Facts
from tensortap.pipeline.ir.graph import Graph
from tensortap.pipeline.passes.patterns import Rule, alternatives


class Context(NamedTuple):
    """Each layer of `graph` is one node, and has its op. `block` is the target's, in channels.

    `facts` are of the given input shapes, and `open_facts` of the declared ones: a length that is
    missing there may differ in another run, and must not be written into the model.
    """

    graph: Graph
    facts: Facts
    open_facts: Facts
    block: int


class Proposal(NamedTuple):
    """`graph` has the same inputs and outputs. `layers` are the old ones that it changes."""

    layers: tuple[str, ...]
    graph: Graph


class Rewrite(NamedTuple):
    name: str
    description: str
    proposals: Callable[[Context], Iterator[Proposal]]


def matching(context: Context, *rules: Rule) -> Iterator[Proposal]:
    for match, graph in alternatives(context.graph, *rules):
        yield Proposal(tuple(layer.name for layer in match.layers), graph.pruned())
