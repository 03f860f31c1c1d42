"""What the judge notes of the outputs of any number of samples, and the verdict that follows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Self

from tensortap.pipeline.stats.deviation import Deviation

SNR = "snr"
NEXT_TO_ZERO = 1e-3
FAILED, PASSED, FAINT = range(3)  # the order in which samples rank


@dataclass(frozen=True, slots=True)
class Failure:
    """A sample that could not be judged."""

    sample: str
    error: str


@dataclass(frozen=True, slots=True)
class Score:
    """A metric's `total` over a `count`. One that is not `pooled` is that of the worst sample.

    A `negligible` error passes whatever its value.
    """

    metric: str
    limit: float
    total: float
    count: float = 1
    higher_is_better: bool = True
    pooled: bool = True
    negligible: bool = False

    @property
    def value(self) -> float:
        """Perfect where there was nothing to count, such as no detection on either side."""
        return self.total / self.count if self.count else float(self.higher_is_better)

    @property
    def ok(self) -> bool:
        """Never for NaN."""
        passes = self.value >= self.limit if self.higher_is_better else self.value <= self.limit
        return passes or self.negligible

    def merge(self, following: Self) -> Self:
        if self.pooled:
            return replace(
                self, total=self.total + following.total, count=self.count + following.count
            )
        return min(self, following, key=lambda x: (x.ok, not math.isnan(x.value), x.value))


@dataclass(frozen=True, slots=True)
class PartVerdict:
    """A part that is `next_to_zero` on both sides is not judged."""

    name: str | None
    axis: int
    start: int
    stop: int
    snr_db: float
    next_to_zero: bool = False


@dataclass(frozen=True, slots=True)
class MetricVerdict:
    metric: str
    value: float
    limit: float
    ok: bool


@dataclass(frozen=True, slots=True)
class OutputVerdict:
    """The fields are the JSON keys. `metric`, `value` and `limit` are the deciding metric's.

    `worst_snr_db` is that of the worst part in the worst sample, whose `parts` these are.
    """

    name: str
    snr_db: float
    cosine: float
    max_abs_error: float
    nan: int
    inf: int
    metric: str | None = None
    value: float | None = None
    limit: float | None = None
    ok: bool | None = None
    metrics: tuple[MetricVerdict, ...] = ()
    top1: float | None = None
    worst_snr_db: float | None = None
    parts: tuple[PartVerdict, ...] = ()
    explanation: str | None = None


@dataclass(frozen=True, slots=True)
class OutputRecord:
    """`snr_db`, `parts` and `explanation` are of the worst sample."""

    deviation: Deviation
    scores: tuple[Score, ...]
    snr_db: float
    parts: tuple[PartVerdict, ...] = ()
    explanation: str | None = None
    top1: Score | None = None

    @property
    def ok(self) -> bool:
        return all(score.ok for score in self.scores)

    def merge(self, following: Self) -> Self:
        return replace(
            min(self, following, key=lambda record: record.snr_db),
            deviation=self.deviation.merge(following.deviation),
            scores=tuple(map(Score.merge, self.scores, following.scores)),
            top1=self.top1 and following.top1 and self.top1.merge(following.top1),
        )

    def warnings(self, name: str) -> Iterator[str]:
        for score in self.scores:
            if score.metric == SNR and self.deviation.size and self.deviation.peak < NEXT_TO_ZERO:
                yield (
                    f"The output {name!r} is next to zero in the reference (at most "
                    f"{self.deviation.peak:.3g}), so its SNR says little. "
                    "Give inputs on which the model finds something."
                )
            if not score.count:
                yield (
                    f"{score.metric} finds nothing in {name!r} on either side, so it passes "
                    "whatever the values. Give inputs on which the model finds something."
                )

    def verdict(self, name: str) -> OutputVerdict:
        metrics = tuple(MetricVerdict(s.metric, s.value, s.limit, s.ok) for s in self.scores)
        found, deciding = self.deviation, min(metrics, key=lambda metric: metric.ok)
        return OutputVerdict(
            *(name, found.snr_db, found.cosine, found.max_abs_error, found.nan, found.inf),
            *(deciding.metric, deciding.value, deciding.limit, deciding.ok, metrics),
            top1=self.top1.value if self.top1 else None,
            worst_snr_db=self.snr_db,
            parts=self.parts,
            explanation=None if deciding.ok else self.explanation,
        )


@dataclass(frozen=True, slots=True)
class Judgement:
    """Of any number of samples. The default is that of none.

    Where an output is next to zero on both sides, as on a blank page, its error says little. Such
    samples are `faint`, and count only if the output is no larger in any other sample.
    """

    samples: int = 0
    failed: int = 0
    failed_if_faint: int = 0
    records: dict[str, OutputRecord] = field(default_factory=dict)
    faint: dict[str, OutputRecord] = field(default_factory=dict)

    def merge(self, following: "Judgement") -> "Judgement":
        return Judgement(
            self.samples + following.samples,
            self.failed + following.failed,
            self.failed_if_faint + following.failed_if_faint,
            _merged(self.records, following.records),
            _merged(self.faint, following.faint),
        )

    @property
    def counted(self) -> dict[str, OutputRecord]:
        return self.faint | self.records

    @property
    def ok(self) -> bool:
        return all(record.ok for record in self.counted.values())

    @property
    def verdict(self) -> str:
        return "ok" if self.ok else "degraded"

    @property
    def degraded_samples(self) -> int:
        always_faint = (record for name, record in self.faint.items() if name not in self.records)
        return self.failed + self.failed_if_faint * any(not record.ok for record in always_faint)

    @property
    def snr_db(self) -> float:
        """Of the worst part of any output, in any sample."""
        return min((record.snr_db for record in self.counted.values()), default=math.inf)

    @property
    def rank(self) -> tuple[int, float]:
        """Of one sample, the worst first. A faint output decides only where there is no other."""
        records = (self.records or self.faint).values()
        order = FAILED if self.failed else PASSED if self.records else FAINT
        return order, min((record.snr_db for record in records), default=math.inf)

    def warnings(self) -> Iterator[str]:
        for name, record in self.counted.items():
            yield from record.warnings(name)

    def outputs(self, names: tuple[str, ...]) -> tuple[OutputVerdict, ...]:
        counted = self.counted
        return tuple(
            counted[name].verdict(name) for name in dict.fromkeys(names) if name in counted
        )


def _merged(
    earlier: dict[str, OutputRecord], later: dict[str, OutputRecord]
) -> dict[str, OutputRecord]:
    both = {name: earlier[name].merge(later[name]) for name in earlier.keys() & later.keys()}
    return earlier | later | both
