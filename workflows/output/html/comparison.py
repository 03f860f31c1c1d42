"""The page of a comparison."""

from collections.abc import Iterator, Sequence

from tensortap.pipeline.store.strict_json import fields_of
from tensortap.workflows.compare.result import Comparison
from tensortap.workflows.output.html.accuracy import error_section
from tensortap.workflows.output.html.failures import failure_section, with_failures
from tensortap.workflows.output.html.histograms import Histogram
from tensortap.workflows.output.html.page import Card, Page, Section
from tensortap.workflows.output.html.plots import Track
from tensortap.workflows.output.html.table import (
    ERRORS,
    FLAG,
    NAME,
    OP,
    SNR,
    STEP,
    Entry,
    Field,
    Table,
)
from tensortap.workflows.output.text.comparison import BASES, divergence_lines, judged_lines, totals
from tensortap.workflows.profile.overview import Headline, format_of
from tensortap.workflows.text import short_name, whole

_FIELDS = (
    *(STEP, NAME, Field("Other", "renamed"), OP, SNR, *ERRORS),
    *(Field("By", "basis"), Field("Layout", "layout"), FLAG),
)
_RANKING = (NAME, OP, SNR._replace(title="Own SNR dB", key="added_db"), SNR)


def comparison_page(comparison: Comparison) -> Page:
    result, entries = comparison._summary, comparison_entries(comparison)
    reference, other = (side.label for side in comparison._sides)
    if (first := comparison.first_divergence) is not None:
        verdict = Headline(
            "bad", f"{short_name(other)} first differs from {short_name(reference)} at {first}."
        )
    else:
        verdict = Headline("good", f"{short_name(other)} matches {short_name(reference)}.")
    verdict = with_failures(verdict, result.failed)
    key_numbers = {
        "Tensors compared": whole(len(entries)),
        "Differ": whole(sum(not entry["ok"] for entry in entries)),
        "Unmatched": whole(sum(map(len, result.unmatched.values()))),
        "Limit": f"{result.min_snr_db:g} dB",
    }
    sections, notes = (
        list(_sections(comparison, entries)),
        [*judged_lines(result), *totals(comparison)],
    )
    return Page("Comparison", f"{other} against {reference}", verdict, key_numbers, sections, notes)


def comparison_entries(comparison: Comparison) -> list[Entry]:
    rows = zip(comparison._summary.tensors, comparison._verdict.flags(), strict=True)
    return [
        fields_of(row)
        | {"step": step, "renamed": None if row.other == row.name else row.other, "flag": flag}
        | {"basis": BASES.get(row.basis, row.basis)}
        for step, (row, flag) in enumerate(rows)
    ]


def _sections(comparison: Comparison, entries: Sequence[Entry]) -> Iterator[Section]:
    (measurements, first, _), limits = comparison._verdict, comparison._limits
    if first:
        _, *lines = divergence_lines(first)
        card = Card("The lasting divergence begins", first.pair.reference.name, lines, number=1)
        histograms = [
            Histogram.of(side.label, format_of(limits.precision), tensor.values())
            for side, tensor in zip(comparison._sides, first.pair[:2], strict=True)
            if tensor.values
        ]
        yield Section("The first tensor that differs", cards=[card], histograms=histograms)
    yield from failure_section(comparison._summary.failed)
    track = Track(entries, {1: measurements.index(first)} if first else {})
    yield from error_section(track, limits.min_snr_db, "Against the reference. Higher is better.")
    if ranking := [*map(fields_of, comparison._summary.ranking)]:
        caption = "Own SNR counts only the noise that the layer itself adds."
        yield Section("Layers that add most error", caption, table=Table(_RANKING, ranking))
    yield Section("Tensors", table=Table(_FIELDS, entries))
