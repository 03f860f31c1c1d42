"""The TransData summary, whichever source it was made from. The fields are the JSON keys."""

import itertools
import math
import operator
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, NamedTuple, Self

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


@dataclass(slots=True, unsafe_hash=True)  # there may be a million, and a frozen one takes longer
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

    @classmethod
    def of(cls, name: str, repacking: Repacking, verdict: Verdict, predicted: str | None) -> Self:
        """With no time yet."""
        guessed, left = predicted is None, verdict.undoes
        cause, op = (verdict.cause.name, verdict.cause.op) if verdict.cause else (None, None)
        undoes = Culprit.of(left, guessed) if left and left.reason.avoidable else None
        source, result, shape, size = repacking
        why = verdict.reason.category, cause, op, verdict.reason, guessed
        return cls(name, 0.0, source, result, shape, size, *why, undoes=undoes, predicted=predicted)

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


_ALL_BUT_THE_TIME = operator.attrgetter(
    *(field.name for field in fields(ConversionRow) if field.name != "duration_us")
)


class Runs(NamedTuple):
    """The times of one conversion. `key` has the other fields of its `row`."""

    row: ConversionRow
    key: tuple[Any, ...]
    durations_us: list[float]


def grouped(rows: Iterable[ConversionRow]) -> list[Runs]:
    collector = ConversionCollector()
    for row in rows:
        collector.runs_of(row).durations_us.append(row.duration_us)
    return list(collector.runs.values())


class ConversionCollector:
    """Charges each conversion to the culprit whose fix would remove it."""

    def __init__(self) -> None:
        self._rows: list[ConversionRow] = []
        self.runs: dict[tuple[Any, ...], Runs] = {}

    def runs_of(self, row: ConversionRow) -> Runs:
        key = _ALL_BUT_THE_TIME(row)
        return self.runs.get(key) or self.runs.setdefault(key, Runs(row, key, []))

    def add(self, runs: Runs, duration_us: float) -> None:
        runs.durations_us.append(duration_us)
        self._rows.append(ConversionRow(runs.key[0], duration_us, *runs.key[1:]))

    def summary(self, source: TimeSource, total_us: float) -> TransDataSummary:
        every, ranking, categories = self.runs.values(), [], {}
        charges = defaultdict[Culprit, list[float]](list)
        for row, _, times in every:
            if culprit := row.charged_to:
                charges[culprit] += times
        for culprit, times in sorted(charges.items(), key=lambda item: -added(item[1])):
            time = added(times)
            share = percent(time, total_us)
            ranking.append(
                Saving(**fields_of(culprit), count=len(times), duration_us=time, percent=share)
            )
        if not every or any(runs.row.reason for runs in every):
            for category in Category:
                own = runs_in(category, every)
                advice = advice_for(category, {x.row.reason for x in own if x.row.reason})
                categories[category] = CategorySummary(percent(_time_in(own), total_us), advice)
        time, rows = _time_in(every), self._rows
        share = percent(time, total_us)
        return TransDataSummary(source, total_us, time, share, len(rows), categories, rows, ranking)


def percent(duration_us: float, total_us: float) -> float:
    return 100 * duration_us / total_us if total_us else 0.0


def added(durations: Iterable[float]) -> float:
    return round(math.fsum(durations), _DECIMALS)


def time_of(rows: Iterable[ConversionRow]) -> float:
    return added(row.duration_us for row in rows)


def runs_in(category: Category, every: Iterable[Runs]) -> list[Runs]:
    return [runs for runs in every if (runs.row.category or Category.OTHER) is category]


def _time_in(every: Iterable[Runs]) -> float:
    return added(itertools.chain.from_iterable(runs.durations_us for runs in every))
