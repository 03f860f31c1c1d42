"""Lays out a table within a width. A name that is too long for its column takes its own line."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.cells import cell_len, chop_cells
from rich.text import Text

from tensortap.workflows.text import printable

_GAP = "  "
_NARROWEST = 10


class Column(NamedTuple):
    """Numbers align to the right. A column that `yields` is narrowed where space is short.

    An `extra` one is shown only if everything fits. A `spare` one is left out, the last one first,
    where narrowing is not enough.
    """

    title: str
    yields: bool = False
    right: bool = False
    spare: bool = False
    extra: bool = False


def lay_out(columns: Sequence[Column], rows: Sequence[Sequence[str]], width: int) -> list[str]:
    """The header with its rule, then the text of each row. Empty columns are left out."""
    table = [[column.title for column in columns], *(list(map(printable, row)) for row in rows)]
    widths = [max(map(cell_len, cells)) for cells in zip(*table, strict=True)]
    shown = [at for at in range(len(columns)) if not rows or any(row[at] for row in rows)]
    least = [min(n, _NARROWEST) if c.yields else n for c, n in zip(columns, widths, strict=True)]
    optional = [(at, widths) for at in shown if columns[at].extra]
    for optional_at, needs in optional + [(at, least) for at in shown[::-1] if columns[at].spare]:
        if sum(needs[at] + len(_GAP) for at in shown) - len(_GAP) > width:
            shown.remove(optional_at)
    columns, widths = [columns[at] for at in shown], [widths[at] for at in shown]
    table = [[cells[at] for at in shown] for cells in table]
    yielding = [at for at, column in enumerate(columns) if column.yields]
    gaps = len(_GAP) * (len(columns) - 1)
    while yielding and sum(widths) + gaps > width:
        widest = max(yielding, key=widths.__getitem__)
        if widths[widest] <= _NARROWEST:
            break
        widths[widest] -= 1
    header, *lines = ("\n".join(_lines(columns, widths, cells, width)) for cells in table)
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


def _lines(
    columns: Sequence[Column], widths: Sequence[int], cells: Sequence[str], limit: int
) -> Iterator[str]:
    """A cell that overruns its column ends the line. Only one longer than any line is folded."""
    line, start = "", 0
    for column, width, cell in zip(columns, widths, cells, strict=True):
        length = cell_len(cell)
        indent = start + width - length if column.right else max(min(start, limit - length), 0)
        if cell and line and cell_len(line) + len(_GAP) > indent:
            yield from chop_cells(line, limit)
            line = ""
        line += " " * (indent - cell_len(line)) + cell if cell else ""
        start += width + len(_GAP)
    yield from chop_cells(line, max(limit, start))
