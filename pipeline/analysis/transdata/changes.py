"""Which conversions went between two TransData summaries. The fields are the JSON keys."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from tensortap.ops.tensors import Shape
from tensortap.pipeline.analysis.transdata.summary import (
    ConversionRow,
    TimeSource,
    TransDataSummary,
    added,
    time_of,
)

_Kind = tuple[str | None, str | None, Shape | None]


@dataclass(frozen=True, slots=True)
class Difference:
    """So many conversions of one direction and shape that only one side has, at their mean time."""

    input_format: str | None
    output_format: str | None
    shape: Shape | None
    count: int
    duration_us: float
    causes: Sequence[str]


@dataclass(frozen=True, slots=True, kw_only=True)
class ConversionChanges:
    """`removed` and `added` are empty unless both sides have formats."""

    time_source: TimeSource
    count_before: int
    count_after: int
    percent_before: float
    percent_after: float
    transdata_us_before: float
    transdata_us_after: float
    total_us_before: float
    total_us_after: float
    saved_us: float
    has_formats: bool
    removed: Sequence[Difference]
    added: Sequence[Difference]

    @classmethod
    def between(cls, before: TransDataSummary, after: TransDataSummary) -> Self:
        """The compiler numbers its conversions anew, so their names say nothing."""
        has_formats = bool(before.categories and after.categories)
        old, new = (_by_kind(x.conversions if has_formats else ()) for x in (before, after))
        return cls(
            time_source=before.time_source,
            count_before=before.count,
            count_after=after.count,
            percent_before=before.percent,
            percent_after=after.percent,
            transdata_us_before=before.transdata_us,
            transdata_us_after=after.transdata_us,
            total_us_before=before.total_us,
            total_us_after=after.total_us,
            saved_us=added((before.transdata_us, -after.transdata_us)),
            has_formats=has_formats,
            removed=_surplus(old, new),
            added=_surplus(new, old),
        )


def _by_kind(rows: Sequence[ConversionRow]) -> dict[_Kind, list[ConversionRow]]:
    kinds = defaultdict[_Kind, list[ConversionRow]](list)
    for row in rows:
        kinds[row.input_format, row.output_format, row.shape].append(row)
    return kinds


def _surplus(
    ours: dict[_Kind, list[ConversionRow]], theirs: dict[_Kind, list[ConversionRow]]
) -> list[Difference]:
    found = []
    for kind, rows in ours.items():
        others = theirs.get(kind, [])
        if (count := len(rows) - len(others)) > 0:
            staying = {row.cause for row in others}
            causes = dict.fromkeys(x.cause for x in rows if x.cause and x.cause not in staying)
            time = added([time_of(rows) * count / len(rows)])
            found.append(Difference(*kind, count, time, list(causes)))
    return sorted(found, key=lambda difference: -difference.duration_us)
