"""The precision summary, and one tensor of it, for people at a terminal."""

import math
import textwrap
from collections.abc import Iterable

import numpy as np
from rich.text import Text

from tensortap.ops.tensors import Array
from tensortap.pipeline.analysis.profile.summary import Row, Summary
from tensortap.pipeline.errors import dims
from tensortap.pipeline.store.strict_json import to_json
from tensortap.workflows.output.text.blocks import Line, rows_table
from tensortap.workflows.output.text.columns import Column
from tensortap.workflows.output.text.lite import NOTES, TITLE
from tensortap.workflows.profile.overview import peak_of, setup_line, size_line, weight_lines
from tensortap.workflows.text import printable

_NO_ROOM = "The aliases do not fit. They are in --format lite, --format csv and --json."
_COLUMNS = (
    Column("op", yields=True),
    Column("tensor", yields=True),
    Column("alias", extra=True),
    Column("dims", yields=True, spare=True),
    Column("mean", right=True),
    Column("std", right=True),
    Column("ave_grow_rate", right=True, spare=True),
    Column("at limits", right=True),
    Column("scale", right=True),
    Column("clipped", right=True),
    Column("levels", right=True),
    Column(""),
)


def summary_table(summary: Summary, width: int, whole: bool = True) -> Text:
    lines = [Line(r.layer, peak_of(r), bool(r.nan or r.inf), _cells(r)) for r in summary.tensors]
    text = Text()
    text.append(f"{TITLE}\n", "bold")
    text.append(f"{wrapped(setup_line(summary), width)}\n\n")
    text.append(table := rows_table(_COLUMNS, lines, width, whole))
    if any(r.alias for r in summary.tensors) and "alias" not in table.plain.partition("\n")[0]:
        text.append(f"{wrapped(_NO_ROOM, width)}\n", "dim")
    text.append("".join(f"\n{wrapped(line, width)}" for line in totals(summary)))
    text.append("".join(f"\n{wrapped(line, width)}" for line in ("", "[note]", *NOTES)), "dim")
    return text


def tensor_details(row: object, width: int, values: Array | None = None) -> str:
    """Every key of a profile's or a batch's row, on a line of its own."""
    entries = {key: value for key, value in to_json(row).items() if value is not None}
    if "shape" in entries:
        entries["shape"] = open_dims(entries["shape"])
    indent = max(map(len, entries)) + 1
    lines = [f"{key:<{indent}} {printable(str(value))}" for key, value in entries.items()]
    if values is not None:
        lines += ["", np.array2string(values, width, threshold=200, edgeitems=2)]
    return "\n".join(lines) + "\n"


def open_dims(shape: Iterable[int | None]) -> str:
    return dims("?" if length is None else length for length in shape)


def wrapped(line: str, width: int) -> str:
    return textwrap.fill(printable(line), width, subsequent_indent="   ", break_on_hyphens=False)


def six_decimals(value: float) -> str:
    """Six decimals, as on the device, until that would hide the value or outgrow the column."""
    plain = value == 0 or not math.isfinite(value) or 1e-4 <= abs(value) < 1e6
    return f"{value:f}" if plain else f"{value:.4e}"


def _cells(row: Row) -> list[str]:
    statistics = (
        "unused" if x is None else six_decimals(x) for x in (row.mean, row.std, row.ave_grow_rate)
    )
    mark = "NaN" if row.nan else "Inf" if row.inf else ""
    at_limits = "" if row.at_limits is None else f"{row.at_limits:.2%}"
    names = [row.op, row.name, row.alias or ""]
    grid = [f"{row.scale:.4g}", f"{row.clipped:.2%}", str(row.levels)] if row.scale else [""] * 3
    return [*names, dims(row.shape), *statistics, at_limits, *grid, mark and f"!{mark}"]


def totals(summary: Summary) -> list[str]:
    rows, lines = summary.tensors, [size_line(summary)]
    if flagged := [row for row in rows if row.nan or row.inf]:
        first = flagged[0]
        lines.append(
            f"NaN or infinity in {len(flagged)} of them, first in {first.name} "
            f"({first.nan} NaN, {first.inf} infinite), from layer {first.layer}."
        )
    lines += weight_lines(summary)
    if borrowed := sorted({row.op for row in rows if not row.native}):
        lines.append(f"Computed by onnx.reference: {', '.join(borrowed)}.")
    return lines
