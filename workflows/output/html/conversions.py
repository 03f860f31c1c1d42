"""The page of a TransData analysis, whose sections a profile and a batch have too."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tensortap.pipeline.analysis.transdata.changes import ConversionChanges
from tensortap.pipeline.analysis.transdata.classifier import Category
from tensortap.pipeline.analysis.transdata.summary import (
    Runs,
    TransDataSummary,
    added,
    grouped,
    percent,
    runs_in,
)
from tensortap.pipeline.store.strict_json import fields_of
from tensortap.workflows.output.html.page import Card, Page, Section
from tensortap.workflows.output.html.plots import BLUE, FAINT, add_tooltip, new_plot
from tensortap.workflows.output.html.table import SHAPE, Entry, Field, Table, duration
from tensortap.workflows.output.text.transdata import (
    AIPP_TITLE,
    GUESSES,
    HOST_TIMES,
    NO_FORMATS,
    cause_words,
    changes_details,
    changes_headline,
    fix_lines,
    recommendations,
    why_converted,
)
from tensortap.workflows.profile.overview import Headline
from tensortap.workflows.text import size, whole

_NAME, _TIME = Field("Conversion", "name"), Field("Time", "duration_us", duration)
_SHARE, _CAUSE = Field("Share", "percent", "{:.2f}%".format), Field("Because", "because")
_FORMATS = Field("Formats", "formats")
_CONVERSIONS = (
    *(_NAME, _FORMATS, SHAPE, _CAUSE, Field("Category", "category")),
    *(Field("Runs", "runs", whole), Field("Moves", "bytes", size), _TIME, _SHARE),
)
_SAVINGS = (Field("Cause", "because"), Field("Conversions", "count", whole), _TIME, _SHARE)
_DIFFERENCES = (_FORMATS, SHAPE, Field("Conversions", "count", whole), _TIME, _CAUSE)


def transdata_page(summary: TransDataSummary) -> Page:
    key_numbers = {
        "Share of the time": f"{summary.percent:.1f}%",
        "Conversions": whole(summary.count),
        "In conversions": duration(summary.transdata_us),
        "In all tasks": duration(summary.total_us),
    }
    setup, sections = f"{summary.time_source} times", list(conversion_sections(summary))
    cards = [Card("Rewrites", lines=lines)] if (lines := list(fix_lines(summary))) else []
    if summary.aipp_config:
        cards.append(Card("AIPP", lines=[AIPP_TITLE], code=summary.aipp_config.splitlines()))
    sections += [Section("Fewer conversions", cards=cards)] if cards else []
    return Page("TransData", setup, _headline(summary), key_numbers, sections)


def changes_page(changes: ConversionChanges) -> Page:
    key_numbers = {
        "Conversions before": whole(changes.count_before),
        "Conversions after": whole(changes.count_after),
        "Share before": f"{changes.percent_before:.2f}%",
        "Share after": f"{changes.percent_after:.2f}%",
    }
    sections = [Section("Time", " ".join(changes_details(changes)))]
    for title, differences in (("Gone", changes.removed), ("New", changes.added)):
        entries = [
            fields_of(x)
            | {"formats": f"{x.input_format} → {x.output_format}", "because": ", ".join(x.causes)}
            for x in differences
        ]
        sections += [Section(title, "", table=Table(_DIFFERENCES, entries))] if entries else []
    headline = Headline("neutral", changes_headline(changes))
    return Page("TransData", f"{changes.time_source} times", headline, key_numbers, sections)


def _headline(summary: TransDataSummary) -> Headline:
    if not summary.count:
        return Headline("good", "There are no conversions to remove.")
    cost = f"Layout conversions take {summary.percent:.1f}% of the {summary.time_source}'s time"
    if not summary.ranking:
        return Headline("neutral", f"{cost}.")
    best = summary.ranking[0]
    return Headline("warn", f"{cost}, {best.percent:.1f}% because {cause_words(best)}.")


def conversion_sections(summary: TransDataSummary) -> Iterator[Section]:
    if not summary.count:
        return
    every = grouped(summary.conversions)
    entries = _entries(every, summary.total_us)
    categories = {n: c for n, c in summary.categories.items() if runs_in(n, every)}
    if ranked := sorted(categories.items(), key=lambda item: -item[1].percent):
        caveats = [HOST_TIMES] * (summary.time_source == "host") + [GUESSES] * summary.guessed
        cards = [
            Card(
                f"{c.percent:.1f}% of the time",
                name.value,
                recommendations(summary, name, runs_in(name, every)),
            )
            for name, c in ranked
        ]
        caption = " ".join(["A segment is one conversion.", *caveats])
        plot = _bars([name.value for name, _ in ranked], entries)
        yield Section("Conversions by category", caption, [plot], cards)
    if savings := [fields_of(s) | {"because": cause_words(s)} for s in summary.ranking]:
        caption = "The most that fixing each cause would save."
        yield Section("Worth removing", caption, table=Table(_SAVINGS, savings))
    table = Table(_CONVERSIONS, entries) if entries else None
    yield Section("Conversions", "" if categories else NO_FORMATS, table=table)


def _entries(every: list[Runs], total_us: float) -> list[Entry]:
    """The runs of one conversion share an entry. The slowest comes first."""
    return [
        fields_of(row)
        | {
            "duration_us": added(times),
            "percent": percent(added(times), total_us),
            "runs": len(times),
            "formats": row.input_format and f"{row.input_format} → {row.output_format}",
            "because": why_converted(row),
        }
        for row, _, times in sorted(every, key=lambda runs: -added(runs.durations_us))
    ]


def _bars(categories: list[str], entries: list[Entry]) -> Any:
    names = [str(entry["category"] or Category.OTHER) for entry in entries]
    lefts, ends = [], dict.fromkeys(categories, 0.0)
    for name, entry in zip(names, entries, strict=True):
        lefts.append(ends[name])
        ends[name] += entry["percent"]
    longest = max(ends.values()) or 1
    plot = new_plot(36 * len(categories), x_range=(0, longest * 1.03), y_range=categories[::-1])
    plot.xaxis.axis_label = "Share of all the time, %"
    plot.xgrid.update(visible=True, grid_line_color=FAINT)
    plot.ygrid.visible = False
    shares = np.array([entry["percent"] for entry in entries])
    outlined = np.where(shares > longest / 200, 1, 0)  # an outline would hide a thin segment
    look = {"fill_color": BLUE, "line_color": "white", "line_alpha": outlined}
    bars = plot.hbar(y=names, left=lefts, right=lefts + shares, height=0.6, **look)
    add_tooltip(plot, bars, (_NAME, _FORMATS, _TIME, _CAUSE), entries)
    return plot
