"""A comparison on one screen: the verdict, the rows around it, and what was left out."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from rich.text import Text

from tensortap.pipeline.errors import dims, listing
from tensortap.workflows.compare.command import Comparison
from tensortap.workflows.compare.measuring import Measurement
from tensortap.workflows.output.text.columns import Column, lay_out
from tensortap.workflows.output.text.table import figure, wrapped

_BEFORE, _AFTER, _WORST = 3, 4, 5
_BASES = {"figures": "statistics"}  # JSON keeps the released word
_COLUMNS = (
    Column("op", folds=True),
    Column("reference", folds=True),
    Column("other", folds=True),
    Column("dims", folds=True),
    Column("SNR dB", right=True),
    Column("cosine", right=True),
    Column("max error", right=True),
    Column("layout"),
    Column(""),
)


def comparison_text(comparison: Comparison, width: int, every_row: bool) -> Text:
    rows, first, _ = comparison._verdict
    text = Text()
    headline, *details = finding(first) if first else _agreement(comparison)
    text.append(wrapped(headline, width), "bold red" if first else "bold green")
    text.append("".join(f"\n{wrapped(line, width)}" for line in details))
    if every_row:
        text.append("\n\n")
    elif first:
        at = rows.index(first)
        rows = rows[max(at - _BEFORE, 0) : at + _AFTER + 1]
        text.append("\n\nAround it:\n")
    else:
        worst = sorted(rows, key=lambda row: (row.silent, row.snr_db))[:_WORST]
        rows = [row for row in rows if row in worst]
        text.append("\n\nFurthest apart:\n")
    text.append(_table(rows, comparison, width))
    text.append("".join(f"\n{wrapped(line, width)}" for line in totals(comparison)))
    return text


def _agreement(comparison: Comparison) -> list[str]:
    ours, theirs = comparison._sides
    return [f"match: no lasting divergence between {ours.label} and {theirs.label}"]


def finding(first: Measurement) -> list[str]:
    ours, theirs, _ = first.pair
    layer = ours.layer or theirs.layer
    whose = f", from layer {layer}" if layer and layer != ours.name else ""
    row = " ".join(filter(None, (theirs.op, theirs.name)))
    reason = first.fault or f"its SNR is {first.snr_db:.1f} dB"
    if first.statistics:
        changes = zip(("mean", "std"), *first.statistics, strict=True)
        reason = ", and ".join(
            f"its {label} is {figure(after)}, not {figure(before)}"
            for label, before, after in changes
            if before is not None and after is not None
        )
    elif first.cosine is not None and first.cosine > 0.9999 and first.snr_db < 30:
        reason += ", with the right pattern at the wrong scale"
    return [f"diverged at {ours.name}{whose}", f"On the other side that is {row}: {reason}."]


def _table(rows: Sequence[Measurement], comparison: Comparison, width: int) -> Text:
    _, first, passing = comparison._verdict
    marks = {id(row): "passing" for row in passing} | {id(first): "<- first"}
    cells = [[*_cells(row), marks.get(id(row), "" if row.ok else "differs")] for row in rows]
    heading, lines = lay_out(_COLUMNS, cells, width)
    text = Text()
    text.append(f"{heading}\n", "bold")
    for row, line in zip(rows, lines, strict=True):
        text.append(
            f"{line}\n", None if row.ok else "yellow" if marks.get(id(row)) == "passing" else "red"
        )
    return text


def _cells(row: Measurement) -> list[str]:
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
    ]


def totals(comparison: Comparison) -> Iterator[str]:
    result, rows = comparison.to_dict(), comparison._verdict.measurements
    bases = Counter(_BASES.get(row.basis, row.basis) for row in rows)
    yield (
        f"Compared: {', '.join(f'{n} by {basis}' for basis, n in bases.items())}. "
        f"Differing: {sum(not row.ok for row in rows)}. "
        f"The limit is {result['min_snr_db']:g} dB"
        + ("." if comparison._limits.given else f", for {result['precision']}.")
    )
    if bases["statistics"]:
        drops = "" if comparison._limits.given else ", so a sudden drop counts too"
        yield f"Statistics only bound the SNR{drops}. Dumps also show values out of order."
    if result["sample"] is not None:
        yield f"One side ran a batch. Its sample {result['sample']} is closest, and was compared."
    for layout, count in Counter(row.layout for row in rows if row.layout).items():
        yield f"{count} read as {layout}."
    if result["passing"]:
        yield f"Passing divergences: {listing(result['passing'])}."
    for key, side in zip(("reference", "other"), comparison._sides, strict=True):
        unused = {entry.name for entry in side.entries if entry.unused}
        skipped = [name for name in result["skipped"][key] if name not in unused]
        for label, names in (("Unmatched", result["unmatched"][key]), ("Not comparable", skipped)):
            if names:
                yield f"{label} in the {key} ({len(names)}): {listing(names)}."
