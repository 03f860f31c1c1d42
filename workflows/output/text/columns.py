"""Lays out a table within a width. A long cell folds onto more lines, and is never cut."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.cells import cell_len, chop_cells
from rich.text import Text

from tensortap.workflows.text import printable

_GAP = "  "
_NARROWEST = 10


class Column(NamedTuple):
    """Text folds when space is short, the widest column first. Numbers align to the right.

    A `spare` column is left out, the last one first, where folding is not enough.
    """

    title: str
    folds: bool = False
    right: bool = False
    spare: bool = False


def lay_out(columns: Sequence[Column], rows: Sequence[Sequence[str]], width: int) -> list[str]:
    """The header with its rule, then the text of each row. Empty columns are left out."""
    table = [[column.title for column in columns], *(list(map(printable, row)) for row in rows)]
    widths = [max(map(cell_len, cells)) for cells in zip(*table, strict=True)]
    shown = [at for at in range(len(columns)) if not rows or any(row[at] for row in rows)]
    least = [min(n, _NARROWEST) if c.folds else n for c, n in zip(columns, widths, strict=True)]
    for spare in [at for at in reversed(shown) if columns[at].spare]:
        if sum(least[at] + len(_GAP) for at in shown) - len(_GAP) > width:
            shown.remove(spare)
    columns, widths = [columns[at] for at in shown], [widths[at] for at in shown]
    table = [[cells[at] for at in shown] for cells in table]
    folding = [at for at, column in enumerate(columns) if column.folds]
    gaps = len(_GAP) * (len(columns) - 1)
    while folding and sum(widths) + gaps > width:
        widest = max(folding, key=widths.__getitem__)
        if widths[widest] <= _NARROWEST:
            break
        widths[widest] -= 1
    header, *lines = ("\n".join(_lines(columns, widths, cells)) for cells in table)
    return [f"{header}\n{'-' * (sum(widths) + gaps)}", *lines]


def styled_table(
    columns: Sequence[Column], rows: Sequence[tuple[Sequence[str], str | None]], width: int
) -> Text:
    """Of each row's cells and its style."""
    header, *lines = lay_out(columns, [cells for cells, _ in rows], width)
    text = Text.assemble((f"{header}\n", "bold"))
    for line, (_, style) in zip(lines, rows, strict=True):
        text.append(f"{line}\n", style)
    return text


def _lines(columns: Sequence[Column], widths: Sequence[int], cells: Sequence[str]) -> Iterator[str]:
    folded = (
        chop_cells(cell, width) if cell_len(cell) > width else [cell]
        for cell, width in zip(cells, widths, strict=True)
    )
    for parts in itertools.zip_longest(*folded, fillvalue=""):
        padded = []
        for column, width, part in zip(columns, widths, parts, strict=True):
            padding = " " * (width - cell_len(part))
            padded.append(padding + part if column.right else part + padding)
        yield _GAP.join(padded).rstrip()
