"""What sets one device apart from another."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from tensortap.ops.arithmetic.schemes import Arithmetic
from tensortap.pipeline.ir.facts import Facts
from tensortap.pipeline.ir.graph import Graph
from tensortap.pipeline.targets.schemes import ONNXRUNTIME, Scheme

Rewrite: TypeAlias = Callable[[Graph], Graph]
# Takes the name of a precision too. It may add layers, but keeps the names of those that it gets.
Placer: TypeAlias = Callable[[Graph, Facts, str], Graph]
# Gives the tensors that may share a buffer, each with the memory that it is in.
Pooling: TypeAlias = Callable[[Graph], Mapping[str, str]]


def one_pool(graph: Graph) -> dict[str, str]:
    """Every tensor that is written may share, except the model's outputs."""
    written = (name for layer in graph.layers for name in layer.outputs if name in layer.written)
    return {name: "host" for name in written if name not in graph.outputs}


@dataclass(frozen=True, slots=True)
class Target:
    """`rewrites` fuse layers once the model is loaded, and so know only the shapes of weights.

    `place` runs for each plan. It labels the kernels and inserts the conversions between them.
    With no `arithmetic`, the device sums in float32. `block` is that of its channels, if it
    computes in blocks.
    """

    name: str
    precision: str = "fp32"
    rewrites: tuple[Rewrite, ...] = ()
    place: Placer | None = None
    pooling: Pooling = one_pool
    arithmetic: Arithmetic | None = None
    scheme: Scheme = ONNXRUNTIME
    block: int = 0
    place_with_aipp: Placer | None = None

    def rewritten(self, graph: Graph) -> Graph:
        for rewrite in self.rewrites:
            graph = rewrite(graph)
        return graph


HOST = Target("host")
TARGETS = (HOST,)
