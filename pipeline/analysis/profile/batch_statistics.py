"""What many samples showed, as a record that merges in sample order and can be stored."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import ml_dtypes
import numpy as np

from tensortap.ops.tensors import FLOAT32, DType, TensorType, compute_dtype, is_float
from tensortap.pipeline.analysis.verdict.records import Failure, Judgement
from tensortap.pipeline.engine.progress import Flag
from tensortap.pipeline.planner.plan import Plan
from tensortap.pipeline.runtime.records import Records
from tensortap.pipeline.stats.deviation import Deviation
from tensortap.pipeline.stats.statistics import Statistics
from tensortap.pipeline.store.strict_json import Number, from_json

WORST_KEPT = 10


class SampleRecord(NamedTuple):
    """A tensor in one sample. `deviation` is from float32, and None in a float32 run."""

    type: TensorType
    statistics: Statistics
    deviation: Deviation | None

    @classmethod
    def in_fp32(cls, kind: TensorType, statistics: Statistics, _: int) -> "SampleRecord":
        return cls(kind, statistics, None)

    def merge(self, following: "SampleRecord") -> "SampleRecord":
        statistics = self.statistics.merge(following.statistics)
        return SampleRecord(self.type, statistics, _merged(self.deviation, following.deviation))

    @property
    def peak(self) -> float:
        """The largest finite magnitude in float32, which no overflow has cut short."""
        if self.deviation is not None:
            return self.deviation.peak
        return max(0.0, -self.statistics.minimum, self.statistics.maximum)


@dataclass(slots=True)  # one is made for each tensor of each sample, and a frozen one takes longer
class TensorStatistics:
    """The counts are of samples. `shape` has None where samples differ, or is None if ranks do."""

    layer: str
    op: str
    samples: int = 0
    dtype: DType = FLOAT32
    shape: tuple[int | None, ...] | None = None
    statistics: Statistics = field(default=Statistics())
    deviation: Deviation | None = None
    non_finite: int = 0
    over_limit: int = 0
    flagged: int = 0
    peak: Number = 0.0
    peak_sample: str | None = None

    @classmethod
    def of(cls, layer: str, op: str, sample: str, seen: SampleRecord) -> "TensorStatistics":
        dtype, statistics, peak = seen.type.dtype, seen.statistics, seen.peak
        non_finite, over = bool(statistics.nan or statistics.inf), peak > _limit(dtype)
        counts = int(non_finite), int(over), int(non_finite or over)
        found = seen.type.shape, statistics, seen.deviation
        return cls(layer, op, 1, dtype, *found, *counts, peak, sample)

    def merge(self, following: "TensorStatistics") -> "TensorStatistics":
        if not (self.samples and following.samples):
            return self if self.samples else following
        highest = following if following.peak > self.peak else self
        return TensorStatistics(
            self.layer,
            self.op,
            self.samples + following.samples,
            self.dtype,
            _common_shape(self.shape, following.shape),
            self.statistics.merge(following.statistics),
            _merged(self.deviation, following.deviation),
            self.non_finite + following.non_finite,
            self.over_limit + following.over_limit,
            self.flagged + following.flagged,
            highest.peak,
            highest.peak_sample,
        )

    @property
    def headroom(self) -> float:
        """How many times the peak fits in the format's range. Below 1 it overflows."""
        return _limit(self.dtype) / self.peak if self.peak else math.inf


class SampleScore(NamedTuple):
    """How one sample fared. `order` and `snr_db` are the judge's rank, where there is a judge."""

    sample: str
    location: str
    first_non_finite: str | None
    tightest: str | None
    headroom: float
    snr_db: float = math.inf
    order: int | None = None
    degraded: bool | None = None

    @property
    def rank(self) -> tuple[float, ...]:
        """An infinity that does the outputs no harm, such as a mask's, does not count."""
        if self.order is not None:
            return self.order, 0, self.snr_db, self.headroom
        return self.first_non_finite is None, self.headroom >= 1, self.snr_db, self.headroom


@dataclass(slots=True)
class BatchStatistics:
    """`samples` counts those that were computed; `seconds` sums each layer's in one precision."""

    samples: int = 0
    non_finite: int = 0
    failed: list[Failure] = field(default_factory=list)
    outputs: Sequence[str] = ()
    tensors: dict[str, TensorStatistics] = field(default_factory=dict)
    worst: list[SampleScore] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)
    judgement: Judgement = field(default_factory=Judgement)

    @classmethod
    def of(
        cls,
        sample: str,
        location: str,
        plan: Plan,
        records: Records[SampleRecord],
        judgement: Judgement | None,
    ) -> Self:
        """A sample that is judged has run in two precisions."""
        tensors = {
            name: TensorStatistics.of(layer.name, layer.op, sample, records.tensors[name])
            if name in records.tensors
            else TensorStatistics(layer.name, layer.op)
            for layer in plan.graph.layers
            for name in layer.outputs
        }
        statistics = cls(1, outputs=plan.graph.outputs, tensors=tensors)
        statistics.seconds = {
            layer: seconds / (2 if judgement else 1) for layer, seconds in records.seconds.items()
        }
        first = next((name for name, tensor in tensors.items() if tensor.non_finite), None)
        statistics.non_finite = int(first is not None)
        score = SampleScore(sample, location, first, *statistics.tightest)
        if judgement:
            statistics.judgement, (order, snr) = judgement, judgement.rank
            score = score._replace(snr_db=snr, order=order, degraded=not judgement.ok)
        statistics.worst = [score]
        return statistics

    def add(self, following: "BatchStatistics") -> None:
        self.samples += following.samples
        self.non_finite += following.non_finite
        self.failed += following.failed
        self.judgement = self.judgement.merge(following.judgement)
        self.outputs = self.outputs or following.outputs
        self.worst = sorted(self.worst + following.worst, key=lambda s: s.rank)[:WORST_KEPT]
        for name, tensor in following.tensors.items():
            self.tensors[name] = (
                self.tensors[name].merge(tensor) if name in self.tensors else tensor
            )
        for layer, seconds in following.seconds.items():
            self.seconds[layer] = self.seconds.get(layer, 0.0) + seconds

    @property
    def tightest(self) -> tuple[str | None, float]:
        """The tensor with the least headroom, and that headroom."""
        rooms = ((name, t.headroom) for name, t in self.tensors.items() if t.headroom < math.inf)
        return min(rooms, key=lambda pair: pair[1], default=(None, math.inf))

    @property
    def output_snr_db(self) -> float:
        deviations = (self.tensors[name].deviation for name in self.outputs if name in self.tensors)
        return min((deviation.snr_db for deviation in deviations if deviation), default=math.inf)

    @property
    def flags(self) -> tuple[Flag, ...]:
        return tuple(
            Flag(t.layer, name, t.flagged) for name, t in self.tensors.items() if t.flagged
        )

    @classmethod
    def restored(cls, stored: Mapping[str, Any]) -> Self:
        """From `to_json`, with every bit kept."""
        batch = from_json(cls, stored)
        for tensor in batch.tensors.values():
            if compute_dtype(tensor.dtype) == FLOAT32:  # neighbours are subtracted in their type
                found = tensor.statistics
                first, last = np.float32(found.first), np.float32(found.last)
                tensor.statistics = found._replace(first=first, last=last)
        return batch


@functools.cache
def _limit(dtype: DType) -> float:
    """Integers are not rounded, so they have no limit to pass."""
    return float(ml_dtypes.finfo(dtype).max) if is_float(dtype) else math.inf


def _merged(earlier: Deviation | None, later: Deviation | None) -> Deviation | None:
    return earlier and later and earlier.merge(later)


def _common_shape(
    one: tuple[int | None, ...] | None, other: tuple[int | None, ...] | None
) -> tuple[int | None, ...] | None:
    if one == other:
        return one
    if one is None or other is None or len(one) != len(other):
        return None
    return tuple(a if a == b else None for a, b in zip(one, other, strict=True))
