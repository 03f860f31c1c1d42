"""The TransData summary, whichever source it was made from."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal, Self

from tensortap.ops.tensors import Shape
from tensortap.pipeline.analysis.transdata.advice import advice_for
from tensortap.pipeline.analysis.transdata.classifier import Category, Reason, Verdict
from tensortap.pipeline.analysis.transdata.flow import Repacking

_DECIMALS = 6


@dataclass(frozen=True, slots=True)
class Culprit:
    """What must change for some conversions to go."""

    cause: str | None
    cause_op: str | None
    reason: str
    guessed: bool

    @classmethod
    def of(cls, verdict: Verdict, guessed: bool) -> Self:
        name, op = (verdict.cause.name, verdict.cause.op) if verdict.cause else (None, None)
        return cls(name, op, verdict.reason.value, guessed)

    def to_dict(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_dict(cls, entry: Mapping[str, Any]) -> Self:
        return cls(entry["cause"], entry["cause_op"], Reason(entry["reason"]), entry["guessed"])


@dataclass(frozen=True, slots=True)
class ConversionRow:
    """One run of one conversion. Without formats, nothing but its time is known."""

    name: str
    duration_us: float
    input_format: str | None = None
    output_format: str | None = None
    shape: Shape | None = None
    bytes: int | None = None
    culprit: Culprit | None = None

    @property
    def category(self) -> Category | None:
        return Reason(self.culprit.reason).category if self.culprit else None

    def to_dict(self) -> dict[str, Any]:
        category = self.category
        return {
            "name": self.name,
            "duration_us": self.duration_us,
            "input_format": self.input_format,
            "output_format": self.output_format,
            "shape": None if self.shape is None else list(self.shape),
            "bytes": self.bytes,
            "category": category and category.value,
            **(self.culprit.to_dict() if self.culprit else _NO_CULPRIT),
        }

    @classmethod
    def from_dict(cls, entry: Mapping[str, Any]) -> Self:
        plain = {key: entry[key] for key in ("name", "input_format", "output_format", "bytes")}
        return cls(
            **plain,
            duration_us=float(entry["duration_us"]),
            shape=None if entry["shape"] is None else tuple(entry["shape"]),
            culprit=None if entry["reason"] is None else Culprit.from_dict(entry),
        )


_NO_CULPRIT = dict.fromkeys(field.name for field in fields(Culprit))


@dataclass(frozen=True, slots=True)
class Saving:
    """The conversions that one change would remove."""

    culprit: Culprit
    count: int
    duration_us: float


@dataclass(frozen=True, slots=True)
class TransDataSummary:
    """`count` is of the conversions that ran. A table of totals has no `conversions` for them."""

    time_source: Literal["device", "host"]
    total_us: float
    transdata_us: float
    count: int
    conversions: tuple[ConversionRow, ...] = ()
    ranking: tuple[Saving, ...] = ()

    def percent(self, duration_us: float) -> float:
        return 100 * duration_us / self.total_us if self.total_us else 0.0

    @property
    def categories(self) -> dict[Category, list[ConversionRow]]:
        """Each category's rows, or nothing where there are conversions and none has formats."""
        if self.count and not any(row.culprit for row in self.conversions):
            return {}
        rows: dict[Category, list[ConversionRow]] = {category: [] for category in Category}
        for row in self.conversions:
            rows[row.category or Category.OTHER].append(row)
        return rows

    def to_dict(self) -> dict[str, Any]:
        return {
            "time_source": self.time_source,
            "total_us": self.total_us,
            "transdata_us": self.transdata_us,
            "percent": self.percent(self.transdata_us),
            "count": self.count,
            "categories": {
                category.value: {
                    "percent": self.percent(time_of(rows)),
                    "advice": advice_on(category, rows),
                }
                for category, rows in self.categories.items()
            },
            "conversions": [row.to_dict() for row in self.conversions],
            "ranking": [
                saving.culprit.to_dict()
                | {"count": saving.count, "duration_us": saving.duration_us}
                | {"percent": self.percent(saving.duration_us)}
                for saving in self.ranking
            ],
        }

    @classmethod
    def from_dict(cls, entry: Mapping[str, Any]) -> Self:
        return cls(
            entry["time_source"],
            float(entry["total_us"]),
            float(entry["transdata_us"]),
            int(entry["count"]),
            tuple(map(ConversionRow.from_dict, entry["conversions"])),
            tuple(
                Saving(Culprit.from_dict(saving), saving["count"], float(saving["duration_us"]))
                for saving in entry["ranking"]
            ),
        )


class ConversionCollector:
    """Collects conversions, and charges each to the culprit whose mending would remove it."""

    def __init__(self) -> None:
        self._rows: list[ConversionRow] = []
        self._charges = defaultdict[Culprit, list[float]](list)

    def add_unknown(self, name: str, duration_us: float) -> None:
        self._rows.append(ConversionRow(name, duration_us))

    def add(
        self, name: str, duration_us: float, repacking: Repacking, verdict: Verdict, guessed: bool
    ) -> None:
        culprit = Culprit.of(verdict, guessed)
        self._rows.append(ConversionRow(name, duration_us, *repacking, culprit))
        if (root := verdict.undoes or verdict).reason.avoidable:
            self._charges[Culprit.of(root, guessed)].append(duration_us)

    def summary(self, time_source: Literal["device", "host"], total_us: float) -> TransDataSummary:
        savings = (Saving(key, len(times), added(times)) for key, times in self._charges.items())
        ranking = tuple(sorted(savings, key=lambda saving: -saving.duration_us))
        rows = tuple(self._rows)
        return TransDataSummary(time_source, total_us, time_of(rows), len(rows), rows, ranking)


def added(durations: Iterable[float]) -> float:
    return round(math.fsum(durations), _DECIMALS)


def time_of(rows: Iterable[ConversionRow]) -> float:
    return added(row.duration_us for row in rows)


def advice_on(category: Category, rows: Iterable[ConversionRow]) -> list[str]:
    return advice_for(category, {row.culprit.reason for row in rows if row.culprit})
