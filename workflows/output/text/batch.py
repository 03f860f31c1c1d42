"""A batch's summary, and the table that compares several jobs, for people at a terminal."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from rich.text import Text

from tensortap.pipeline.analysis.transdata.summary import TransDataSummary
from tensortap.pipeline.store.strict_json import decode_number
from tensortap.workflows.output.text.columns import Column, lay_out
from tensortap.workflows.output.text.table import open_dims, wrapped
from tensortap.workflows.output.text.transdata import transdata_text
from tensortap.workflows.text import printable

Entry = Mapping[str, Any]

_SAMPLES_SHOWN = 5
_FAILURES_SHOWN = 10
_FIGURES = ("mean", "std", "min", "max")
_TENSOR_COLUMNS = (
    *(Column(heading, folds=True) for heading in ("op", "tensor")),
    Column("dims", folds=True, spare=True),
    *(Column(heading, right=True, spare=heading != "mean") for heading in _FIGURES),
    *(Column(heading, right=True) for heading in ("headroom", "SNR dB", "non-finite")),
)
_JOB_COLUMNS = (
    Column("job", folds=True),
    Column("target", spare=True),
    Column("precision", spare=True),
    *(Column(heading, right=True) for heading in ("samples", "failed", "non-finite", "headroom")),
    *(Column(heading, right=True) for heading in ("output SNR dB", "TransData %")),
)


def batch_table(summary: Entry, width: int) -> Text:
    text = Text()
    if "jobs" not in summary:
        _add_tensors(text, summary, width)
        if summary["transdata"]:
            text.append(transdata_text(TransDataSummary.from_dict(summary["transdata"]), width))
            text.rstrip()
            text.append("\n\n")
        _add_findings(text, summary, width, _SAMPLES_SHOWN)
    else:
        for job in summary["jobs"]:
            text.append(f"{printable(job['name'])}\n", "bold")
            text.append(f"Stored in {printable(job['store'])}\n")
            _add_findings(text, job, width, 1)
            text.append("\n")
        heading, lines = lay_out(_JOB_COLUMNS, list(map(_job_cells, summary["jobs"])), width)
        text.append(f"{heading}\n", "bold")
        text.append("\n".join(lines))
    text.rstrip()
    return text


def _add_tensors(text: Text, summary: Entry, width: int) -> None:
    setup = f"{summary['model']} over {summary['dataset']}, target {summary['target']}"
    text.append("Batch Precision Summary\n", "bold")
    text.append(wrapped(f"{setup}, {summary['precision']}", width) + "\n\n")
    if rows := summary["tensors"]:
        heading, lines = lay_out(_TENSOR_COLUMNS, list(map(_tensor_cells, rows)), width)
        text.append(f"{heading}\n", "bold")
        for row, line in zip(rows, lines, strict=True):
            flagged = row["non_finite_samples"] or row["over_limit_samples"]
            text.append(f"{line}\n", "red" if flagged else None)
        text.append("\n")


def _add_findings(text: Text, summary: Entry, width: int, samples_shown: int) -> None:
    text.append("".join(f"{wrapped(line, width)}\n" for line in totals(summary)))
    if summary["worst"]:
        text.append("Worst samples\n", "bold")
    for entry in summary["worst"][:samples_shown]:
        text.append(wrapped(f"  {entry['sample']}: {sample_verdict(entry)}", width) + "\n")
        text.append(f"    {printable(entry['command'])}\n", "dim")  # unbroken, to be pasted
    if failed := summary["failed"]:
        text.append("Failed samples\n", "bold")
        for entry in failed[:_FAILURES_SHOWN]:
            reason = entry["error"].replace("\n", " ")
            text.append(wrapped(f"  {entry['sample']}: {reason}", width) + "\n")
        if len(failed) > _FAILURES_SHOWN:
            text.append(f"  And {len(failed) - _FAILURES_SHOWN:,} more, which --json lists.\n")


def totals(summary: Entry) -> Iterator[str]:
    failed = f", and {len(summary['failed']):,} failed" if summary["failed"] else ""
    yield f"{summary['samples']:,} of {summary['total']:,} samples done{failed}."
    if summary["error"]:
        yield f"The run stopped: {summary['error']}"
    if not summary["complete"]:
        yield "It is incomplete. If it is not still running, the same command resumes it."
    if first := next((row for row in summary["tensors"] if row["non_finite_samples"]), None):
        yield (
            f"NaN or infinity in {summary['non_finite_samples']:,} of them, "
            f"first in {first['name']}, from layer {first['layer']}."
        )
    for row in summary["tensors"]:
        if row["name"] == summary["tightest"]:
            yield (
                f"Least headroom: {times(row['headroom'])}, where {row['name']} ({row['dtype']}) "
                f"reaches {_figure(row['peak'])} on {row['peak_sample']}."
            )
    if summary["output_snr_db"] is not None:
        snr = _decibels(summary["output_snr_db"])
        yield f"Over all samples, the worst output is at {snr} dB against float32."


def sample_verdict(entry: Entry) -> str:
    parts = []
    if entry["first_non_finite"] is not None:
        parts.append(f"non-finite from {entry['first_non_finite']}")
    if entry["output_snr_db"] is not None:
        parts.append(f"output at {_decibels(entry['output_snr_db'])} dB")
    if entry["tightest"] is not None:
        parts.append(f"headroom {times(entry['headroom'])} at {entry['tightest']}")
    return ", ".join(parts) or "nothing found"


def _tensor_cells(row: Entry) -> list[str]:
    shape = "?" if row["shape"] is None else open_dims(row["shape"])
    return [
        row["op"],
        row["name"],
        "unused" if row["unused"] else shape,
        *(_figure(row[key]) for key in _FIGURES),
        times(row["headroom"]),
        _decibels(row["snr_db"]),
        f"{row['non_finite_samples']:,}" if row["non_finite_samples"] else "",
    ]


def _job_cells(job: Entry) -> list[str]:
    return [
        job["name"],
        job["target"],
        job["precision"],
        f"{job['samples']:,}" + ("" if job["complete"] else f"/{job['total']:,}"),
        f"{len(job['failed']):,}",
        f"{job['non_finite_samples']:,}",
        times(job["headroom"]),
        _decibels(job["output_snr_db"]),
        f"{job['transdata']['percent']:.1f}" if job["transdata"] else "",
    ]


def _figure(encoded: float | str | None) -> str:
    return "" if encoded is None else f"{decode_number(encoded):.5g}"


def times(encoded: float | str | None) -> str:
    value = decode_number(encoded)
    if not math.isfinite(value):
        return ""
    return f"{value:.0f}x" if 1000 <= value < 1e6 else f"{value:.3g}x"


def _decibels(encoded: float | str | None) -> str:
    return "" if encoded is None else f"{decode_number(encoded):.1f}"
