"""A batch as it is printed and stored. The fields are the JSON keys of docs/batch.md."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tensortap.ops.tensors import is_float
from tensortap.pipeline.analysis.profile.batch_statistics import (
    BatchStatistics,
    SampleScore,
    TensorStatistics,
)
from tensortap.pipeline.analysis.transdata.summary import TransDataSummary
from tensortap.pipeline.analysis.verdict.records import (
    FAILED,
    FAINT,
    Failure,
    Judgement,
    OutputVerdict,
)
from tensortap.pipeline.store.reader import FORMAT_VERSION
from tensortap.pipeline.store.strict_json import Number
from tensortap.workflows.inputs.preprocessing import is_image


@dataclass(frozen=True, slots=True, kw_only=True)
class BatchRow:
    """The defaults are those of an output that nothing writes."""

    name: str
    layer: str
    op: str
    unused: bool = True
    shape: tuple[int | None, ...] | None = None
    dtype: str | None = None
    samples: int = 0
    mean: float | None = None
    std: float | None = None
    ave_grow_rate: float | None = None
    min: Number | None = None
    max: Number | None = None
    peak: Number | None = None
    headroom: float | None = None
    snr_db: float | None = None
    cosine: float | None = None
    max_abs_error: float | None = None
    peak_sample: str | None = None
    nan: int = 0
    inf: int = 0
    non_finite_samples: int = 0
    over_limit_samples: int = 0


@dataclass(frozen=True, slots=True)
class WorstSample:
    sample: str
    first_non_finite: str | None
    headroom: float
    tightest: str | None
    output_snr_db: float | None
    command: str
    degraded: bool | None = None
    next_to_zero: bool = False


@dataclass(frozen=True, kw_only=True)
class JobSummary:
    format_version: int = FORMAT_VERSION
    model: str
    dataset: str
    target: str
    precision: str
    overflow: str
    keep_fp32: Sequence[str]
    total: int
    complete: bool
    error: str | None
    samples: int
    computed: int = 0
    failed: Sequence[Failure]
    non_finite_samples: int
    headroom: float
    tightest: str | None
    output_snr_db: float | None
    tensors: Sequence[BatchRow]
    worst: Sequence[WorstSample]
    transdata: TransDataSummary | None
    arithmetic: str = "fp32"
    declared: str | None = None
    reference: str | None = None
    verdict: str | None = None
    degraded_samples: int | None = None
    outputs: Sequence[OutputVerdict] = ()
    non_finite_outputs: Sequence[str] = ()
    warnings: Sequence[str] = ()

    @property
    def nan_outputs(self) -> list[str]:
        return [row.name for row in self.tensors if row.nan and row.name in self.non_finite_outputs]


@dataclass(frozen=True)
class _JobName:
    name: str
    store: str


@dataclass(frozen=True)
class NamedJob(JobSummary, _JobName):
    """One of several jobs. The last base's keys come first."""


@dataclass(frozen=True, slots=True)
class JobFailure:
    job: str
    sample: str
    error: str


@dataclass(frozen=True, slots=True, kw_only=True)
class JobsSummary:
    format_version: int = FORMAT_VERSION
    complete: bool
    total: int
    samples: int
    computed: int
    failed: Sequence[JobFailure]
    jobs: Sequence[NamedJob]
    verdict: str | None = None
    degraded_samples: int | None = None


def summarise(
    mark: Mapping[str, Any],
    statistics: BatchStatistics,
    transdata: TransDataSummary | None,
    complete: bool = True,
) -> JobSummary:
    """`mark` is what the job's store says of itself."""
    judged = statistics.judgement
    low = mark["heading"]["precision"] != "fp32" or judged.samples > 0
    is_judged = 0 < judged.samples == statistics.samples  # older shards were not
    tightest, headroom = statistics.tightest
    return JobSummary(
        **mark["heading"],
        complete=complete,
        error=None if complete else mark.get("error"),
        samples=statistics.samples,
        failed=statistics.failed,
        non_finite_samples=statistics.non_finite,
        headroom=headroom,
        tightest=tightest,
        output_snr_db=statistics.output_snr_db if low and statistics.samples else None,
        tensors=[_row(name, tensor) for name, tensor in statistics.tensors.items()],
        worst=[_worst(score, mark["profile"], low, judged) for score in statistics.worst],
        transdata=transdata,
        verdict=judged.verdict if is_judged else None,
        degraded_samples=judged.degraded_samples if is_judged else None,
        outputs=judged.outputs(tuple(statistics.outputs)) if is_judged else (),
        non_finite_outputs=[
            n for n, x in statistics.tensors.items() if x.non_finite and n in statistics.outputs
        ],
    )


def summarise_jobs(jobs: Sequence[NamedJob]) -> JobsSummary:
    verdicts = [job.verdict for job in jobs if job.verdict]
    return JobsSummary(
        complete=all(job.complete for job in jobs),
        total=sum(job.total for job in jobs),
        samples=sum(job.samples for job in jobs),
        computed=sum(job.computed for job in jobs),
        failed=[JobFailure(job.name, f.sample, f.error) for job in jobs for f in job.failed],
        jobs=jobs,
        verdict=min(verdicts, key="ok".__eq__, default=None),
        degraded_samples=sum(job.degraded_samples or 0 for job in jobs) if verdicts else None,
    )


def has_bad_sample(summary: JobSummary | JobsSummary) -> bool:
    """A degraded one, or one with NaN in an output. Where nothing is judged, infinity too."""
    jobs = summary.jobs if isinstance(summary, JobsSummary) else [summary]
    return any(
        job.degraded_samples or job.nan_outputs if job.verdict else job.non_finite_outputs
        for job in jobs
    )


def _row(name: str, tensor: TensorStatistics) -> BatchRow:
    if not tensor.samples:
        return BatchRow(name=name, layer=tensor.layer, op=tensor.op)
    statistics, deviation = tensor.statistics, tensor.deviation
    return BatchRow(
        name=name,
        layer=tensor.layer,
        op=tensor.op,
        unused=False,
        shape=tensor.shape,
        dtype=tensor.dtype.name,
        samples=tensor.samples,
        mean=statistics.mean,
        std=statistics.std,
        ave_grow_rate=statistics.ave_grow_rate,
        min=statistics.finite_range[0],
        max=statistics.finite_range[1],
        peak=tensor.peak,
        headroom=tensor.headroom if is_float(tensor.dtype) else None,
        snr_db=deviation and deviation.snr_db,
        cosine=deviation and deviation.cosine,
        max_abs_error=deviation and deviation.max_abs_error,
        peak_sample=tensor.peak_sample,
        nan=statistics.nan,
        inf=statistics.inf,
        non_finite_samples=tensor.non_finite,
        over_limit_samples=tensor.over_limit,
    )


def _worst(
    score: SampleScore, profile: Mapping[str, Sequence[str]], low: bool, judged: Judgement
) -> WorstSample:
    images = profile["images"] if is_image(score.location) else ()
    command = shlex.join([*profile["command"], *images, "--sample", score.location])
    degraded = score.degraded and (score.order == FAILED or judged.degraded_samples > judged.failed)
    found = score.first_non_finite, score.headroom, score.tightest, score.snr_db if low else None
    return WorstSample(score.sample, *found, command, degraded, score.order == FAINT)
