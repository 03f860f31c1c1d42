"""What sets one device apart from another."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from tensortap.pipeline.graph import Graph
from tensortap.pipeline.passes.memory import Pooling, one_pool
from tensortap.pipeline.passes.shapes import Facts

Rewrite: TypeAlias = Callable[[Graph], Graph]
# Takes the name of a precision too. It may add layers, but keeps the names of those that it gets.
Placer: TypeAlias = Callable[[Graph, Facts, str], Graph]


@dataclass(frozen=True, slots=True)
class Target:
    """`rewrites` fuse layers once the model is loaded, and so know only the shapes of weights.

    `place` runs for each plan. It labels the kernels and inserts the conversions between them.
    """

    name: str
    precision: str = "fp32"
    rewrites: tuple[Rewrite, ...] = ()
    place: Placer | None = None
    pooling: Pooling = one_pool

    def rewritten(self, graph: Graph) -> Graph:
        for rewrite in self.rewrites:
            graph = rewrite(graph)
        return graph


HOST = Target("host")
TARGETS = (HOST,)
