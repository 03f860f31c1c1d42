"""A program as it runs in one precision and with certain taps. Later runs find it here."""

import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tensortap.pipeline.chains import Chain, chained
from tensortap.pipeline.findings import Findings, StatisticsTap, Tap
from tensortap.pipeline.precision import Precision
from tensortap.pipeline.program import Program, Step
from tensortap.pipeline.sources import Source

_MOST_KEPT = 4  # of each program
_SEES_VALUES = object()


@dataclass(slots=True)
class Variant:
    """A constant one, such as a model's shape arithmetic, keeps the `findings` of its first run."""

    steps: tuple[Step | Chain, ...]
    is_constant: bool
    findings: Findings[Any] | None = None


_variants = weakref.WeakKeyDictionary[Program, dict[tuple[object, ...], Variant]]()


def variant_of(
    program: Program,
    precision: Precision,
    taps: Mapping[str, Tap[Any]],
    sources: Mapping[str, Source],
) -> Variant:
    kept = _variants.get(program) or _variants.setdefault(program, {})
    given = map(taps.get, program.written)
    kinds = [t.record if isinstance(t, StatisticsTap) else t and _SEES_VALUES for t in given]
    if (variant := kept.get(key := (precision, *kinds))) is None:
        if len(kept) >= _MOST_KEPT:
            kept.clear()
        steps = chained(program.steps, precision, taps, {n: sources[n] for n in program.weights})
        varies = program.inputs or program.imports or program.exports or _SEES_VALUES in kinds
        variant = kept[key] = Variant(tuple(steps), is_constant=not varies)
    return variant
