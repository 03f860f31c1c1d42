"""LoD: the offsets that divide a tensor's rows into sequences, and sequences into groups."""

import itertools
from collections.abc import Container, Iterable

from tensortap.pipeline.ir.graph import Graph

MAX_LEVELS = 8


def offsets_name(tensor: str, level: int) -> str:
    return f"{tensor}@lod{level}"


def levels_among(tensor: str, names: Container[str]) -> list[str]:
    """The names of a tensor's offsets, from the outermost level on, as far as `names` has them."""
    candidates = (offsets_name(tensor, level) for level in itertools.count())
    return list(itertools.takewhile(lambda name: name in names, candidates))


def offsets_of(graph: Graph, tensors: Iterable[str]) -> dict[str, str]:
    """For each NAME@lodN of these tensors, the tensor that holds it. Many may share one."""
    return {
        offsets_name(tensor, level): holder
        for tensor in tensors
        for level, holder in enumerate(graph.lods.get(tensor, ()))
    }
