"""Searches for a set of layers that restores the outputs, and from which none can be dropped."""

from collections.abc import Callable, Sequence
from typing import NamedTuple


class Found(NamedTuple):
    """`minimal` is False where the limit ended the search before each layer was shown needed."""

    layers: list[str]
    minimal: bool


def search(
    ranked: Sequence[str], restores: Callable[[frozenset[str]], bool], limit: int
) -> Found | None:
    """None if even all of `ranked` do not restore the outputs. Keeping none is known to fail.

    With the k culprits ranked first this takes about k experiments, and otherwise about
    k log(n). Only the log(n) that find a first working set may go past `limit`.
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
                return Found(kept, minimal=False)
            if works(rest):
                kept, end, run = rest, start, 2 * run
            elif end - start > 1:
                run = (end - start) // 2
            else:
                end, run = start, 1
    return Found(kept, minimal=True)
