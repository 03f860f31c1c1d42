"""Thousands of rows, as a terminal shows them: the flagged ones, and a row for each block."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from rich.text import Text

from tensortap.workflows.output.text.columns import Column, styled_table
from tensortap.workflows.text import five_digits

MAX_ROWS = 1000

_MAX_FLAGGED, _MAX_BLOCKS, _EQUAL_PARTS = 20, 100, 20
_BLOCK = re.compile(r".*?\d+(?=[/.]\D)")  # as in /model/layers.7/mlp/Mul
_COLUMNS = (
    Column("block", yields=True),
    *(Column(title, right=True) for title in ("tensors", "peak", "flagged")),
)


class Line(NamedTuple):
    layer: str
    peak: float | None
    is_flagged: bool
    cells: Sequence[str]


def rows_table(columns: Sequence[Column], lines: Sequence[Line], width: int, whole: bool) -> Text:
    if whole or len(lines) <= MAX_ROWS:
        return styled_table(
            columns, [(x.cells, "red" if x.is_flagged else None) for x in lines], width
        )
    text, flagged = Text(), [line for line in lines if line.is_flagged]
    if shown := flagged[:_MAX_FLAGGED]:
        text.append(rows_table(columns, shown, width, whole=True)).append("\n")
    text.append(styled_table(_COLUMNS, [_row(*pair) for pair in _blocks(lines).items()], width))
    words = f"Of {len(lines):,} rows, {len(flagged):,} are flagged and {len(shown)} shown."
    return text.append(f"{words} --all-rows shows all.\n", "dim")


def _blocks(lines: Sequence[Line]) -> dict[str, Sequence[Line]]:
    """By the first number in the layers' names or, where that tells little, in equal parts."""
    named = defaultdict[str, list[Line]](list)
    for line in lines:
        named[found[0] if (found := _BLOCK.match(line.layer)) else "other layers"].append(line)
    if 2 < len(named) <= _MAX_BLOCKS:
        return dict(named)
    step = -(-len(lines) // _EQUAL_PARTS)
    return {f"from {lines[at].layer}": lines[at : at + step] for at in range(0, len(lines), step)}


def _row(name: str, lines: Sequence[Line]) -> tuple[list[str], str | None]:
    peak, flagged = max(x.peak or 0 for x in lines), sum(x.is_flagged for x in lines)
    cells = [name, f"{len(lines):,}", five_digits(peak), f"{flagged:,}" if flagged else ""]
    return cells, "red" if flagged else None
