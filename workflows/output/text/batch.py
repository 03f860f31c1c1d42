"""A batch's summary, and the table that compares several jobs, for people at a terminal."""

import math
from collections.abc import Iterator

from rich.text import Text

from tensortap.workflows.batch.summary import (
    BatchRow,
    JobsSummary,
    JobSummary,
    NamedJob,
    WorstSample,
)
from tensortap.workflows.output.text.blocks import Line, rows_table
from tensortap.workflows.output.text.columns import Column, styled_table
from tensortap.workflows.output.text.table import open_dims, wrapped
from tensortap.workflows.output.text.transdata import transdata_text
from tensortap.workflows.output.text.verdict import (
    output_state,
    samples_line,
    storage_only_lines,
    worst_first,
)
from tensortap.workflows.text import pasteable, printable

_SAMPLES_SHOWN = 5
_FAILURES_SHOWN = 10
_STATISTICS = ("mean", "std", "min", "max")
_TENSOR_COLUMNS = (
    *(Column(title, yields=True) for title in ("op", "tensor")),
    Column("dims", yields=True, spare=True),
    *(Column(title, right=True, spare=title != "mean") for title in _STATISTICS),
    *(Column(title, right=True) for title in ("headroom", "SNR dB", "non-finite")),
)
_JOB_COLUMNS = (
    Column("job", yields=True),
    Column("target", spare=True),
    Column("precision", spare=True),
    *(
        Column(title, right=True, spare=title == "non-finite")
        for title in ("samples", "failed", "degraded", "non-finite", "headroom")
    ),
    *(Column(title, right=True) for title in ("output SNR dB", "TransData %")),
)


def batch_table(summary: JobSummary | JobsSummary, width: int, whole: bool = True) -> Text:
    text = Text()
    if isinstance(summary, JobSummary):
        _add_tensors(text, summary, width, whole)
        if summary.transdata:
            text.append(transdata_text(summary.transdata, width))
            text.rstrip()
            text.append("\n\n")
        _add_samples(text, summary, width, _SAMPLES_SHOWN)
    else:
        for job in summary.jobs:
            text.append(f"{printable(job.name)}\n", "bold")
            text.append(f"Stored in {printable(job.store)}\n")
            _add_samples(text, job, width, 1)
            text.append("\n")
        text.append(
            styled_table(_JOB_COLUMNS, [(_job_cells(j), None) for j in summary.jobs], width)
        )
    text.rstrip()
    return text


def _add_tensors(text: Text, summary: JobSummary, width: int, whole: bool) -> None:
    text.append("Batch Precision Summary\n", "bold")
    text.append(wrapped(setup_line(summary), width) + "\n\n")
    if rows := [
        Line(
            row.layer,
            row.peak,
            bool(row.non_finite_samples or row.over_limit_samples),
            _tensor_cells(row),
        )
        for row in summary.tensors
    ]:
        text.append(rows_table(_TENSOR_COLUMNS, rows, width, whole))
        text.append("\n")


def _add_samples(text: Text, summary: JobSummary, width: int, samples_shown: int) -> None:
    text.append("".join(f"{wrapped(line, width)}\n" for line in totals(summary)))
    if summary.worst:
        text.append("Worst samples\n", "bold")
    for entry in summary.worst[:samples_shown]:
        text.append(wrapped(f"  {entry.sample}: {sample_verdict(entry)}", width) + "\n")
        text.append(f"    {pasteable(entry.command)}\n", "dim")  # unbroken, to be pasted
    if failed := summary.failed:
        text.append("Failed samples\n", "bold")
        for failure in failed[:_FAILURES_SHOWN]:
            reason = failure.error.replace("\n", " ")
            text.append(wrapped(f"  {failure.sample}: {reason}", width) + "\n")
        if len(failed) > _FAILURES_SHOWN:
            text.append(f"  And {len(failed) - _FAILURES_SHOWN:,} more, which --json lists.\n")


def setup_line(summary: JobSummary) -> str:
    parts = [
        f"{summary.model} over {summary.dataset}",
        f"target {summary.target}",
        precision_of(summary),
    ]
    if summary.reference:
        parts.append(f"outputs against {summary.reference}, rows against its own float32 run")
    return ", ".join(parts)


def precision_of(summary: JobSummary) -> str:
    return summary.declared or summary.precision


def worst_snr(summary: JobSummary) -> float | None:
    """Of the worst sample, which pooling them all would hide."""
    snrs = (output.worst_snr_db for output in summary.outputs)
    return min((snr for snr in snrs if snr is not None), default=summary.output_snr_db)


def totals(summary: JobSummary) -> Iterator[str]:
    failed = f", and {len(summary.failed):,} failed" if summary.failed else ""
    yield f"{summary.samples:,} of {summary.total:,} samples done{failed}."
    if summary.error:
        yield f"The run stopped: {summary.error}"
    if not summary.complete:
        yield "It is incomplete. If it is not still running, the same command resumes it."
    if first := next((row for row in summary.tensors if row.non_finite_samples), None):
        yield (
            f"NaN or infinity in {summary.non_finite_samples:,} of them, "
            f"first in {first.name}, from layer {first.layer}."
            + " The outputs do not suffer from it."
            * (summary.degraded_samples == 0 and not summary.nan_outputs)
        )
    for row in summary.tensors:
        if row.name == summary.tightest:
            yield (
                f"Least headroom: {times(row.headroom)}, where {row.name} ({row.dtype}) "
                f"reaches {_number(row.peak)} on {row.peak_sample}."
            )
    if summary.verdict:
        worst = summary.worst[0].sample
        yield f"{summary.verdict}: " + samples_line(
            summary.degraded_samples or 0, summary.samples, worst
        )
        for output in worst_first(summary.outputs)[:_SAMPLES_SHOWN]:
            yield f"  {output.name}: {output_state(output)}"
        yield from storage_only_lines(summary.target, precision_of(summary))
    elif summary.output_snr_db is not None:
        snr = _decibels(summary.output_snr_db)
        yield f"With all samples pooled, the worst output is at {snr} dB against float32."


def sample_verdict(entry: WorstSample) -> str:
    parts = ["degraded"] if entry.degraded else []
    if entry.first_non_finite is not None and entry.degraded is not False:
        parts.append(f"non-finite from {entry.first_non_finite}")
    if entry.next_to_zero and not entry.degraded:
        parts.append("output next to zero")
    elif entry.output_snr_db is not None:
        parts.append(f"output at {_decibels(entry.output_snr_db)} dB")
    if entry.tightest is not None:
        parts.append(f"headroom {times(entry.headroom)} at {entry.tightest}")
    return ", ".join(parts) or "nothing found"


def _tensor_cells(row: BatchRow) -> list[str]:
    shape = "?" if row.shape is None else open_dims(row.shape)
    return [
        row.op,
        row.name,
        "unused" if row.unused else shape,
        *(_number(x) for x in (row.mean, row.std, row.min, row.max)),
        times(row.headroom),
        _decibels(row.snr_db),
        f"{row.non_finite_samples:,}" if row.non_finite_samples else "",
    ]


def _job_cells(job: NamedJob) -> list[str]:
    return [
        job.name,
        job.target,
        precision_of(job),
        f"{job.samples:,}" + ("" if job.complete else f"/{job.total:,}"),
        f"{len(job.failed):,}",
        "" if job.degraded_samples is None else f"{job.degraded_samples:,}",
        f"{job.non_finite_samples:,}",
        times(job.headroom),
        _decibels(worst_snr(job)),
        f"{job.transdata.percent:.1f}" if job.transdata else "",
    ]


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:.5g}"


def times(value: float | None) -> str:
    if value is None or not math.isfinite(value):
        return ""
    return f"{value:.0f}x" if 1000 <= value < 1e6 else f"{value:.3g}x"


def _decibels(value: float | None) -> str:
    return "" if value is None else f"{value:.1f}"
