"""The page of a batch, of one job or of several."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tensortap.pipeline.analysis.verdict.judge import Judge
from tensortap.pipeline.errors import listing
from tensortap.pipeline.store.strict_json import fields_of
from tensortap.workflows.batch.summary import BatchRow, JobsSummary, JobSummary, NamedJob
from tensortap.workflows.output.html.accuracy import error_section, own_reference, range_section
from tensortap.workflows.output.html.conversions import conversion_sections
from tensortap.workflows.output.html.failures import failure_section
from tensortap.workflows.output.html.page import Card, Page, Section
from tensortap.workflows.output.html.plots import Track
from tensortap.workflows.output.html.table import (
    FLAG,
    NAME,
    OP,
    PEAK,
    SNR,
    STATISTICS,
    STEP,
    Entry,
    Field,
    Table,
    if_any,
    numbered,
)
from tensortap.workflows.output.text.batch import (
    precision_of,
    sample_verdict,
    setup_line,
    times,
    totals,
    worst_snr,
)
from tensortap.workflows.profile.overview import Headline, Tone, format_of
from tensortap.workflows.text import counted, decibels, pasteable, short_name, whole

_HEADROOM, _OUTPUT_SNR = Field("Headroom", "headroom", times), SNR._replace(key="output_snr_db")
_NON_FINITE = Field("Non-finite", "non_finite_samples", if_any)
_FIELDS = (STEP, NAME, OP, *STATISTICS, PEAK, _HEADROOM, SNR, _NON_FINITE, FLAG)
_JOBS = (
    *(Field("Job", "name"), Field("Target", "target"), Field("Precision", "precision")),
    *(Field("Samples", "samples", whole), Field("Failed", "failures", if_any)),
    *(Field("Degraded", "degraded_samples", if_any), _NON_FINITE, _HEADROOM, _OUTPUT_SNR, FLAG),
)


def batch_page(summary: JobSummary | JobsSummary) -> Page:
    key_numbers = {"Samples done": f"{summary.samples:,} of {summary.total:,}"}
    if summary.failed:
        key_numbers["Failed"] = whole(len(summary.failed))
    if isinstance(summary, JobsSummary):
        return _jobs_page(summary.jobs, key_numbers)
    key_numbers["With NaN or infinity"] = whole(summary.non_finite_samples)
    if headroom := times(summary.headroom):
        key_numbers["Least headroom"] = headroom
    if summary.degraded_samples is not None:
        key_numbers["Degraded"] = whole(summary.degraded_samples)
    if (snr := worst_snr(summary)) is not None:
        key_numbers["Worst output"] = decibels(snr)
    setup = setup_line(summary)
    notes = list(totals(summary))
    return Page("Batch", setup, _headline(summary), key_numbers, list(_sections(summary)), notes)


def _jobs_page(jobs: Sequence[NamedJob], key_numbers: dict[str, str]) -> Page:
    verdicts = list(map(_headline, jobs))
    rows = [
        {
            **fields_of(job),
            "precision": precision_of(job),
            "output_snr_db": worst_snr(job),
            "failures": len(job.failed),
            "flag": None if tone == "good" else "trouble",
        }
        for job, (tone, _) in zip(jobs, verdicts, strict=True)
    ]
    sections = [Section("Jobs", table=Table(_JOBS, rows))]
    for job, verdict in zip(jobs, verdicts, strict=True):
        sections.append(Section(job.name, " ".join([verdict.sentence, *totals(job)])))
        sections += [replace(s, title=f"{job.name}: {s.title}") for s in _sections(job)]
    troubled = [row["name"] for row in rows if row["flag"]]
    if troubled:
        tone: Tone = "bad" if any(v.tone == "bad" for v in verdicts) else "warn"
        overall = Headline(tone, f"Of {counted(len(jobs), 'job')}, look at {listing(troubled)}.")
    else:
        overall = Headline(
            "good", "Every job is complete, with no degraded, non-finite or failed sample."
        )
    return Page("Batch", counted(len(jobs), "job"), overall, key_numbers, sections)


def batch_entries(summary: JobSummary) -> list[Entry]:
    """Only floats have headroom, and a peak that the format could limit."""
    return numbered(
        [
            fields_of(row)
            | {"flag": _flag(row), "peak": None if row.headroom is None else row.peak}
            for row in summary.tensors
        ]
    )


def _flag(row: BatchRow) -> str | None:
    if row.non_finite_samples:
        return "NaN" if row.nan else "Inf"
    return "past limit" if row.over_limit_samples else None


def _headline(summary: JobSummary) -> Headline:
    subject = f"In {precision_of(summary)}, {short_name(summary.model)}"
    samples, failed = counted(summary.samples, "sample"), len(summary.failed)
    ending = f"; {failed:,} more failed" * bool(failed)
    ending += "." if summary.complete else "; the run is incomplete."
    if not summary.samples:
        return Headline("bad" if failed else "warn", f"{subject} has finished no sample{ending}")
    if summary.verdict:
        count, worst = summary.degraded_samples or 0, summary.worst[0].sample
        if summary.verdict != "ok":
            return Headline(
                "bad", f"{subject} is degraded on {count:,} of {samples}, worst on {worst}{ending}"
            )
        if count:
            return Headline(
                "warn",
                f"{subject} is ok as a whole, but degraded on {count:,} of {samples}{ending}",
            )
        return Headline(
            "good" if ending == "." else "warn", f"{subject} is ok on {samples}{ending}"
        )
    if count := summary.non_finite_samples:
        return Headline("bad", f"{subject} has NaN or infinity on {count:,} of {samples}{ending}")
    finite = f"{subject} has no NaN or infinity on {samples}"
    if summary.headroom < 1:
        return Headline("bad", f"{finite}, but {summary.tightest} overflows{ending}")
    if (snr := summary.output_snr_db) is not None and snr < Judge().min_snr:  # of an older store
        return Headline("warn", f"{finite}, but an output falls to {decibels(snr)}{ending}")
    return Headline("good" if ending == "." else "warn", f"{finite}{ending}")


def _sections(summary: JobSummary) -> Iterator[Section]:
    entries = batch_entries(summary)
    track = Track(entries)
    caption = "The largest magnitude that each tensor reaches in float32, on any sample."
    yield from range_section(track, format_of(summary.precision), caption)
    caption = "Against float32, over all samples. Higher is better."
    yield from error_section(track, None, caption + own_reference(summary.reference))
    cards = [
        Card(worst.sample, lines=[sample_verdict(worst)], code=[pasteable(worst.command)])
        for worst in summary.worst
    ]
    if cards:
        yield Section("Worst samples", "Each with the command that profiles it.", cards=cards)
    yield from failure_section(summary.failed)
    if summary.transdata:
        yield from conversion_sections(summary.transdata)
    if entries:
        yield Section("Tensors", table=Table(_FIELDS, entries))
