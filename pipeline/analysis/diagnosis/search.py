"""Searches for a set of layers that restores the outputs, and from which none can be dropped."""

from collections.abc import Callable, Sequence
from typing import NamedTuple


class SearchResult(NamedTuple):
    """`needed` are those of the layers that experiments have shown cannot be dropped."""

    layers: list[str]
    needed: list[str]

    @property
    def minimal(self) -> bool:
        return self.needed == self.layers


def search(
    ranked: Sequence[str], suspects: int, restores: Callable[[frozenset[str]], bool], limit: int
) -> SearchResult | None:
    """None if even all of `ranked` do not restore the outputs. Keeping none is known to fail.

    With the k culprits ranked first this takes about k experiments, and otherwise about
    k log(n). Two things go on past `limit`: finding a first set that works, and trying that
    set without each of the first `suspects` layers, so that none of them is blamed unproven.
    """
    known = {frozenset[str](): False}

    def works(layers: Sequence[str]) -> bool:
        kept = frozenset(layers)
        if kept not in known:
            known[kept] = restores(kept)
        return known[kept]

    failing, count = 0, 1
    while not works(ranked[:count]):
        if count >= len(ranked):
            return None
        failing, count = count, min(2 * count, len(ranked))
    while count - failing > 1 and len(known) <= limit:
        middle = (failing + count) // 2
        failing, count = (failing, middle) if works(ranked[:middle]) else (middle, count)

    # Rounding errors can cancel, so a layer that was needed may not be once another is dropped.
    # The sweeps therefore go on until one drops nothing.
    kept, before = list(ranked[:count]), None
    while len(kept) != before:
        before, end, run = len(kept), len(kept), 1
        while end:
            start = max(end - run, 0)
            rest = kept[:start] + kept[end:]
            if len(known) > limit and frozenset(rest) not in known:
                return _without_unneeded(kept, ranked[:suspects], works)
            if works(rest):
                kept, end, run = rest, start, 2 * run
            elif end - start > 1:
                run = (end - start) // 2
            else:
                end, run = start, 1
    return SearchResult(kept, needed=kept)


def _without_unneeded(
    kept: list[str], suspects: Sequence[str], works: Callable[[Sequence[str]], bool]
) -> SearchResult:
    for suspect in suspects:
        if works(rest := [layer for layer in kept if layer != suspect]):
            kept = rest
    return SearchResult(kept, needed=[layer for layer in kept if layer in suspects])
