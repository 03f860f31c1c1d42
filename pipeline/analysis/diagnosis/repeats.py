"""Finds the layers that repeat one fault, as a transformer's blocks do. They are tried as one."""

from collections import defaultdict
from collections.abc import Hashable, Mapping

from tensortap.pipeline.analysis.diagnosis.error_profile import ErrorProfile
from tensortap.pipeline.analysis.diagnosis.ranges import POOR_DB
from tensortap.pipeline.analysis.diagnosis.suspects import local_snr

_MIN_REPEATS = 5


def repeats(profile: ErrorProfile, scores: Mapping[str, float]) -> dict[str, tuple[str, ...]]:
    """For each layer of `scores`, those that are kept or dropped with it, in execution order.

    A fault of range takes in all the layers that its tensors reach. Other suspects are alike if
    their operators are, and those of their neighbours.
    """
    wiring, origins = profile.wiring, dict[str, tuple[Hashable, str]]()
    alike = defaultdict[Hashable, dict[str, str]](dict)  # each layer, with where its fault starts
    for name, layer in wiring.layers.items():
        if name in scores and (faults := list(profile.ranges.faults(name))):
            earlier = (origins[fault.tensor] for fault in faults if fault.tensor in origins)
            kind, first = origin = next(earlier, ((layer.op, faults[0].kind), name))
            origins |= dict.fromkeys((fault.tensor for fault in faults), origin)
            alike[kind][name] = first
    groups = [tuple(x) for x in alike.values() if len(set(x.values())) >= _MIN_REPEATS]
    grouped, placed = (
        {name for group in groups for name in group},
        defaultdict[Hashable, list[str]](list),
    )
    for name, layer in wiring.layers.items():
        if scores.get(name, POOR_DB) < POOR_DB and name not in grouped:
            writers = (wiring.writers[x] for x in layer.reads if x in wiring.writers)
            readers = (reader for x in layer.writes for reader in wiring.readers[x])
            around = (frozenset(wiring.layers[x].op for x in side) for side in (writers, readers))
            placed[layer.op, tuple(around)].append(name)
    places = [tuple(names) for names in placed.values() if len(names) >= _MIN_REPEATS]
    if groups or any(
        all(local_snr(profile, wiring.layers[x]) < POOR_DB for x in p) for p in places
    ):
        groups += places
    return {name: (name,) for name in scores} | {name: group for group in groups for name in group}
