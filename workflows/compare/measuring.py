"""Measures each pair: by its values where both sides have them, and by its statistics otherwise."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tensortap.ops.tensors import Array
from tensortap.pipeline.analysis.verdict.records import SNR, OutputVerdict
from tensortap.pipeline.analysis.verdict.side_by_side import Difference
from tensortap.pipeline.errors import dims
from tensortap.pipeline.stats.deviation import Deviation
from tensortap.workflows.compare.batches import without_batch
from tensortap.workflows.compare.layouts import same_shape, unpacked
from tensortap.workflows.compare.limits import Limits
from tensortap.workflows.compare.matching import Pair
from tensortap.workflows.compare.statistics import as_row, gap, mean_std_of
from tensortap.workflows.formats.side import Entry, MeanStd

# Indices, shapes and masks: one that is off by 1 is as wrong as any other.
_DISCRETE = ("int32", "int64", "bool")
# A layout must do this much better than the plain order, or it only happens to fit a wrong tensor.
_CONVINCING_DB = 10


@dataclass(frozen=True, slots=True)
class Measurement:
    """`basis` is "values", "figures" or "shape". A `silent` pair agrees even in a broken run.

    `fault` says in words what is wrong, where the SNR does not. `compared` are the two sides'
    values as they were lined up.
    """

    pair: Pair
    basis: str
    snr_db: float
    ok: bool
    silent: bool = False
    cosine: float | None = None
    max_abs_error: float | None = None
    statistics: tuple[MeanStd, MeanStd] | None = None
    layout: str | None = None
    fault: str | None = None
    compared: tuple[Entry, Entry] | None = None


def measure_all(pairs: Sequence[Pair], limits: Limits) -> tuple[list[Measurement], int | None]:
    """Of the pairs that have anything to compare. Also the sample, if one side ran a batch."""
    sides, sample = without_batch([(pair.reference, pair.other) for pair in pairs])
    found = (_measure(pair, *entries, limits) for pair, entries in zip(pairs, sides, strict=True))
    return [measurement for measurement in found if measurement], sample


def _measure(pair: Pair, ours: Entry, theirs: Entry, limits: Limits) -> Measurement | None:
    if not all(entry.values or entry.statistics for entry in (ours, theirs)):
        return None
    if (ours.dtype == "int8") != (theirs.dtype == "int8"):  # raw codes, whose scale is unknown
        return None
    best = None
    may_be_permuted = not (_have_values(ours, theirs) or (ours.returned and theirs.returned))
    if same_shape(ours, theirs) or (may_be_permuted and _permuted(ours, theirs)):
        best = _measure_plain(pair, ours, theirs, limits)
        if best.ok or best.basis == "figures":
            return best
    needed = -math.inf if best is None else best.snr_db + _CONVINCING_DB
    for layout, entries in _layouts(ours, theirs):
        found = replace(_measure_plain(pair, *entries, limits), layout=layout)
        if found.ok:
            return found
        if best is None or found.snr_db > needed:
            best, needed = found, found.snr_db
    fault = f"its shape is {dims(theirs.shape)}, not {dims(ours.shape)}"
    return best or Measurement(pair, "shape", -math.inf, False, fault=fault)


def _layouts(ours: Entry, theirs: Entry) -> Iterator[tuple[str, tuple[Entry, Entry]]]:
    """Either side may be the packed one, but a store's values always lie as its shape says."""
    differ = ours.shape != theirs.shape and not (ours.returned and theirs.returned)
    if differ or theirs.layer is None:
        yield from ((name, (ours, plain)) for name, plain in unpacked(theirs, ours.shape))
    if differ or ours.layer is None:
        yield from ((name, (plain, theirs)) for name, plain in unpacked(ours, theirs.shape))


def _permuted(ours: Entry, theirs: Entry) -> bool:
    """Whether one has its channels last, which leaves the statistics as they are."""
    shapes = (ours.shape, theirs.shape)
    return any(len(a) > 3 and (a[0], *a[2:], a[1]) == b for a, b in (shapes, shapes[::-1]))


def _have_values(ours: Entry, theirs: Entry) -> bool:
    return bool(ours.values and theirs.values)


def _measure_plain(pair: Pair, ours: Entry, theirs: Entry, limits: Limits) -> Measurement:
    discrete = _is_discrete(pair)
    if ours.values and theirs.values:
        runs = (Difference.of(*run, discrete) for run in _in_step(ours.values(), theirs.values()))
        difference = functools.reduce(Difference.merge, runs, Difference(Deviation()))
        return replace(measured(pair, difference, limits), compared=(ours, theirs))
    first, second = (
        e.statistics or mean_std_of(e.values() if e.values else ()) for e in (ours, theirs)
    )
    error, scale = map(float, gap(np.array(as_row(first)), np.array(as_row(second))))
    snr = math.inf if not error else _decibels(scale / error)
    ok = snr >= limits.min_snr_db or error <= limits.floor
    silent = ok and (discrete or scale <= limits.floor or snr < limits.min_snr_db)
    return Measurement(pair, "figures", snr, ok, silent, statistics=(first, second))


def _is_discrete(pair: Pair) -> bool:
    return pair.reference.dtype in _DISCRETE or pair.other.dtype in _DISCRETE


def with_verdict(found: Measurement, output: OutputVerdict | None) -> Measurement:
    """The judge has the last word on an output."""
    if output is None or output.ok == found.ok:
        return found
    fault = output.explanation if output.metric == SNR else None
    fault = fault or f"its {output.metric} is {output.value:.6g}, and the limit is {output.limit:g}"
    return replace(found, ok=not found.ok, silent=False, fault=fault if found.ok else None)


def measured(pair: Pair, difference: Difference, limits: Limits) -> Measurement:
    deviation, discrete = difference.deviation, _is_discrete(pair)
    differing = difference.differing if discrete else 0
    ok = deviation.snr_db >= limits.min_snr_db or deviation.max_abs_error <= limits.floor
    fault = _non_finite(deviation)
    if differing:
        ok = _decibels(math.sqrt(deviation.size / differing)) >= limits.min_snr_db
        fault = f"{differing:,} of its {deviation.size:,} values differ"
    tiny = deviation.peak <= limits.floor or deviation.snr_db < limits.min_snr_db
    return Measurement(
        pair,
        "values",
        deviation.snr_db,
        ok,
        silent=ok and (discrete or tiny),
        cosine=deviation.cosine,
        max_abs_error=deviation.max_abs_error,
        fault=None if ok else fault,
    )


def _non_finite(deviation: Deviation) -> str | None:
    if deviation.new_non_finite:
        return f"it has {deviation.new_non_finite}"
    if deviation.turned_finite:
        return f"{deviation.turned_finite:,} of its values are finite, and the reference's are not"
    return None


def _decibels(ratio: float) -> float:
    return 20 * math.log10(ratio) if ratio > 0 else -math.inf


def _in_step(ours: Iterator[Array], theirs: Iterator[Array]) -> Iterator[tuple[Array, Array]]:
    """Runs of equal length, from sides that have the same size and are cut in different places."""
    second: Array = np.empty(0)
    for first in ours:
        while first.size:
            if not second.size:
                second = next(theirs)
            count = min(first.size, second.size)
            yield first[:count], second[:count]
            first, second = first[count:], second[count:]
