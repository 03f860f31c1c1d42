"""Judges a sample's outputs against the reference's: by their parts, or by the chosen metrics."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from tensortap.ops.tensors import Array
from tensortap.pipeline.analysis.verdict.metrics import (
    BOXES,
    COSINE,
    EXACT,
    METRICS,
    Criterion,
    Metric,
    are_probabilities,
    for_labels,
    parse_criterion,
    top1,
)
from tensortap.pipeline.analysis.verdict.origins import UNKNOWN, Kind, Origin, is_index_type
from tensortap.pipeline.analysis.verdict.parts import Part, parts_of
from tensortap.pipeline.analysis.verdict.records import (
    NEXT_TO_ZERO,
    SNR,
    Judgement,
    OutputRecord,
    PartVerdict,
    Score,
)
from tensortap.pipeline.errors import UserError, did_you_mean, dims, listing
from tensortap.pipeline.stats.deviation import INCOMPARABLE, Deviation

_UNLIKELY = 0.01  # a probability that no threshold in use would pass


def _count_ratio(reference: Array, other: Array, _: float) -> tuple[float, float]:
    """A list of places has a row for each detection, and a list of counts their sum."""
    fewer, more = sorted(len(x) if x.ndim > 1 else int(x.sum()) for x in (reference, other))
    return (fewer, more) if more else (1, 1)


_AS_MANY = Metric("count", 0.8, _count_ratio, any_shape=True)


class BadMetric(UserError):
    """It does not suit the output, which no other sample and no kept layer can change."""


@dataclass(frozen=True, slots=True)
class Judge:
    """`min_snr` is the limit of an output for which no metric is chosen.

    No SNR is held against an error that is under `floor` throughout.
    """

    criteria: tuple[Criterion, ...] = ()
    min_snr: float = METRICS[SNR].limit
    floor: float = 0.0

    @classmethod
    def of(cls, metrics: Iterable[str], min_snr: float, outputs: Collection[str]) -> Self:
        criteria = tuple(map(parse_criterion, metrics))
        for name in (criterion.output for criterion in criteria):
            if name is not None and name not in outputs:
                raise UserError(
                    f"--metric names {name!r}, which is no output.{did_you_mean(name, outputs)} "
                    f"The outputs are {listing(outputs)}."
                )
        return cls(criteria, min_snr)

    def sample(
        self,
        reference: Mapping[str, Array],
        other: Mapping[str, Array] | None,
        origins: Mapping[str, Origin],
    ) -> Judgement:
        """`other` is None where the model could not be run to its end."""
        records, faint = dict[str, OutputRecord](), dict[str, OutputRecord]()
        for name, exact in reference.items():
            origin = origins.get(name, UNKNOWN)
            record = self.output(name, exact, None if other is None else other[name], origin)
            if record.ok and exact.size and (exact != exact).all():
                record = self.output(name, exact, None, UNKNOWN)
                record = replace(record, explanation=f"{name} is all NaN, in the reference too")
            is_faint = exact.dtype.kind == "f" and all(
                _is_next_to_zero(source.kind, record.deviation) for source in origin.sources
            )
            (faint if is_faint else records)[name] = record
        failed, if_faint = (any(not r.ok for r in kind.values()) for kind in (records, faint))
        return Judgement(1, int(failed), int(if_faint and not failed), records, faint)

    def output(
        self, name: str, reference: Array, other: Array | None, origin: Origin
    ) -> OutputRecord:
        kinds = {source.kind for source in origin.sources}
        is_index = kinds <= {"indices", "counts"} or (
            origin is UNKNOWN and is_index_type(reference.dtype)
        )
        criteria = self._criteria(name, is_index, kinds)
        if other is None or other.shape != reference.shape:
            words = "cannot be computed" if other is None else _other_shape(reference, other)
            if other is not None and np.isfinite(reference).all() and not np.isfinite(other).all():
                other, words = None, f"{words}, and has NaN or infinity"
            scores = tuple(self._score(name, c, reference, other, []) for c in criteria)
            return OutputRecord(INCOMPARABLE, scores, -math.inf, explanation=f"{name} {words}")
        found = [_Measured.of(part, is_index) for part in parts_of(reference, other, origin)]
        deviation = found[0].deviation if len(found) == 1 else Deviation.of(reference, other)
        judged = [part for part in found if not part.is_next_to_zero] or found
        worst = min(judged, key=lambda part: part.snr_db)
        agreement = None
        if not is_index and _are_classes(name, reference, kinds):
            agreement = Score("top1", 0, *top1(reference, other))
        return OutputRecord(
            deviation,
            tuple(self._score(name, criterion, reference, other, judged) for criterion in criteria),
            worst.snr_db,
            tuple(part.verdict(is_judged=any(part is x for x in judged)) for part in found),
            worst.explanation(name, is_whole=len(found) == 1),
            agreement,
        )

    def _criteria(self, name: str, is_index: bool, kinds: set[Kind]) -> list[Criterion]:
        """Label 100 for label 101 would be 40 dB, so indices are judged by the share unchanged.

        The counts and places of detections follow from those, and are judged only by their name.
        """
        for_all = (None,) if kinds != {"counts"} else ()
        if chosen := [x for x in self.criteria if x.output in (*for_all, name)]:
            return [x._replace(metric=for_labels(x.metric)) for x in chosen] if is_index else chosen
        if kinds == {"detections"}:
            return [Criterion(name, METRICS[BOXES], None)]
        if kinds == {"counts"}:
            return [Criterion(name, _AS_MANY, None)]
        share = 1 - 10 ** (-max(self.min_snr, 0) / 10)
        return [
            Criterion(name, METRICS[EXACT], share)
            if is_index
            else Criterion(name, METRICS[SNR], None)
        ]

    def _score(
        self,
        name: str,
        criterion: Criterion,
        reference: Array,
        other: Array | None,
        parts: "list[_Measured]",
    ) -> Score:
        """A new NaN or infinity fails every metric, and another shape all that need the same."""
        _, metric, limit = criterion
        if limit is None:
            limit = self.min_snr if metric.name == SNR else metric.limit
        if metric.name == SNR:
            snr = min((part.snr_db for part in parts), default=-math.inf)
            error = max((part.deviation.max_abs_error for part in parts), default=math.inf)
            return Score(SNR, limit, snr, pooled=False, negligible=error < self.floor)
        is_broken = any(part.deviation.non_finite for part in parts)
        if other is None or is_broken or not (parts or metric.any_shape):
            return Score(
                metric.name, limit, math.nan, 1, metric.higher_is_better, metric.name != COSINE
            )
        if metric.measure is None:
            return Score(COSINE, limit, min(part.deviation.cosine for part in parts), pooled=False)
        try:
            with np.errstate(all="ignore"):
                total, count = metric.measure(reference, other, metric.parameter or 0)
        except (TypeError, ValueError) as error:
            raise BadMetric(
                f"--metric {metric.name} cannot judge {name!r} {dims(reference.shape)}: {error}. "
                f"Name the output that it is for, as in OUTPUT={metric.name}."
            ) from None
        return Score(metric.name, limit, float(total), float(count), metric.higher_is_better)


class _Measured(NamedTuple):
    """Of indices, `changed` counts those that differ, and the SNR is that share's."""

    part: Part
    deviation: Deviation
    changed: int | None

    @classmethod
    def of(cls, part: Part, is_index: bool) -> "_Measured":
        counts = is_index or part.kind == "indices"
        changed = int(np.count_nonzero(part.reference != part.other)) if counts else None
        return cls(part, Deviation.of(part.reference, part.other), changed)

    @property
    def snr_db(self) -> float:
        if self.changed and not self.deviation.non_finite:
            return 10 * math.log10(self.deviation.size / self.changed)
        return self.deviation.snr_db

    @property
    def is_next_to_zero(self) -> bool:
        return _is_next_to_zero(self.part.kind, self.deviation)

    def verdict(self, is_judged: bool) -> PartVerdict:
        part = self.part
        return PartVerdict(part.name, part.axis, part.start, part.stop, self.snr_db, not is_judged)

    def explanation(self, output: str, is_whole: bool) -> str:
        part, found = self.part, self.deviation
        subject, plural = output, not is_whole and part.stop - part.start > 1
        if not is_whole:
            span = (
                f"channels {part.start} to {part.stop - 1}" if plural else f"channel {part.start}"
            )
            subject = f"{span} of {output}" + (f" ({part.name})" if part.name else "")
            subject += f", on axis {part.axis}," if part.axis != 1 else ""
        be, have = ("are", "have") if plural else ("is", "has")
        if found.new_non_finite:
            return f"{subject} {have} {found.new_non_finite}"
        if found.turned_finite:
            places = f"{found.turned_finite:,} places"
            return f"{subject} {be} finite in {places} where the reference is not"
        if self.changed:
            return f"{subject} {have} changed in {self.changed:,} of {found.size:,} values"
        if found.signal and not found.energy:
            return f"{subject} {be} all zero"
        return f"{subject} {be} at {self.snr_db:.1f} dB"


def _is_next_to_zero(kind: Kind, deviation: Deviation) -> bool:
    bound = _UNLIKELY if kind == "probabilities" else NEXT_TO_ZERO
    return deviation.peak < bound and deviation.max_abs_error < bound


def _are_classes(name: str, reference: Array, kinds: Collection[str]) -> bool:
    """Whether the last axis plainly holds the probabilities or the logits of classes."""
    has_classes = reference.ndim > 0 and reference.shape[-1] > 1 and reference.size > 0
    are_logits = "logit" in name.lower() or set(kinds) == {"logits"}
    return has_classes and (are_logits or are_probabilities(reference))


def _other_shape(reference: Array, other: Array) -> str:
    return f"has the shape {dims(other.shape)}, not {dims(reference.shape)}"
