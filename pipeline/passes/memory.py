"""The memory plan: which tensors share a buffer, and the aliases that a device would print."""

import bisect
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from tensortap.pipeline.graph import Graph

# The first and the last layer that touch a tensor, both included.
Lifetime = tuple[int, int]
# Gives the tensors that may share a buffer, each with the memory that it is in.
Pooling = Callable[[Graph], Mapping[str, str]]


class Slot(NamedTuple):
    buffer: str
    alias: str | None
    live: Lifetime


def one_pool(graph: Graph) -> dict[str, str]:
    """Every tensor that is written may share, except the model's outputs."""
    written = (name for layer in graph.layers for name in layer.outputs if name in layer.written)
    return {name: "host" for name in written if name not in graph.outputs}


def plan_memory(graph: Graph, reuse: bool, pooling: Pooling = one_pool) -> dict[str, Slot]:
    """A slot for each layer's output, in execution order."""
    pools = pooling(graph) if reuse else {}
    lives = lifetimes(graph, [name for name in graph.outputs if name not in pools])
    if not reuse:
        return {name: Slot(name, None, live) for name, live in lives.items()}
    called = {name: graph.device_names.get(name, name) for name in lives}
    buffers: dict[str, str] = {}
    for pool in set(pools.values()):
        buffers |= share_buffers({called[n]: lives[n] for n in pools if pools[n] == pool})
    slots, uses = {}, Counter[str]()
    for name, live in lives.items():
        buffer = buffers.get(called[name], called[name])
        slots[name] = Slot(buffer, f"{buffer}_reuse{uses[buffer]}", live)
        uses[buffer] += 1
    return slots


def lifetimes(graph: Graph, held: Iterable[str]) -> dict[str, Lifetime]:
    """The `held` tensors live to the end."""
    lives: dict[str, Lifetime] = {}
    for step, layer in enumerate(graph.layers):
        lives |= {name: (lives[name][0], step) for name in layer.inputs if name in lives}
        lives |= dict.fromkeys(layer.outputs, (step, step))
    last = len(graph.layers) - 1
    return lives | {name: (lives[name][0], last) for name in held if name in lives}


def share_buffers(lives: Mapping[str, Lifetime]) -> dict[str, str]:
    """Paddle-Lite's rule: in sorted order, each name joins the first buffer that is free for it.

    Sizes play no part, and a buffer is named after its first member.
    """
    buffers: dict[str, list[Lifetime]] = {}
    chosen = {}
    for name in sorted(lives):
        free = (buffer for buffer, taken in buffers.items() if _is_free(taken, lives[name]))
        chosen[name] = next(free, name)
        bisect.insort(buffers.setdefault(chosen[name], []), lives[name])
    return chosen


def _is_free(taken: list[Lifetime], live: Lifetime) -> bool:
    starting_by_its_end = bisect.bisect_left(taken, (live[1] + 1,))
    return starting_by_its_end == 0 or taken[starting_by_its_end - 1][1] < live[0]
