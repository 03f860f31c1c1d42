"""The TransData summary, whichever source it was made from. The fields are the JSON keys."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, Self

from tensortap.ops.tensors import Shape
from tensortap.pipeline.analysis.transdata.advice import advice_for
from tensortap.pipeline.analysis.transdata.classifier import Category, Reason, Verdict
from tensortap.pipeline.analysis.transdata.flow import Repacking
from tensortap.pipeline.store.strict_json import fields_of

TimeSource = Literal["device", "host"]

_DECIMALS = 6


@dataclass(frozen=True, slots=True)
class Culprit:
    """What must change for some conversions to go."""

    cause: str | None
    cause_op: str | None
    reason: Reason
    guessed: bool

    @classmethod
    def of(cls, verdict: Verdict, guessed: bool) -> Self:
        name, op = (verdict.cause.name, verdict.cause.op) if verdict.cause else (None, None)
        return cls(name, op, verdict.reason, guessed)


@dataclass(frozen=True, slots=True)
class ConversionRow:
    """One run of one conversion. Without formats, nothing but its time is known.

    One that only returns to a heavy format has the culprit of the avoidable one that it `undoes`.
    With a model, `predicted` is its name there, and `removed_by` the rewrite that would remove it.
    """

    name: str
    duration_us: float
    input_format: str | None = None
    output_format: str | None = None
    shape: Shape | None = None
    bytes: int | None = None
    category: Category | None = None
    cause: str | None = None
    cause_op: str | None = None
    reason: Reason | None = None
    guessed: bool | None = None
    undoes: Culprit | None = None
    predicted: str | None = None
    removed_by: str | None = None
    advice: str | None = None

    @property
    def culprit(self) -> Culprit | None:
        if self.reason is None:
            return None
        return Culprit(self.cause, self.cause_op, self.reason, bool(self.guessed))

    @property
    def charged_to(self) -> Culprit | None:
        """The culprit whose fix would remove it."""
        return self.undoes or (self.culprit if self.reason and self.reason.avoidable else None)


@dataclass(frozen=True, slots=True)
class Saving(Culprit):
    """The conversions that one change would remove."""

    count: int
    duration_us: float
    percent: float


@dataclass(frozen=True, slots=True)
class CategorySummary:
    percent: float
    advice: Sequence[str]


@dataclass(frozen=True, slots=True)
class AppliedRewrite:
    """What it is predicted to save, and the multiply-accumulates that it adds."""

    name: str
    layers: Sequence[str]
    conversions: int
    bytes: int
    work: int


@dataclass(frozen=True, slots=True, kw_only=True)
class LayoutFix:
    """All but `snr_db`, the written file's against the model, are predictions."""

    path: str
    count_before: int
    count_after: int
    bytes_before: int
    bytes_after: int
    work_before: int
    work_after: int
    snr_db: float
    rewrites: Sequence[AppliedRewrite]
    remaining: Sequence[ConversionRow]


@dataclass(frozen=True, slots=True)
class TransDataSummary:
    """`count` is of the conversions that ran. A table of totals has no `conversions` for them.

    `categories` is empty where there are conversions and none has formats.
    """

    time_source: TimeSource
    total_us: float
    transdata_us: float
    percent: float
    count: int
    categories: dict[Category, CategorySummary]
    conversions: Sequence[ConversionRow] = ()
    ranking: Sequence[Saving] = ()
    fix: LayoutFix | None = None
    aipp_config: str | None = None

    @property
    def guessed(self) -> bool:
        return any(row.guessed for row in self.conversions)


class ConversionCollector:
    """Charges each conversion to the culprit whose fix would remove it."""

    def __init__(self) -> None:
        self._rows: list[ConversionRow] = []

    def add_unknown(self, name: str, duration_us: float) -> None:
        self._rows.append(ConversionRow(name, duration_us))

    def add(
        self,
        name: str,
        duration_us: float,
        repacking: Repacking,
        verdict: Verdict,
        predicted: str | None,
    ) -> None:
        guessed = predicted is None
        category, culprit = verdict.reason.category, fields_of(Culprit.of(verdict, guessed))
        left = verdict.undoes
        undoes = Culprit.of(left, guessed) if left and left.reason.avoidable else None
        self._rows.append(
            ConversionRow(
                name,
                duration_us,
                *repacking,
                category,
                **culprit,
                undoes=undoes,
                predicted=predicted,
            )
        )

    def summary(self, source: TimeSource, total_us: float) -> TransDataSummary:
        rows, ranking, categories = self._rows, [], {}
        charges = defaultdict[Culprit, list[float]](list)
        for row in rows:
            if culprit := row.charged_to:
                charges[culprit].append(row.duration_us)
        for culprit, times in sorted(charges.items(), key=lambda item: -added(item[1])):
            time = added(times)
            share = percent(time, total_us)
            ranking.append(
                Saving(**fields_of(culprit), count=len(times), duration_us=time, percent=share)
            )
        if not rows or any(row.reason for row in rows):
            for category in Category:
                own = rows_in(category, rows)
                advice = advice_for(category, {row.reason for row in own if row.reason})
                categories[category] = CategorySummary(percent(time_of(own), total_us), advice)
        time = time_of(rows)
        share = percent(time, total_us)
        return TransDataSummary(source, total_us, time, share, len(rows), categories, rows, ranking)


def percent(duration_us: float, total_us: float) -> float:
    return 100 * duration_us / total_us if total_us else 0.0


def added(durations: Iterable[float]) -> float:
    return round(math.fsum(durations), _DECIMALS)


def time_of(rows: Iterable[ConversionRow]) -> float:
    return added(row.duration_us for row in rows)


def rows_in(category: Category, rows: Iterable[ConversionRow]) -> list[ConversionRow]:
    return [row for row in rows if (row.category or Category.OTHER) is category]
