"""From a model's errors to the layers that must be kept in float32."""

import logging
import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from tensortap.pipeline.analysis.diagnosis.error_profile import ErrorProfile
from tensortap.pipeline.analysis.diagnosis.ranges import POOR_DB
from tensortap.pipeline.analysis.diagnosis.repeats import repeats
from tensortap.pipeline.analysis.diagnosis.search import SearchResult, search
from tensortap.pipeline.analysis.diagnosis.summary import MoreLayers
from tensortap.pipeline.analysis.diagnosis.suspects import suspicion
from tensortap.pipeline.analysis.verdict.records import SNR, Judgement

_log = logging.getLogger(__name__)

# The limit grows with the evidence, so it cuts short a loss that is spread, and not many faults.
_EXPERIMENTS = 48
_EXPERIMENTS_PER_SUSPECT = 4
_EXPERIMENTS_PER_NOTE = 25
_TOLERATED_DB = 3.0  # that all overflows and lost constants together may cost
_NEAR_THE_LIMIT_DB = 6.0
_MORE_LAYERS = (2, 8, 32)


Groups: TypeAlias = Mapping[str, tuple[str, ...]]


class Deadline:
    """When searching is to stop. Ctrl-C brings that forward."""

    def __init__(self, seconds: float | None = None) -> None:
        self._end = math.inf if seconds is None else time.monotonic() + seconds
        self.was_met = False

    def check(self) -> None:
        if self.was_met or time.monotonic() >= self._end:
            raise TimeoutError


@dataclass(frozen=True, slots=True)
class KeepList:
    """`found` is None where no set of kept layers restores the outputs.

    `groups` has, for each layer, those that were tried as one with it.
    """

    profile: ErrorProfile
    found: SearchResult | None
    groups: Groups
    stopped: bool = False

    @classmethod
    def of(cls, profile: ErrorProfile, deadline: Deadline) -> "KeepList":
        """The fewest layers that pass the judge, and that leave no costly fault of range."""
        scores = suspicion(profile)
        groups = repeats(profile, scores)
        try:
            return cls(profile, _fewest(profile, scores, groups, deadline), groups)
        except (KeyboardInterrupt, TimeoutError):
            deadline.was_met = True
            return cls(profile, _best_so_far(profile, scores), groups, stopped=True)

    @property
    def added(self) -> list[str]:
        return self.found.layers if self.found else []

    @property
    def layers(self) -> list[str]:
        """In execution order, and with the layers that were kept from the start."""
        kept = self.profile.numerics.kept.union(self.added)
        return [name for name in self.profile.wiring.layers if name in kept]

    @property
    def outputs(self) -> Judgement:
        return self.profile.outputs_keeping(self.added)

    def more_layers(self) -> Iterator[MoreLayers]:
        """What the next suspects would buy, where the outputs have only just passed."""
        scores = (score for record in self.outputs.counted.values() for score in record.scores)
        is_near = any(x.metric == SNR and x.value < x.limit + _NEAR_THE_LIMIT_DB for x in scores)
        if self.stopped or not (self.added and is_near):
            return
        best, rest = (
            self.outputs.snr_db,
            [x for x in suspicion(self.profile) if x not in self.added],
        )
        for count in dict.fromkeys(min(count, len(rest)) for count in _MORE_LAYERS):
            if (snr := self.profile.outputs_keeping(self.added + rest[:count]).snr_db) > best + 1:
                yield MoreLayers(rest[:count], best := snr)


def _fewest(
    profile: ErrorProfile, scores: dict[str, float], groups: Groups, deadline: Deadline
) -> SearchResult | None:
    def searched(scores: dict[str, float], min_snr: float) -> SearchResult | None:
        units = {groups[name][0]: score for name, score in reversed(scores.items())}
        suspects = sum(score < POOR_DB for score in units.values())
        limit = _EXPERIMENTS + _EXPERIMENTS_PER_SUSPECT * suspects

        def members(chosen: Iterable[str]) -> list[str]:
            return [name for unit in chosen for name in groups[unit]]

        def restores(kept: frozenset[str]) -> bool:
            deadline.check()
            outputs = profile.outputs_keeping(members(kept))
            if profile.experiments % _EXPERIMENTS_PER_NOTE == 0:
                _log.info(f"{profile.experiments} experiments are done; the limit is {limit}.")
            return outputs.ok and outputs.snr_db >= min_snr

        ranked = list(dict.fromkeys(groups[name][0] for name in scores))
        found = search(ranked, suspects, restores, limit)
        return found and SearchResult(*map(members, found))

    found = SearchResult([], []) if profile.outputs.ok else searched(scores, -math.inf)
    if found is None:
        return None
    involved = {*found.layers, *_out_of_range(profile)}.intersection(scores)
    if (target := _snr_without_faults(profile, found.layers, involved)) is None:
        return found
    return searched({n: score for n, score in scores.items() if n in involved}, target) or found


def _best_so_far(profile: ErrorProfile, scores: dict[str, float]) -> SearchResult | None:
    """If no experiment has passed yet, all the suspects are tried, and then every layer."""
    passing = sorted((kept for kept, found in profile.tried.items() if found.ok), key=len)
    suspects = [name for name, score in scores.items() if score < POOR_DB]
    for kept in map(frozenset, (*passing[:1], suspects, scores)):
        if profile.outputs_keeping(kept).ok:
            return SearchResult([name for name in scores if name in kept], [])
    return None


def _out_of_range(profile: ErrorProfile) -> Iterator[str]:
    """The layers with such a fault, and those that would flush to zero what it saves."""
    wiring = profile.wiring
    for name, layer in wiring.layers.items():
        overflows_inside = name in profile.inside and profile.inside[name].error.non_finite
        if overflows_inside or any(profile.ranges.faults(name)):
            yield name
            zeroed = (t for t in layer.writes if t in profile.storage and profile.storage[t].zeroed)
            yield from (reader for tensor in zeroed for reader in wiring.readers[tensor])


def _snr_without_faults(
    profile: ErrorProfile, kept: Sequence[str], involved: set[str]
) -> float | None:
    """The SNR to reach, if the faults that remain cost too much.

    Several faults hide each other, so they are lifted all at once. A format with no bounds tells
    their cost from that of their layers' ordinary rounding.
    """
    if involved.issubset(kept):
        return None
    now = profile.outputs_keeping(kept).snr_db + _TOLERATED_DB
    unbounded = profile.outputs_with(replace(profile.numerics.keeping(kept), unbounded=True)).snr_db
    if now >= unbounded:
        return None
    reachable = min(unbounded, profile.outputs_keeping(involved).snr_db)
    return reachable - _TOLERATED_DB if now < reachable else None
