"""The memory plan: which tensors share a buffer, and the aliases that a device would print."""

import bisect
import heapq
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from tensortap.pipeline.ir.graph import Graph, reuse_alias
from tensortap.pipeline.targets.target import Pooling, one_pool

# The first and the last layer that touch a tensor, both included.
Lifetime = tuple[int, int]


class Slot(NamedTuple):
    buffer: str
    alias: str | None
    live: Lifetime


def plan_memory(graph: Graph, reuse: bool, pooling: Pooling = one_pool) -> dict[str, Slot]:
    """A slot for each layer's output, in execution order."""
    pools = pooling(graph) if reuse and not graph.deployment else {}
    lives = lifetimes(graph, [name for name in graph.outputs if name not in pools])
    if not (reuse or graph.deployment):
        return {name: Slot(name, None, live) for name, live in lives.items()}
    called = {name: graph.device_names.get(name, name) for name in lives}
    buffers = dict(graph.deployment.buffers) if graph.deployment else {}
    for pool in set(pools.values()):
        buffers |= share_buffers({called[n]: lives[n] for n in pools if pools[n] == pool})
    slots, uses = {}, Counter[str]()
    for name, live in lives.items():
        buffer = buffers.get(called[name], called[name])
        slots[name] = Slot(buffer, reuse_alias(buffer, uses[buffer]), live)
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

    Sizes play no part, and a buffer is named after its first member. Filling one buffer after
    another gives the same, and spares each name a walk over all the buffers.
    """
    names = sorted(lives)
    unplaced, chosen = _Unplaced([lives[name] for name in names]), {}
    for buffer in names:
        gaps: list[tuple[float, float]] = [] if buffer in chosen else [(0, math.inf)]
        while gaps:
            first, last = gaps.pop()
            if (rank := unplaced.take_first_within(first, last)) is not None:
                chosen[names[rank]], (start, end) = buffer, lives[names[rank]]
                gaps += (first, start - 1), (end + 1, last)
    return chosen


class _Unplaced:
    """A tree over lifetimes by their start. A node has the lowest rank and end below it."""

    def __init__(self, lives: Sequence[Lifetime]) -> None:
        by_start, count = sorted(range(len(lives)), key=lives.__getitem__), len(lives)
        self.starts = [lives[rank][0] for rank in by_start]
        self.ranks = [count] * count + by_start
        self.ends = [math.inf] * count + [lives[rank][1] for rank in by_start]
        for node in reversed(range(1, count)):
            self._update(node)

    def take_first_within(self, first: float, last: float) -> int | None:
        count, ranks, nodes = len(self.starts), self.ranks, []
        low = count + bisect.bisect_left(self.starts, first)
        high = count + bisect.bisect_right(self.starts, last)
        while low < high:
            nodes += [low] * (low % 2) + [high - 1] * (high % 2)
            low, high = (low + 1) // 2, high // 2
        heap: list[tuple[int, int]] = []
        while True:
            for node in nodes:
                if ranks[node] < count and self.ends[node] <= last:
                    heapq.heappush(heap, (ranks[node], node))
            if not heap:
                return None
            rank, node = heapq.heappop(heap)
            if node >= count:
                break
            nodes = [2 * node, 2 * node + 1]
        ranks[node], self.ends[node] = count, math.inf
        while node := node // 2:
            self._update(node)
        return rank

    def _update(self, node: int) -> None:
        self.ranks[node] = min(self.ranks[2 * node], self.ranks[2 * node + 1])
        self.ends[node] = min(self.ends[2 * node], self.ends[2 * node + 1])
