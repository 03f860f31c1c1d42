"""A comparison on one screen: the verdict, the rows around it, and what was left out."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from rich.text import Text

from tensortap.pipeline.analysis.verdict.metrics import EXACT
from tensortap.pipeline.analysis.verdict.records import SNR
from tensortap.pipeline.errors import dims, listing
from tensortap.workflows.compare.measuring import Measurement
from tensortap.workflows.compare.result import Comparison, ComparisonSummary
from tensortap.workflows.output.text.columns import Column, styled_table
from tensortap.workflows.output.text.table import six_decimals, wrapped
from tensortap.workflows.output.text.verdict import output_state, samples_line, worst_first

_BEFORE, _AFTER, _WORST = 3, 4, 5
BASES = {"figures": "statistics"}  # JSON keeps the released word
_STYLES = {None: None, "passing": "yellow"}
_COLUMNS = (
    Column("op", yields=True),
    Column("reference", yields=True),
    Column("other", yields=True),
    Column("dims", yields=True),
    Column("SNR dB", right=True),
    Column("cosine", right=True),
    Column("max error", right=True),
    Column("layout"),
    Column(""),
)
_RANKING = (
    *(Column(title, yields=True) for title in ("op", "tensor")),
    *(Column(title, right=True) for title in ("its own dB", "with all before, dB")),
)


def comparison_text(comparison: Comparison, width: int, every_row: bool) -> Text:
    rows, first, _ = comparison._verdict
    text = Text()
    headline, *details = divergence_lines(first) if first else _agreement(comparison)
    text.append(wrapped(headline, width), "bold red" if first else "bold green")
    details += judged_lines(comparison._summary)
    text.append("".join(f"\n{wrapped(line, width)}" for line in details))
    if ranking := comparison._summary.ranking[:_WORST]:
        text.append("\n\nLayers that add most error:\n")
        cells = [[x.op or "", x.name, f"{x.added_db:.1f}", f"{x.snr_db:.1f}"] for x in ranking]
        text.append(styled_table(_RANKING, [(row, None) for row in cells], width))
        text.rstrip()
    shown: Sequence[int] = range(len(rows))
    if every_row:
        text.append("\n\n")
    elif first:
        at = rows.index(first)
        shown = shown[max(at - _BEFORE, 0) : at + _AFTER + 1]
        text.append("\n\nAround it:\n")
    else:
        shown = sorted(sorted(shown, key=lambda at: (rows[at].silent, rows[at].snr_db))[:_WORST])
        text.append("\n\nFurthest apart:\n")
    flags = comparison._verdict.flags()
    table = [(_cells(rows[at], flags[at]), _STYLES.get(flags[at], "red")) for at in shown]
    text.append(styled_table(_COLUMNS, table, width))
    text.append("".join(f"\n{wrapped(line, width)}" for line in totals(comparison)))
    return text


def judged_lines(result: ComparisonSummary) -> Iterator[str]:
    """Of stored runs, only outputs of which there is more to say than the table does."""
    if result.samples and result.worst_sample:
        yield samples_line(result.degraded_samples or 0, result.samples, result.worst_sample)
    shown = [
        x
        for x in result.outputs
        if result.samples or x.metric not in (SNR, EXACT) or (not x.ok and len(x.parts) > 1)
    ]
    for output in worst_first(shown)[:_WORST]:
        yield f"Output {output.name}: {output_state(output)}"


def _agreement(comparison: Comparison) -> list[str]:
    ours, theirs = comparison._sides
    return [f"match: no lasting divergence between {ours.label} and {theirs.label}"]


def divergence_lines(first: Measurement) -> list[str]:
    ours, theirs, _ = first.pair
    layer = ours.layer or theirs.layer
    whose = f", from layer {layer}" if layer and layer != ours.name else ""
    row = " ".join(filter(None, (theirs.op, theirs.name)))
    reason = first.fault or f"its SNR is {first.snr_db:.1f} dB"
    if first.statistics:
        changes = zip(("mean", "std"), *first.statistics, strict=True)
        reason = ", and ".join(
            f"its {label} is {six_decimals(after)}, not {six_decimals(before)}"
            for label, before, after in changes
            if before is not None and after is not None
        )
    elif first.cosine is not None and first.cosine > 0.9999 and first.snr_db < 30:
        reason += ", with the right pattern at the wrong scale"
    return [f"diverged at {ours.name}{whose}", f"On the other side that is {row}: {reason}."]


def _cells(row: Measurement, flag: str | None) -> list[str]:
    ours, theirs, _ = row.pair
    bound = "<" if row.basis == "figures" and math.isfinite(row.snr_db) else ""
    return [
        theirs.op or ours.op or "",
        ours.name,
        "" if theirs.name == ours.name else theirs.name,
        dims(ours.shape),
        f"{bound}{row.snr_db:.1f}",
        "" if row.cosine is None else f"{row.cosine:.6f}",
        "" if row.max_abs_error is None else f"{row.max_abs_error:.3g}",
        row.layout or "",
        "<- first" if flag == "first" else flag or "",
    ]


def totals(comparison: Comparison) -> Iterator[str]:
    result, rows = comparison._summary, comparison._verdict.measurements
    bases = Counter(BASES.get(row.basis, row.basis) for row in rows)
    yield (
        f"Compared: {', '.join(f'{n} by {basis}' for basis, n in bases.items())}. "
        f"Differing: {sum(not row.ok for row in rows)}. "
        f"The limit is {result.min_snr_db:g} dB"
        + ("." if comparison._limits.given else f", for {result.precision}.")
    )
    if bases["statistics"]:
        drops = "" if comparison._limits.given else ", so a sudden drop counts too"
        yield f"Statistics only bound the SNR{drops}. Dumps also show values out of order."
    if result.sample is not None:
        yield f"One side ran a batch. Its sample {result.sample} is closest, and was compared."
    for layout, count in Counter(row.layout for row in rows if row.layout).items():
        yield f"{count} read as {layout}."
    if result.passing:
        yield f"Passing divergences: {listing(dict.fromkeys(result.passing))}."
    for key, side in zip(("reference", "other"), comparison._sides, strict=True):
        unused = {entry.name for entry in side.entries if entry.unused}
        skipped = [name for name in result.skipped[key] if name not in unused]
        for label, names in (("Unmatched", result.unmatched[key]), ("Not comparable", skipped)):
            if names:
                yield f"{label} in the {key} ({len(names)}): {listing(names)}."
