"""The page of a profile."""

import math
from collections.abc import Iterator, Sequence

from tensortap.ops.formats.floats import FloatFormat
from tensortap.pipeline.analysis.profile.summary import Summary
from tensortap.pipeline.store.strict_json import fields_of
from tensortap.workflows.compare.stored_run import read_store
from tensortap.workflows.output.html.accuracy import range_section
from tensortap.workflows.output.html.conversions import conversion_sections
from tensortap.workflows.output.html.costs import BYTES, TIME, memory_section, time_section
from tensortap.workflows.output.html.histograms import Histogram
from tensortap.workflows.output.html.page import Card, Page, Section
from tensortap.workflows.output.html.plots import Track
from tensortap.workflows.output.html.table import (
    FLAG,
    NAME,
    OP,
    PEAK,
    SHAPE,
    STATISTICS,
    STEP,
    Entry,
    Field,
    Table,
)
from tensortap.workflows.profile.overview import (
    NO_VERDICT,
    diagnose_command,
    flag_of,
    format_of,
    peak_of,
    profile_headline,
    setup_line,
    weight_lines,
)
from tensortap.workflows.text import counted, five_digits, size, whole

_FIELDS = (STEP, NAME, OP, SHAPE, Field("Type", "dtype"), PEAK, *STATISTICS, BYTES, TIME, FLAG)


def profile_page(summary: Summary, store: str | None) -> Page:
    entries = profile_entries(summary)
    key_numbers = {
        "Tensors": whole(len(entries)),
        "Flagged tensors": whole(sum(bool(entry["flag"]) for entry in entries)),
        "Largest finite peak": five_digits(max((e["peak"] or 0 for e in entries), default=0)),
        "Planned memory": size(summary.memory.planned_bytes),
    }
    if conversions := summary.transdata:
        key_numbers["Time in conversions"] = f"{conversions.percent:.1f}%"
    sections = list(_sections(summary, entries, store)) if entries else []
    return Page("Profile", setup_line(summary), profile_headline(summary), key_numbers, sections)


def profile_entries(summary: Summary) -> list[Entry]:
    """Each row's fields, with its `step`, `rms` and `flag`, and its `peak` if it holds floats."""
    return [
        fields_of(row)
        | {"step": row.live[0], "peak": peak_of(row)}
        | {"rms": math.hypot(row.mean or 0, row.std or 0), "flag": flag_of(row, summary.precision)}
        for row in summary.tensors
    ]


def _sections(summary: Summary, entries: Sequence[Entry], store: str | None) -> Iterator[Section]:
    track, form = Track(entries), format_of(summary.precision)
    yield from range_section(track, form, "The largest finite magnitude in each tensor of floats.")
    if flagged := {entry["name"] for entry in entries if entry["flag"]}:
        yield _histograms(flagged, form, store)
    if command := diagnose_command(summary):
        lines = [*weight_lines(summary), NO_VERDICT]
        yield Section(
            "Verdict", cards=[Card("Are the outputs right?", lines=lines, code=[command])]
        )
    yield memory_section(track, summary.memory)
    yield time_section(track)
    if summary.transdata:
        yield from conversion_sections(summary.transdata)
    yield Section("Tensors", table=Table(_FIELDS, entries))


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
