"""The page of a profile."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from tensortap.ops.formats.floats import FloatFormat
from tensortap.ops.tensors import is_float
from tensortap.pipeline.analysis.profile.summary import Row, Summary
from tensortap.workflows.compare.stored_run import read_store
from tensortap.workflows.output.html.accuracy import format_of, range_section
from tensortap.workflows.output.html.conversions import conversion_sections
from tensortap.workflows.output.html.costs import BYTES, TIME, memory_section, time_section
from tensortap.workflows.output.html.histograms import Histogram
from tensortap.workflows.output.html.page import Page, Section, Verdict, short_name
from tensortap.workflows.output.html.plots import Track
from tensortap.workflows.output.html.table import (
    FLAG,
    NAME,
    OP,
    SHAPE,
    STATISTICS,
    STEP,
    Entry,
    Field,
    Table,
    figure,
    whole,
)
from tensortap.workflows.output.text.table import setup_line
from tensortap.workflows.output.text.text import counted, size

_FIELDS = (STEP, NAME, OP, SHAPE, Field("Type", "dtype"), *STATISTICS, BYTES, TIME, FLAG)


def profile_page(summary: Summary, store: str | None) -> Page:
    entries = profile_entries(summary)
    figures = {
        "Tensors": whole(len(entries)),
        "Flagged": whole(sum(bool(entry["flag"]) for entry in entries)),
        "Largest finite value": figure(max((e["peak"] or 0 for e in entries), default=0)),
        "Planned memory": size(summary.memory["planned_bytes"]),
    }
    if conversions := summary.transdata:
        figures["Time in conversions"] = f"{conversions.percent(conversions.transdata_us):.1f}%"
    sections = list(_sections(summary, entries, store)) if entries else []
    verdict = profile_verdict(summary, entries)
    return Page("Profile", setup_line(summary), verdict, figures, sections)


def profile_entries(summary: Summary) -> list[Entry]:
    """Each row's JSON, with its `step`, `rms` and `flag`, and its `peak` if it holds floats."""
    form = format_of(summary.precision)
    return [
        row.to_dict()
        | {"step": row.live[0], "peak": _peak(row), "rms": math.hypot(row.mean, row.std)}
        | {"flag": _flag(row, summary, form)}
        for row in summary.tensors
    ]


def _peak(row: Row) -> float | None:
    has_range = row.dtype and is_float(np.dtype(row.dtype)) and math.isfinite(row.max)
    return max(abs(row.min), abs(row.max)) if has_range else None


def _flag(row: Row, summary: Summary, form: FloatFormat) -> str | None:
    if row.nan or row.inf:
        return "NaN" if row.nan else "Inf"
    peak = _peak(row) or 0
    if row.dtype == form.dtype.name:
        return "at limit" if peak >= form.largest else None
    # In a low-precision run, what is still in float32 was kept there on purpose.
    return f"past {form.name}" if summary.precision == "fp32" and peak > form.largest else None


def profile_verdict(summary: Summary, entries: Sequence[Entry]) -> Verdict:
    model, form = short_name(summary.model), format_of(summary.precision)
    if spoiled := [entry for entry in entries if entry["nan"] or entry["inf"]]:
        where = f"{counted(len(spoiled), 'tensor')}, first in {spoiled[0]['name']}"
        return Verdict("bad", f"In {summary.precision}, {model} has NaN or infinity in {where}.")
    finite = f"In {summary.precision}, {model} has no NaN or infinity"
    if flagged := [entry for entry in entries if entry["flag"]]:
        where = f"{counted(len(flagged), 'tensor')}, first in {flagged[0]['name']}"
        return Verdict("warn", f"{finite}, but reaches the limit of {form.name} in {where}.")
    return Verdict("good", f"{finite}.")


def _sections(summary: Summary, entries: Sequence[Entry], store: str | None) -> Iterator[Section]:
    track, form = Track(entries), format_of(summary.precision)
    yield from range_section(track, form, "The largest finite magnitude in each tensor of floats.")
    if flagged := {entry["name"] for entry in entries if entry["flag"]}:
        yield _histograms(flagged, form, store)
    yield memory_section(track, summary.memory)
    yield time_section(track)
    if summary.transdata:
        yield from conversion_sections(summary.transdata)
    yield Section("Tensors", table=Table.of(_FIELDS, entries))


def _histograms(flagged: set[str], form: FloatFormat, store: str | None) -> Section:
    histograms = [
        Histogram.of(tensor.name, form, tensor.values())
        for tensor in (read_store(store).entries if store else ())
        if tensor.name in flagged and tensor.values
    ]
    sentences = ["Counts of their magnitudes. Both scales are logarithmic."] if histograms else []
    if missing := len(flagged) - len(histograms):
        sentences.append(f"Profile with --dump to see a histogram of {counted(missing, 'tensor')}.")
    return Section("Flagged tensors", " ".join(sentences), histograms=histograms)
